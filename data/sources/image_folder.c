/* A folder with a folder of JPEG and PNG files for each class. */
#include "data/sources/image_cache.h"
#include "data/sources/source.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>
#include <xxhash.h>

enum { PROBED_FILES = 4096, PROBED_BYTES = 16 * 1024 };

typedef struct ImageFolder {
    ImageList images;
    ResizePolicy policy;
    ImageCache cache;
} ImageFolder;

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
        return refuse(err, "it holds no images in JPEG or PNG format; check the path");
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

/* Adds a file's size, start and end. One that cannot be read is for loading to report. */
static uint64_t probe(uint64_t hash, const char *path)
{
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return hash;
    int64_t size = lseek(descriptor, 0, SEEK_END);
    hash = XXH3_64bits_withSeed(&size, sizeof size, hash);
    int64_t starts[] = {0, larger(size - PROBED_BYTES, PROBED_BYTES)};
    for (int i = 0; i < COUNT_OF(starts) && starts[i] < size; i++) {
        uint8_t bytes[PROBED_BYTES];
        ssize_t got = pread(descriptor, bytes, sizeof bytes, starts[i]);
        hash = XXH3_64bits_withSeed(bytes, larger(got, 0), hash);
    }
    close(descriptor);
    return hash;
}

/* Times are left out, so that copies on other hosts agree. */
static bool take_fingerprint(void *subject, Error *err)
{
    (void)err;
    Samples *samples = subject;
    const ImageList *images = &((const ImageFolder *)samples->state)->images;
    uint64_t *hash = &samples->stats.fingerprint;
    *hash = image_list_hash(images);
    int64_t probes = smaller(images->count, PROBED_FILES);
    for (int64_t i = 0; i < probes; i++)
        *hash = probe(*hash, image_list_path(images, i * images->count / probes).text);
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

static bool list_images(Samples *samples, ImageFolder *folder, const OpenArgs *args, Error *err)
{
    const DataSettings *settings = args->settings;
    const HostShared *host_shared = args->request.host_shared;
    ImageList *images = &folder->images;
    images->root = samples->inputs_from.name;
    if (args->split == SPLIT_TRAIN) {
        images->excluded[0] = folder_of(&settings->valid);
        images->excluded[1] = folder_of(&settings->test);
    }
    if (!image_list_scan(images, host_shared, err))
        return false;
    if (settings->on_error == ON_ERROR_STOP &&
        !image_list_check_formats(images, !args->request.has_run, err))
        return fail_remedy(err, DAMAGE_REMEDY);
    if (!check_layout(images, err))
        return false;
    if (!args->request.has_run && !check_no_split_is_a_class(images, err))
        return false;
    report_omissions(images, args);
    if (!samples_reserve(samples, images->count, err) ||
        !label_images(samples, images, args->train, err))
        return false;
    return host_shared_compute(&samples->stats.fingerprint, sizeof samples->stats.fingerprint,
                               host_shared, take_fingerprint, samples, err);
}

static bool blame_image(const ImageFolder *folder, int64_t index, Error *err)
{
    return fail_within(err, "%s", image_list_path(&folder->images, index).text);
}

static bool open_cache(Samples *samples, ImageFolder *folder, const OpenArgs *args, Error *err)
{
    const DataSettings *settings = args->settings;
    const ResizedCrop *crop = args->train ? NULL : resized_crop_leading(settings->augment);
    double area = crop ? resized_crop_area(crop, samples->shape) : 0;
    if (!image_cache_open(&folder->cache, settings->cache.text,
                          (CacheRecipe){&folder->images, folder->policy, area}, &args->request,
                          err))
        return data_fail_at(settings, "cache", err);
    /* Crops of shrunken pictures are other pixels than crops of the originals. */
    if (crop)
        samples->stats.fingerprint =
            XXH3_64bits_withSeed(&area, sizeof area, samples->stats.fingerprint);
    for (int64_t i = 0; settings->on_error == ON_ERROR_STOP && i < samples->count; i++) {
        if (!image_cache_check(&folder->cache, i, err)) {
            error_append(err, DAMAGE_REMEDY);
            blame_image(folder, i, err);
            return settings_fail(err, &args->files->origin, NULL);
        }
    }
    return true;
}

static bool open_folder(Samples *samples, const OpenArgs *args, Error *err)
{
    const DataSettings *settings = args->settings;
    const SplitFiles *source = args->files;
    if (source->path_count != 1)
        return settings_refuse(err, &source->origin, NULL,
                               "expected the path of one folder, which holds a folder of images "
                               "for each class");
    if (settings->channels != 1 && settings->channels != 3)
        return settings_refuse(err, &settings->origin, "channels",
                               "images are read as grey or as RGB; give 1 or 3");
    samples->inputs_from = (FileRef){&source->origin, NULL, source->paths[0].text};
    samples->labels_from = samples->inputs_from;
    ImageFolder *folder = samples->state = ARENA_NEW(&samples->arena, ImageFolder, 1);
    if (!list_images(samples, folder, args, err))
        return file_ref_fail(err, samples->inputs_from);
    /* Only a PNG can hold 16 bits, and only opening each would tell whether one does. */
    DataType type = folder->images.counts->has_png ? TYPE_U16 : TYPE_U8;
    if (args->train)
        type = args->train->shape.type;
    samples->shape = SHAPE(type, settings->size.height, settings->size.width, settings->channels);
    folder->policy = resize_policy_of(settings, samples->shape);
    return !settings->cache.text || open_cache(samples, folder, args, err);
}

static bool load_image(void *sample, const Samples *samples, LoadArgs args, Error *err)
{
    const ImageFolder *folder = samples->state;
    bool loaded =
        folder->cache.file.size
            ? image_cache_load(sample, &folder->cache, args.index, args.crop, args.workspace, err)
            : resize_file(sample, &folder->policy,
                          image_list_path(&folder->images, args.index).text, args.crop,
                          args.workspace, err);
    return loaded || blame_image(folder, args.index, err);
}

static bool check_unchanged(const Samples *samples, LoadArgs args, bool loaded, Error *err)
{
    const ImageFolder *folder = samples->state;
    const FileVersion *seen = loaded ? &args.workspace->file_version : NULL;
    return folder->cache.file.size ||
           image_list_check_unchanged(&folder->images, args.index, seen, err);
}

static DataFile file_of(Arena *arena, const Samples *samples, int64_t index)
{
    const ImageList *images = &((const ImageFolder *)samples->state)->images;
    return (DataFile){.path = arena_format(arena, "%s", image_list_path(images, index).text),
                      .version = image_list_version(images, index)};
}

static const char *path_in_class(const Samples *samples, int64_t index)
{
    const ImageFolder *folder = samples->state;
    return strchr(image_list_name(&folder->images, index), '/') + 1;
}

static void close_folder(void *state)
{
    ImageFolder *folder = state;
    file_unmap(&folder->cache.file);
    image_list_release(&folder->images);
}

const Source image_folder_source = {"image_folder",
                                    &array_modality,
                                    .open = open_folder,
                                    .load = load_image,
                                    .file_of = file_of,
                                    .check_unchanged = check_unchanged,
                                    .path_in_class = path_in_class,
                                    .close = close_folder,
                                    .decodes_images = true};
