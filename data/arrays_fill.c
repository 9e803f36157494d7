/* Fills a micro-batch of arrays, and deals with damaged samples. Damage is never remembered, except
 * to report it once: a crop may miss it, and a micro-batch must not depend on what came before. */
#include "data/augment/augment.h"
#include "data/dataset_private.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Of PURPOSE_SHUFFLE, whose stream 0 is the shuffle's own. */
enum { STREAM_REPLACEMENT = 1 };

/* Where one sample goes. `stored` gets its index among the stored samples, or NO_TARGET. */
typedef struct SampleSlot {
    void *inputs;
    int32_t *stored;
} SampleSlot;

/* Loads the split's sample `index`. One that is damaged is an error, or under `on_error: replace`
 * is reported and leaves the slot empty. */
static bool load(SampleSlot slot, const MicroBatch *batch, int64_t index, const RandomCrop *crop,
                 Error *err)
{
    const Dataset *dataset = batch->dataset;
    const Source *source = dataset->source;
    const View *view = &dataset->views[batch->plan->split];
    LoadArgs args = {view_index(view, index), batch->workspace, crop};
    bool loaded = source->load(slot.inputs, view->samples, args, err);
    *slot.stored = loaded ? (int32_t)args.index : NO_TARGET;
    if (source->check_unchanged && !source->check_unchanged(view->samples, args, loaded, err))
        return false;
    if (loaded)
        return true;
    if (err->kind != ERROR_INPUT)
        return false;
    if (!view->reported) {
        if (source->decodes_images)
            error_append(err, DAMAGE_REMEDY
                         ", which also lets this run be resumed, as changing its files does not");
        return false;
    }
    if (!atomic_exchange(&view->reported[index], true) && dataset->report_damage)
        dataset->report_damage(err->message);
    return true;
}

/* Takes the first readable sample from a random position of the epoch's shuffle on. */
static bool load_replacement(SampleSlot slot, const MicroBatch *batch, int64_t i,
                             const RandomCrop *crop, Error *err)
{
    Shuffle epoch = micro_batch_epoch(batch);
    RandomWords drawn = random_words(epoch.seed, random_stream(PURPOSE_SHUFFLE, STREAM_REPLACEMENT),
                                     batch->step, batch->first + i, 0);
    int64_t start = random_below(drawn.word[0], epoch.count);
    for (int64_t tried = 0; tried < epoch.count; tried++) {
        if (!load(slot, batch, shuffle_at(epoch, (start + tried) % epoch.count), crop, err))
            return false;
        if (*slot.stored != NO_TARGET)
            return true;
    }
    return fail_within(err, "none of the training images can be read any more");
}

static bool load_for_training(SampleSlot slot, const MicroBatch *batch, int64_t i, Error *err)
{
    const Dataset *dataset = batch->dataset;
    Variants augment = dataset->settings->augment;
    Rng rng = micro_batch_rng(batch, i);
    RandomCrop leading = {resized_crop_leading(augment), rng};
    const RandomCrop *crop = leading.settings && dataset->source->decodes_images ? &leading : NULL;
    if (crop)
        rng.entry++;
    if (!load(slot, batch, micro_batch_sample(batch, i), crop, err))
        return false;
    if (*slot.stored == NO_TARGET) {
        ((MicroBatchHeader *)batch->bytes)->damaged++;
        if (!load_replacement(slot, batch, i, crop, err))
            return false;
    }
    return augment_image(slot.inputs, &dataset->info.format, augment, rng, batch->workspace, err);
}

static bool load_for_evaluation(SampleSlot slot, const MicroBatch *batch, int64_t i, Error *err)
{
    const DatasetInfo *info = &batch->dataset->info;
    int64_t index = micro_batch_sample(batch, i);
    if (index < info->samples[batch->plan->split]) {
        if (!load(slot, batch, index, NULL, err))
            return false;
        if (*slot.stored != NO_TARGET)
            return true;
        ((MicroBatchHeader *)batch->bytes)->damaged++;
    }
    memset(slot.inputs, 0, shape_bytes(info->format.shape));
    *slot.stored = NO_TARGET;
    return true;
}

bool arrays_fill(const MicroBatch *batch, Error *err)
{
    const Dataset *dataset = batch->dataset;
    *(MicroBatchHeader *)batch->bytes =
        (MicroBatchHeader){.step = batch->step, .first_sample = batch->first};
    uint8_t *inputs = micro_batch_field(batch, "inputs");
    int32_t *labels = micro_batch_field(batch, "labels");
    int64_t sample_bytes = shape_bytes(dataset->info.format.shape);
    for (int64_t i = 0; i < batch->plan->micro_batch_size; i++) {
        SampleSlot slot = {inputs + i * sample_bytes, &labels[i]};
        bool loaded = batch->plan->training ? load_for_training(slot, batch, i, err)
                                            : load_for_evaluation(slot, batch, i, err);
        if (!loaded)
            return false;
    }
    return dataset->targets->fill(batch, dataset->views[batch->plan->split].samples, err);
}

static bool find_readable(const View *view, int64_t count, Workspace *workspace, Error *err)
{
    if (!scratch_reserve(&workspace->pixels, shape_bytes(view->samples->shape), err))
        return false;
    for (int64_t i = 0; i < count; i++) {
        LoadArgs args = {view_index(view, i), workspace, NULL};
        if (view->samples->source->load(workspace->pixels.data, view->samples, args, err))
            return true;
        if (err->kind != ERROR_INPUT)
            return false;
    }
    return file_ref_refuse(err, view->samples->inputs_from,
                           "none of the split's %" PRId64 " images can be read; the last is %s",
                           count, err->message);
}

bool arrays_tolerate_damage(Dataset *dataset, Split split, Error *err)
{
    View *view = &dataset->views[split];
    int64_t count = dataset->info.samples[split];
    view->reported = calloc(count, sizeof *view->reported);
    if (!view->reported)
        return fail_memory(err, "no memory to keep track of %" PRId64 " images", count);
    Workspace workspace = {0};
    bool found = find_readable(view, count, &workspace, err);
    workspace_release(&workspace);
    return found;
}
