#include "data/array_pair.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <xxhash.h>

static bool read_array(Array *array, Mention from, ArrayParser *parse, const Commons *commons,
                       Error *err)
{
    if (!file_map(&array->file, from.name, err)) {
        error_append(err, "check the path, which starts from the folder of the recipe that "
                          "states it");
        settings_locate(err, from.origin, from.key);
        return false;
    }
    if (array->file.size == 0)
        return mention_refuse(err, from, "the file is empty; download or save it again");
    if (!parse(array, from.name, commons, err)) {
        mention_locate(err, from);
        return false;
    }
    if (shape_elements(array->shape) == 0)
        return mention_refuse(err, from, "the array is empty (%s); save at least one sample",
                              shape_text(array->shape).text);
    return true;
}

static bool is_column(Shape shape)
{
    return shape.rank == 1 || (shape.rank == 2 && shape.dims[1] == 1);
}

static bool look_swapped(Shape inputs, Shape labels)
{
    /* N x 1 inputs with N x K labels are more likely one feature with one-hot labels. */
    return is_column(inputs) && !is_column(labels) && (inputs.rank == 1 || labels.rank > 2);
}

static bool looks_channels_first(Shape shape)
{
    enum { MOST_COLOURS = 4 };
    return shape.rank == 4 && shape.dims[1] <= MOST_COLOURS && shape.dims[2] > MOST_COLOURS &&
           shape.dims[3] > MOST_COLOURS;
}

static bool check_input_shape(const Array *inputs, Mention from, Error *err)
{
    Shape shape = inputs->shape;
    if (shape.rank < 2)
        return mention_refuse(err, from,
                              "its shape is %s, but inputs are N x H x W, N x H x W x C or N x F; "
                              "name the file of images here, or for one feature save "
                              "x.reshape(-1, 1)",
                              shape_text(shape).text);
    if (looks_channels_first(shape))
        return mention_refuse(err, from,
                              "its shape, %s, looks channels-first, but images are N x H x W x C; "
                              "save x.transpose(0, 2, 3, 1)",
                              shape_text(shape).text);
    if (shape.dims[0] > MAX_SAMPLES)
        return mention_refuse(err, from, "%" PRId64 " samples are past the limit of %d; use fewer",
                              shape.dims[0], MAX_SAMPLES);
    Shape sample = array_sample_shape(inputs);
    if (shape_elements(sample) > MAX_SAMPLE_VALUES)
        return mention_refuse(err, from, "a sample of %s is past the limit of %d values; shrink it",
                              shape_text(sample).text, MAX_SAMPLE_VALUES);
    return true;
}

static bool check_shapes(const Samples *samples, const Array *inputs, Shape labels, Error *err)
{
    Mention from = samples->labels_from;
    if (look_swapped(inputs->shape, labels))
        return mention_refuse(err, samples->inputs_from,
                              "its shape is %s, and that of %s is %s: images and labels look "
                              "swapped; exchange the two files",
                              shape_text(inputs->shape).text, from.name, shape_text(labels).text);
    if (!check_input_shape(inputs, samples->inputs_from, err))
        return false;
    if (!is_column(labels))
        return mention_refuse(err, from, "its shape is %s, but labels are N or N x 1; %s",
                              shape_text(labels).text,
                              labels.rank == 2 && labels.dims[0] > 1
                                  ? "if they are one-hot, save y.argmax(axis=1)"
                                  : "name a file with one class number for each sample");
    if (labels.dims[0] != inputs->shape.dims[0])
        return mention_refuse(err, from,
                              "it has %" PRId64 " labels for the %" PRId64 " samples of %s; name "
                              "two files of the same split",
                              labels.dims[0], inputs->shape.dims[0], samples->inputs_from.name);
    return true;
}

/* NULL for a good label. */
static const char *label_fault(double label)
{
    if (label != floor(label))
        return "is not a whole number; labels are class numbers, from 0";
    if (label < 0 && label != NO_TARGET)
        return "is negative; number the classes from 0, and mark a sample without a target as -100";
    if (label > MAX_LABEL)
        return "is too large for a class number; number the classes from 0";
    return NULL;
}

static bool read_labels(Samples *samples, const Array *labels, Error *err)
{
    if (!samples_reserve(samples, labels->shape.dims[0], err))
        return false;
    for (int64_t i = 0; i < samples->count; i++) {
        double label = array_value(labels, i);
        const char *fault = label_fault(label);
        if (fault)
            return mention_refuse(err, samples->labels_from,
                                  "sample %" PRId64 " has the label %.15g, which %s", i, label,
                                  fault);
        samples->labels[i] = (int32_t)label;
    }
    return true;
}

static bool all_finite(const float *values, int64_t count)
{
    bool finite = true;
    for (int64_t i = 0; i < count; i++)
        finite &= isfinite(values[i]) != 0;
    return finite;
}

/* Checks and hashes samples as the loader gets them, so that how they are stored has no effect. */
static bool scan_inputs(Product *product, void *subject, Error *err)
{
    const Samples *samples = subject;
    int64_t bytes = shape_bytes(samples->shape);
    uint64_t *hash = product->owned = calloc(1, sizeof *hash);
    product->bytes.size = sizeof *hash;
    void *sample = hash ? malloc(bytes) : NULL;
    if (!sample)
        return fail_memory(err, "no memory for a sample of %s", bytes_text(bytes).text);
    int64_t index = 0;
    for (; index < samples->count; index++) {
        array_copy_sample(sample, samples->state, index);
        if (samples->shape.type == TYPE_F32 && !all_finite(sample, shape_elements(samples->shape)))
            break;
        *hash = XXH3_64bits_withSeed(sample, bytes, *hash);
    }
    free(sample);
    return index == samples->count ||
           mention_refuse(err, samples->inputs_from,
                          "sample %" PRId64 " holds a value that is not finite (a NaN, an infinity "
                          "or a number past the range of float32); drop the sample or replace the "
                          "value",
                          index);
}

static bool check_inputs(Samples *samples, Error *err)
{
    samples->shape = array_sample_shape(samples->state);
    Product hash;
    bool scanned = commons_obtain(&hash, samples->commons, scan_inputs, samples, err);
    if (scanned)
        samples->fingerprint = *(const uint64_t *)hash.bytes.data;
    free(hash.owned);
    return scanned;
}

bool array_pair_open(Samples *samples, const Source *source, ArrayParser *parse, Error *err)
{
    samples->inputs_from = (Mention){&source->origin, "images", source->images.text};
    samples->labels_from = (Mention){&source->origin, "labels", source->labels.text};
    Array *inputs = samples->state = calloc(1, sizeof *inputs);
    if (!inputs)
        return fail_memory(err, "no memory to open %s", source->images.text);
    Array labels = {0};
    bool opened = read_array(inputs, samples->inputs_from, parse, samples->commons, err) &&
                  read_array(&labels, samples->labels_from, parse, samples->commons, err) &&
                  check_shapes(samples, inputs, labels.shape, err) &&
                  read_labels(samples, &labels, err) && check_inputs(samples, err);
    array_release(&labels);
    return opened;
}

bool array_pair_load(void *sample, const Samples *samples, int64_t index, Error *err)
{
    (void)err;
    array_copy_sample(sample, samples->state, index);
    return true;
}

void array_pair_close(void *state)
{
    array_release(state);
    free(state);
}
