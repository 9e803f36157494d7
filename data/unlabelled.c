/* The samples that `predict` is given: image files, folders of them and arrays, in any mix. */
#include "base/memory.h"
#include "base/os/extensions.h"
#include "data/dataset_private.h"
#include "data/sources/array_pair.h"
#include "data/sources/array_resize.h"
#include "data/sources/image_list.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

/* What one path gave: an array, a folder's images, or else the one image. */
typedef struct UnlabelledPart {
    const char *path;
    Range samples;
    Array array;
    Shape array_shape; /* of a sample, once it is resized */
    ImageList images;
} UnlabelledPart;

typedef struct UnlabelledInputs {
    ResizePolicy policy;
    int count;
    UnlabelledPart *parts;
} UnlabelledInputs;

static bool is_archive(const char *path)
{
    return glob_matches_any_case("*.npz", array_file_path(path).text);
}

static bool open_array(UnlabelledPart *part, Shape sample, Dataset *dataset, Error *err)
{
    bool is_member = is_archive(part->path);
    if (is_member && !npz_find_inputs(&part->path, &dataset->arena, err))
        return false;
    FileRef from = {.name = part->path};
    if (!array_open(&part->array, from, is_member ? npz_parse : npy_parse,
                    &(DataRequest){.files = &dataset->files}, err) ||
        !array_check_inputs(&part->array, from, err))
        return false;
    Shape found = array_sample_shape(&part->array);
    if (data_source(dataset->settings)->resizes_arrays &&
        !array_resized_shape(&found, found, dataset->settings, err))
        return false;
    Shape widened = part->array_shape = found;
    if (found.type == TYPE_U8 && sample.type == TYPE_U16)
        widened.type = TYPE_U16;
    if (!shape_equal(widened, sample))
        return file_ref_refuse(err, from,
                               "its samples are %s %s, but the model takes %s %s; save N such "
                               "samples along the first dimension",
                               shape_text(found).text, type_name(found.type),
                               shape_text(sample).text, type_name(sample.type));
    part->samples.count = part->array.shape.dims[0];
    return true;
}

static bool open_images(UnlabelledPart *part, Shape sample, bool is_folder, Error *err)
{
    if (!shape_is_picture(sample))
        return refuse(err,
                      "the model takes samples of %s %s, which are not grey or RGB pixels; give a "
                      ".npy file of samples like those it was trained on",
                      shape_text(sample).text, type_name(sample.type));
    part->samples.count = 1;
    if (!is_folder)
        return true;
    part->images.root = part->path;
    if (!image_list_scan(&part->images, NULL, err) ||
        !image_list_check_formats(&part->images, true, err) ||
        !image_list_check_module(&part->images, err))
        return false;
    part->samples.count = part->images.count;
    return part->images.count > 0 ||
           refuse(err, "it holds no images in " IMAGE_FORMATS " format; check the path");
}

static bool open_part(UnlabelledPart *part, Shape sample, Dataset *dataset, Error *err)
{
    struct stat status;
    if (stat(array_file_path(part->path).text, &status) != 0)
        return refuse(err, "cannot read %s: %s", part->path, strerror(errno));
    bool is_array = strcasecmp(path_suffix(part->path), ".npy") == 0 || is_archive(part->path);
    if (!S_ISDIR(status.st_mode) && is_array)
        return open_array(part, sample, dataset, err);
    return open_images(part, sample, S_ISDIR(status.st_mode), err) ||
           fail_within(err, "%s", part->path);
}

static int compare_with_part(const void *index, const void *part)
{
    Range samples = ((const UnlabelledPart *)part)->samples;
    int64_t place = *(const int64_t *)index - samples.first;
    return (place >= samples.count) - (place < 0);
}

static const UnlabelledPart *part_of(const UnlabelledInputs *inputs, int64_t index)
{
    return bsearch(&index, inputs->parts, inputs->count, sizeof(UnlabelledPart), compare_with_part);
}

static bool load_from_array(void *sample, ResizePolicy policy, const UnlabelledPart *part,
                            int64_t index, Workspace *workspace, Error *err)
{
    Shape shape = policy.sample;
    policy.sample = part->array_shape;
    if (!array_load_resized(sample, &part->array, index, &policy, workspace, err))
        return fail_within(err, "%s", part->path);
    if (part->array_shape.type != shape.type)
        for (int64_t i = shape_elements(shape) - 1; i >= 0; i--)
            ((uint16_t *)sample)[i] = ((const uint8_t *)sample)[i] * (UINT16_MAX / UINT8_MAX);
    return sample_check_finite(sample, shape, index, err) || fail_within(err, "%s", part->path);
}

static bool load_input(void *sample, const Samples *samples, LoadArgs args, Error *err)
{
    const UnlabelledInputs *inputs = samples->state;
    const UnlabelledPart *part = part_of(inputs, args.index);
    int64_t index = args.index - part->samples.first;
    if (part->array.values)
        return load_from_array(sample, inputs->policy, part, index, args.workspace, err);
    PathText listed;
    const char *path = part->path;
    if (part->images.count) {
        listed = image_list_path(&part->images, index);
        path = listed.text;
    }
    Bytes file;
    bool loaded = workspace_read(&file, args.workspace, path, err) &&
                  resize_image(sample, &inputs->policy, file, NULL, args.workspace, err);
    return loaded || fail_within(err, "%s", path);
}

static const char *name_of(Arena *arena, const Samples *samples, int64_t index)
{
    const UnlabelledPart *part = part_of(samples->state, index);
    index -= part->samples.first;
    if (part->array.values)
        return arena_format(arena, "%s[%" PRId64 "]", part->path, index);
    if (part->images.count)
        return arena_format(arena, "%s", image_list_path(&part->images, index).text);
    return arena_format(arena, "%s", part->path);
}

static void close_inputs(void *state)
{
    UnlabelledInputs *inputs = state;
    for (int i = 0; i < inputs->count; i++) {
        array_release(&inputs->parts[i].array);
        image_list_release(&inputs->parts[i].images);
    }
}

static const Source inputs_source = {
    .modality = &array_modality, .load = load_input, .name_of = name_of, .close = close_inputs};

static bool open_inputs(Samples *samples, ResizePolicy policy, const char *const *paths, int count,
                        Dataset *dataset, Error *err)
{
    if (count == 0)
        return refuse(err, "there is nothing to label; name images, folders or .npy files");
    *samples = (Samples){
        .source = &inputs_source, .shape = policy.sample, .inputs_from.name = "the model's input"};
    UnlabelledInputs *inputs = samples->state = ARENA_NEW(&samples->arena, UnlabelledInputs, 1);
    *inputs = (UnlabelledInputs){policy, count, ARENA_NEW(&samples->arena, UnlabelledPart, count)};
    int64_t total = 0;
    for (int i = 0; i < count; i++) {
        UnlabelledPart *part = &inputs->parts[i];
        part->path = arena_format(&samples->arena, "%s", paths[i]);
        part->samples.first = total;
        if (!open_part(part, policy.sample, dataset, err))
            return false;
        total += part->samples.count;
    }
    if (!samples_reserve(samples, total, err))
        return false;
    for (int64_t i = 0; i < total; i++)
        samples->labels[i] = NO_TARGET;
    return true;
}

SampleFormat dataset_unlabelled_format(Shape sample)
{
    SampleFormat format = {.shape = sample};
    batch_add_field(&format, "labels", PER_SAMPLE, (Shape){.type = TYPE_I32});
    batch_add_field(&format, "inputs", PER_SAMPLE, sample);
    return format;
}

bool dataset_open_unlabelled(Dataset **dataset, const DataSettings *settings, Shape sample,
                             const char *const *paths, int count, Error *err)
{
    *dataset = NULL;
    Dataset *opened = MEMORY_NEW(Dataset);
    opened->settings = settings;
    opened->source = &inputs_source;
    opened->targets = &class_targets;
    opened->info.format = dataset_unlabelled_format(sample);
    opened->files.arena = &opened->arena;
    Samples *samples = opened->views[SPLIT_TEST].samples = &opened->stored[SPLIT_TEST];
    if (!open_inputs(samples, resize_policy_of(settings, sample), paths, count, opened, err) ||
        !dataset_normalize(opened, samples, err)) {
        dataset_free(opened);
        return false;
    }
    opened->info.samples[SPLIT_TEST] = samples->count;
    *dataset = opened;
    return true;
}
