/* A folder with a folder of image files for each class. */
#include "data/sources/image_files.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const char *const evaluation_folders[] = {"val/",  "valid/",   "validation/",
                                                 "test/", "testing/", NULL};

static const char *find_folder(const ImageList *images, const char *const *names)
{
    for (int64_t i = 0; i < images->folder_count; i++)
        for (const char *const *name = names; *name; name++)
            if (strcasecmp(image_list_folder(images, i), *name) == 0)
                return image_list_folder(images, i);
    return NULL;
}

static bool check_layout(const ImageList *images, Error *err)
{
    const char *train = find_folder(images, (const char *[]){"train/", "training/", NULL});
    const char *other = find_folder(images, evaluation_folders);
    if (train && other)
        return refuse(err,
                      "it holds %s and %s, which look like splits and not classes; name the one "
                      "as data.train and the other as data.valid",
                      train, other);
    if (train && images->folder_count == 1)
        return refuse(err,
                      "it holds only %s, which looks like a split and not a class; name that "
                      "folder instead",
                      train);
    if (images->folder_count == 0)
        return refuse(err, "it has no class folders; put each image in a folder that is named "
                           "after its class, as in cats/1.jpg");
    if (images->count == 0)
        return refuse(err, "it holds no images in " IMAGE_FORMATS " format; check the path");
    for (int64_t i = 0; i < images->count; i++)
        if (!strchr(image_list_name(images, i), '/'))
            return refuse(err, "the image %s is in no class folder; move it into one, or remove it",
                          image_list_name(images, i));
    return true;
}

/* The first class that `folder` has a subfolder of; or NULL. */
static const char *find_class_within(const ImageList *images, const char *folder)
{
    size_t length = strlen(folder);
    for (int64_t i = 0; i < images->count; i++) {
        const char *name = image_list_name(images, i);
        if (strncmp(name, folder, length) != 0)
            continue;
        for (int64_t c = 0; c < images->folder_count; c++) {
            const char *other = image_list_folder(images, c);
            if (other != folder && strncmp(name + length, other, strlen(other)) == 0)
                return other;
        }
    }
    return NULL;
}

/* A class may be called "test" or "valid", but it would not have the other classes within it. */
static bool check_no_split_is_a_class(const ImageList *images, Error *err)
{
    for (const char *const *name = evaluation_folders; *name; name++) {
        const char *folder = find_folder(images, (const char *[]){*name, NULL});
        const char *within = folder ? find_class_within(images, folder) : NULL;
        if (within)
            return refuse(err,
                          "it holds %s%s, so %s looks like a split and not a class; name it as "
                          "data.valid or data.test, or move it out",
                          folder, within, folder);
    }
    return true;
}

static int compare_names(const void *first, const void *second)
{
    return strcmp(*(const char *const *)first, *(const char *const *)second);
}

/* Gives the members of a folder their label. */
static bool label_class(Samples *samples, Range members, const char *const *name,
                        const Samples *train, Error *err)
{
    if (members.count == 0)
        return train != samples ||
               refuse(err, "the class folder %s holds no images; add some, or remove it", *name);
    if (!class_name_check(*name, err))
        return false;
    const char *const *known =
        bsearch(name, train->class_names, train->classes, sizeof *name, compare_names);
    if (!known) {
        error_set(err, ERROR_INPUT, "the training set has no class %s", word_quoted(*name).text);
        const char *nearest = nearest_word(*name, train->class_names);
        return fail_remedy(err, "rename or remove the folder%s%s",
                           nearest ? ": the nearest class is " : "", nearest ? nearest : "");
    }
    for (int64_t i = 0; i < members.count; i++)
        samples->labels[members.first + i] = (int32_t)(known - train->class_names);
    return true;
}

static bool label_images(Samples *samples, const ImageList *images, const Samples *train,
                         Error *err)
{
    const char **names = ARENA_NEW(&samples->arena, const char *, images->folder_count + 1);
    for (int64_t i = 0; i < images->folder_count; i++) {
        const char *folder = image_list_folder(images, i);
        names[i] = arena_format(&samples->arena, "%.*s", (int)strlen(folder) - 1, folder);
    }
    samples->classes = train ? train->classes : images->folder_count;
    samples->class_names = train ? train->class_names : names;
    for (int64_t i = 0, end = 0; i < images->folder_count; i++) {
        const char *folder = image_list_folder(images, i);
        int64_t first = end;
        while (end < images->count &&
               strncmp(image_list_name(images, end), folder, strlen(folder)) == 0)
            end++;
        if (!label_class(samples, (Range){first, end - first}, &names[i], train ? train : samples,
                         err))
            return false;
    }
    return true;
}

static const char *folder_of(const SplitFiles *source)
{
    return source->path_count == 1 ? source->paths[0].text : NULL;
}

static void report_omissions(const ImageList *images, const OpenArgs *args)
{
    for (int i = 0; i < MOST_EXCLUDED; i++) {
        if (images->counts->has_all[i])
            source_warn_of_same_data(args, SPLIT_VALID + i);
        if (images->counts->excluded[i])
            source_note_overlap(args, SPLIT_VALID + i, images->counts->excluded[i], "images");
    }
    Notes *notes = args->request.notes;
    const char *ignored = image_list_ignored_text(notes->arena, images);
    if (ignored)
        notes_add(notes, "ignored", "%s in data.%s", ignored, split_names[args->split]);
}

static bool list_images(Samples *samples, ImageList *images, const OpenArgs *args, Error *err)
{
    const DataSettings *settings = args->settings;
    images->only_jpeg_and_png = args->request.predates_bit_depth;
    images->root = samples->inputs_from.name;
    if (args->split == SPLIT_TRAIN) {
        images->excluded[0] = folder_of(&settings->valid);
        images->excluded[1] = folder_of(&settings->test);
    }
    if (!image_list_scan(images, args->request.host_shared, err))
        return false;
    if (settings->on_error == ON_ERROR_STOP &&
        !image_list_check_formats(images, !args->request.has_run, err))
        return fail_remedy(err, DAMAGE_REMEDY);
    if (!check_layout(images, err))
        return false;
    if (!args->request.has_run && !check_no_split_is_a_class(images, err))
        return false;
    report_omissions(images, args);
    samples->stats.fingerprint = image_list_hash(images);
    return samples_reserve(samples, images->count, err) &&
           label_images(samples, images, args->train, err);
}

static bool open_folder(Samples *samples, const OpenArgs *args, Error *err)
{
    const SplitFiles *source = args->files;
    if (source->path_count != 1)
        return settings_refuse(err, &source->origin, NULL,
                               "expected the path of one folder, which holds a folder of images "
                               "for each class");
    if (!image_files_check_settings(args->settings, err))
        return false;
    samples->inputs_from = (FileRef){&source->origin, NULL, source->paths[0].text};
    samples->labels_from = samples->inputs_from;
    ImageFiles *files = samples->state = ARENA_NEW(&samples->arena, ImageFiles, 1);
    if (!list_images(samples, &files->images, args, err))
        return file_ref_fail(err, samples->inputs_from);
    /* Any PNG may hold 16 bits. */
    return image_files_open(samples, args, files->images.counts->has_png, err);
}

static const char *path_in_class(const Samples *samples, int64_t index)
{
    const ImageFiles *files = samples->state;
    return strchr(image_list_name(&files->images, index), '/') + 1;
}

const Source image_folder_source = {"image_folder",
                                    &array_modality,
                                    .open = open_folder,
                                    .load = image_files_load,
                                    .file_of = image_files_file_of,
                                    .check_unchanged = image_files_check_unchanged,
                                    .path_in_class = path_in_class,
                                    .close = image_files_close,
                                    .decodes_images = true};
