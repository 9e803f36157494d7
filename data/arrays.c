/* Opens a data set whose samples are arrays of one shape: images, or vectors of features. */
#include "data/augment/augment.h"
#include "data/dataset_private.h"

enum { LARGE_SAMPLE_BYTES = 64 * 1024, WORKERS_FOR_IMAGE_FILES = 16 };

static bool describe(Dataset *dataset, const DataRequest *request, Error *err)
{
    const Samples *train = &dataset->stored[SPLIT_TRAIN];
    Variants augment = dataset->settings->augment;
    if (augment.count > 0 && train->shape.rank != 3)
        return settings_refuse(err, &dataset->settings->origin, "augment",
                               "only images can be augmented, and %s holds vectors of %s features; "
                               "remove this key, or save the array as N x H x W",
                               train->inputs_from.name, shape_text(train->shape).text);
    if (!dataset_normalize(dataset, train, err) ||
        !augment_check_sample(augment, train->shape, err))
        return false;
    bool states_depth = dataset->source->decodes_images || train->bit_depth < FULL_BIT_DEPTH;
    dataset->info.bit_depth = states_depth && !request->predates_bit_depth ? train->bit_depth : 0;
    dataset->info.sample_targets = 1;
    SampleFormat *format = &dataset->info.format;
    batch_add_field(format, "labels", PER_SAMPLE, (Shape){.type = TYPE_I32});
    if (!dataset->targets->describe(dataset, request, err))
        return false;
    batch_add_field(format, "inputs", PER_SAMPLE, format->shape);
    return true;
}

static bool open_arrays(Dataset *dataset, const DataRequest *request, Error *err)
{
    const DataSettings *settings = dataset->settings;
    if (!augment_check(settings->augment, dataset->source->decodes_images, err))
        return false;
    if (!splits_open(dataset, request, err) || !describe(dataset, request, err))
        return false;
    for (Split split = 0; settings->on_error == ON_ERROR_REPLACE && split < SPLIT_COUNT; split++)
        if (dataset->views[split].samples && !arrays_tolerate_damage(dataset, split, err))
            return false;
    return true;
}

static int workers_per_device(const Dataset *dataset)
{
    /* Samples to be labelled have no training split, and are usually image files. */
    if (!dataset->views[SPLIT_TRAIN].samples || dataset->source->decodes_images)
        return WORKERS_FOR_IMAGE_FILES;
    return shape_bytes(dataset->info.format.shape) > LARGE_SAMPLE_BYTES ? 2 : 1;
}

static const char *numbers_text(Arena *arena, const char *name, Numbers numbers)
{
    enum { MOST_SHOWN = 4 };
    const char *text = "";
    for (int i = 0; i < smaller(numbers.count, MOST_SHOWN); i++)
        text = arena_format(arena, "%s%s%.4g", text, i ? ", " : name, numbers.values[i]);
    return numbers.count > MOST_SHOWN ? arena_format(arena, "%s, ...", text) : text;
}

static void summarize(Notes *lines, const DatasetInfo *info, int64_t vocab_size)
{
    (void)vocab_size;
    int64_t valid = info->samples[SPLIT_VALID];
    notes_add(lines, "data", "%s of %s%s, %s",
              counted(info->samples[SPLIT_TRAIN], "training sample").text,
              shape_text(info->format.shape).text,
              valid ? short_text(", %s for validation", count_text(valid).text).text : "",
              info->targets_text);
    if (info->features) /* their source has a line of its own */
        return;
    notes_add(lines, "input", "%s%s%s",
              info->format.shape.type == TYPE_F32 ? "as stored" : "pixels as 0..1",
              numbers_text(lines->arena, "; mean ", info->normalize.mean),
              numbers_text(lines->arena, "; std ", info->normalize.std));
}

const Modality array_modality = {open_arrays,        arrays_fill, splits_check_labels,
                                 workers_per_device, summarize,   .size_setting = "input"};
