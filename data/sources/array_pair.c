#include "data/sources/array_pair.h"

#include "data/sources/array_resize.h"
#include "data/sources/bit_depth.h"

#include <inttypes.h>
#include <unistd.h>

typedef struct ArrayInputs {
    Array array;
    ResizePolicy policy;
} ArrayInputs;

bool array_open(Array *array, FileRef from, ArrayParser *parse, const DataRequest *request,
                Error *err)
{
    PathText path = array_file_path(from.name);
    array->source = data_files_add(request->files, path.text);
    if (!file_map(&array->file, path.text, err)) {
        if (!from.origin)
            return false;
        if (access(path.text, F_OK) != 0)
            error_append(err, "check the path, which starts from the folder of the recipe that "
                              "states it");
        return settings_fail(err, from.origin, from.key);
    }
    if (array->file.size == 0)
        return file_ref_refuse(err, from, "the file is empty; download or save it again");
    if (!parse(array, from.name, request->host_shared, err))
        return file_ref_fail(err, from);
    if (shape_elements(array->shape) == 0)
        return file_ref_refuse(err, from, "the array is empty (%s); save at least one sample",
                               shape_text(array->shape).text);
    return true;
}

bool array_check_limits(const Array *array, Error *err)
{
    Shape shape = array->shape;
    if (shape.rank && !samples_check_count(shape.dims[0], err))
        return false;
    if (shape.rank < 2)
        return true;
    Shape sample = array_sample_shape(array);
    if (shape_elements(sample) > MAX_SAMPLE_VALUES)
        return refuse(err, "a sample of %s is past the limit of %d values; shrink it",
                      shape_text(sample).text, MAX_SAMPLE_VALUES);
    return shape_columns(sample) <= MAX_COLUMNS ||
           refuse(err, "a sample of %s is past the limit of %d channels or features; shrink it",
                  shape_text(sample).text, MAX_COLUMNS);
}

static bool look_swapped(Shape inputs, Shape labels)
{
    /* N x 1 inputs with N x K labels are more likely one feature with one-hot labels. */
    return shape_is_column(inputs) && !shape_is_column(labels) &&
           (inputs.rank == 1 || labels.rank > 2);
}

static bool looks_channels_first(Shape shape)
{
    enum { MOST_COLOURS = 4 };
    return shape.rank == 4 && shape.dims[1] <= MOST_COLOURS && shape.dims[2] > MOST_COLOURS &&
           shape.dims[3] > MOST_COLOURS;
}

bool array_check_inputs(const Array *inputs, FileRef from, Error *err)
{
    Shape shape = inputs->shape;
    if (shape.rank < 2)
        return file_ref_refuse(err, from,
                               "its shape is %s, but inputs are N x H x W, N x H x W x C or N x F; "
                               "name the file of images here, or for one feature save "
                               "x.reshape(-1, 1)",
                               shape_text(shape).text);
    if (looks_channels_first(shape))
        return file_ref_refuse(err, from,
                               "its shape, %s, looks channels-first, but images are N x H x W x C; "
                               "save x.transpose(0, 2, 3, 1)",
                               shape_text(shape).text);
    return true;
}

static bool check_shapes(const Samples *samples, const Array *inputs, Shape labels,
                         const Targets *targets, Error *err)
{
    FileRef from = samples->labels_from;
    if (look_swapped(inputs->shape, labels))
        return file_ref_refuse(err, samples->inputs_from,
                               "its shape is %s, and that of %s is %s: images and labels look "
                               "swapped; exchange the two files",
                               shape_text(inputs->shape).text, from.name, shape_text(labels).text);
    if (!array_check_inputs(inputs, samples->inputs_from, err))
        return false;
    if (!targets->check_shape(labels, err))
        return file_ref_fail(err, from);
    if (labels.dims[0] != inputs->shape.dims[0])
        return file_ref_refuse(err, from,
                               "it has %" PRId64 " labels for the %" PRId64 " samples of %s; name "
                               "two files of the same split",
                               labels.dims[0], inputs->shape.dims[0], samples->inputs_from.name);
    return true;
}

/* Before training, and not when the sample's turn comes. */
static bool check_range(const Samples *samples, Error *err)
{
    Workspace workspace = {0};
    bool fits = scratch_reserve(&workspace.pixels, shape_bytes(samples->shape), err);
    for (LoadArgs args = {.workspace = &workspace}; fits && args.index < samples->count;
         args.index++)
        fits = array_pair_load(workspace.pixels.data, samples, args, err);
    workspace_release(&workspace);
    return fits || file_ref_fail(err, samples->inputs_from);
}

static bool fill_range(Samples *samples, const OpenArgs *args, Error *err)
{
    ValueRange *range = &samples->stats.range;
    int known = bit_depth_known(args);
    samples->bit_depth = known ? known : bit_depth_choose(args, (int32_t)range->most);
    ((ArrayInputs *)samples->state)->policy.bit_depth = samples->bit_depth;
    double white = (1 << samples->bit_depth) - 1;
    if (range->most > white && !check_range(samples, err))
        return false;
    double scale = UINT16_MAX / white;
    *range = (ValueRange){range->least * scale, range->most * scale, range->magnitude * scale};
    return true;
}

/* The fingerprint and the range are those of the samples as they are stored. */
static bool prepare_inputs(Samples *samples, const OpenArgs *args, Error *err)
{
    ArrayInputs *inputs = samples->state;
    Shape stored = samples->shape = array_sample_shape(&inputs->array);
    Shape shape;
    if (!array_resized_shape(&shape, stored, args->settings, err))
        return false;
    inputs->policy = resize_policy_of(args->settings, stored);
    inputs->policy.bit_depth = FULL_BIT_DEPTH;
    if (!samples_scan(samples, args, err))
        return false;
    if (args->train && args->train->count == samples->count &&
        args->train->stats.fingerprint == samples->stats.fingerprint)
        source_warn_of_same_data(args, args->split);
    if (stored.type == TYPE_U16 && stored.rank == 3 && !fill_range(samples, args, err))
        return false;
    samples->shape = inputs->policy.sample = shape;
    return true;
}

FileRef array_labels_ref(const SplitFiles *files)
{
    return files->labels.text ? (FileRef){&files->origin, "labels", files->labels.text}
                              : (FileRef){&files->origin, "targets", files->targets.text};
}

bool array_pair_open(Samples *samples, const OpenArgs *args, ArrayParser *parse, Error *err)
{
    const SplitFiles *source = args->files;
    if (!source->images.text)
        return settings_refuse(err, &source->origin, NULL,
                               "expected two files; write {images: FILE, labels: FILE}");
    samples->inputs_from = (FileRef){&source->origin, "images", source->images.text};
    samples->labels_from = array_labels_ref(source);
    return array_pair_read(samples, args, parse, err);
}

bool array_pair_read(Samples *samples, const OpenArgs *args, ArrayParser *parse, Error *err)
{
    const DataRequest *request = &args->request;
    ArrayInputs *state = samples->state = ARENA_NEW(&samples->arena, ArrayInputs, 1);
    Array *inputs = &state->array;
    if (!array_open(inputs, samples->inputs_from, parse, request, err))
        return false;
    Array labels = {0};
    bool opened = array_open(&labels, samples->labels_from, parse, request, err);
    opened = opened && check_shapes(samples, inputs, labels.shape, request->targets, err);
    opened = opened && samples_reserve(samples, labels.shape.dims[0], err);
    opened = opened && request->targets->read(samples, &labels, err);
    array_release(&labels);
    return opened && prepare_inputs(samples, args, err);
}

bool array_pair_load(void *sample, const Samples *samples, LoadArgs args, Error *err)
{
    const ArrayInputs *inputs = samples->state;
    return array_load_resized(sample, &inputs->array, args.index, &inputs->policy, args.workspace,
                              err);
}

void array_pair_close(void *state)
{
    array_release(&((ArrayInputs *)state)->array);
}
