#include "data/micro_batch.h"

#include "data/augment/augment.h"
#include "data/order.h"
#include "data/read_guard.h"
#include "data/splits.h"

#include <string.h>

/* Of PURPOSE_SHUFFLE, whose stream 0 is the shuffle's own. */
enum { STREAM_REPLACEMENT = 1 };

typedef struct Filling {
    const Dataset *dataset;
    const LoaderPlan *plan;
    Workspace *workspace;
    MicroBatchPlace *where;
} Filling;

static Rng rng_at(const Filling *filling, int64_t place)
{
    return (Rng){.seed = filling->plan->seed, .step = filling->where->step, .place = place};
}

/* Takes the first readable sample from a random position of the epoch's shuffle on. */
static bool load_replacement(SampleSlot slot, const Filling *filling, Shuffle epoch, Fetch fetch,
                             int64_t place, Error *err)
{
    RandomWords drawn = random_words(epoch.seed, random_stream(PURPOSE_SHUFFLE, STREAM_REPLACEMENT),
                                     filling->where->step, place, 0);
    int64_t start = random_below(drawn.word[0], epoch.count);
    for (int64_t i = 0; i < epoch.count; i++) {
        bool damaged;
        fetch.index = shuffle_at(epoch, (start + i) % epoch.count);
        if (!dataset_fetch(slot, &damaged, filling->dataset, filling->plan->split, fetch, err))
            return false;
        if (!damaged)
            return true;
    }
    return fail_within(err, "none of the training images can be read any more");
}

static bool load_for_training(SampleSlot slot, const Filling *filling, int64_t place, Error *err)
{
    const Dataset *dataset = filling->dataset;
    const LoaderPlan *plan = filling->plan;
    Variants augment = dataset->settings->augment;
    int64_t count = dataset->info.samples[plan->split];
    int64_t step = filling->where->step;
    Shuffle epoch = order_epoch(plan, count, step);
    Fetch fetch = {order_sample(plan, count, dataset->settings->shuffle, step, place),
                   filling->workspace, NULL};

    Rng rng = rng_at(filling, place);
    RandomCrop crop = {resized_crop_leading(augment), rng};
    if (crop.settings && dataset->views[plan->split].samples->reader->frames) {
        fetch.crop = &crop;
        rng.entry++;
    }
    bool damaged;
    if (!dataset_fetch(slot, &damaged, dataset, plan->split, fetch, err) ||
        (damaged && !load_replacement(slot, filling, epoch, fetch, place, err)))
        return false;
    filling->where->damaged += damaged;
    return augment_image(slot.inputs, &dataset->info.format, augment, rng, filling->workspace, err);
}

static bool load_for_scoring(SampleSlot slot, const Filling *filling, int64_t place, Error *err)
{
    const DatasetInfo *info = &filling->dataset->info;
    Split split = filling->plan->split;
    if (place < info->samples[split]) {
        bool damaged;
        Fetch fetch = {place, filling->workspace, NULL};
        if (!dataset_fetch(slot, &damaged, filling->dataset, split, fetch, err))
            return false;
        if (!damaged)
            return true;
        filling->where->damaged++;
    }
    memset(slot.inputs, 0, shape_bytes(info->format.shape));
    if (slot.values)
        memset(slot.values, 0, info->format.values * sizeof *slot.values);
    *slot.label = NO_TARGET;
    return true;
}

static bool mix(Mixture micro_batch, const Filling *filling, Error *err)
{
    for (int64_t i = 0; i < micro_batch.count; i++) {
        micro_batch.partners[i] = micro_batch.labels[i];
        micro_batch.shares[i] = 1;
    }
    const Dataset *dataset = filling->dataset;
    return !filling->plan->training ||
           augment_mix(micro_batch, &dataset->info.format, dataset->settings->augment,
                       rng_at(filling, filling->where->first_sample), filling->workspace, err);
}

static bool fill_arrays(void *batch, const Dataset *dataset, const LoaderPlan *plan, int64_t step,
                        int64_t micro_batch, Workspace *workspace, Error *err)
{
    const SampleFormat *format = &dataset->info.format;
    BatchLayout layout = batch_layout(format, plan->micro_batch_size);
    void *parts[BATCH_PARTS];
    for (int part = 0; part < BATCH_PARTS; part++)
        parts[part] = (uint8_t *)batch + layout.offset[part];
    int64_t first = micro_batch * plan->micro_batch_size;
    Filling filling = {dataset, plan, workspace, parts[BATCH_PLACE]};
    *filling.where = (MicroBatchPlace){.step = step, .first_sample = first};
    for (int64_t i = 0; i < plan->micro_batch_size; i++) {
        SampleSlot slot = {(uint8_t *)parts[BATCH_INPUTS] + i * shape_bytes(format->shape),
                           (int32_t *)parts[BATCH_TARGETS] + i,
                           format->values ? (float *)parts[BATCH_VALUES] + i * format->values
                                          : NULL};
        if (!(plan->training ? load_for_training : load_for_scoring)(slot, &filling, first + i,
                                                                     err))
            return false;
    }
    Mixture mixture = {plan->micro_batch_size, parts[BATCH_INPUTS], parts[BATCH_TARGETS],
                       parts[BATCH_PARTNERS], parts[BATCH_SHARES]};
    return !format->mixes || mix(mixture, &filling, err);
}

typedef struct FillTask {
    void *batch;
    const Dataset *dataset;
    const LoaderPlan *plan;
    int64_t step, micro_batch;
    Workspace *workspace;
} FillTask;

static bool fill(void *subject, Error *err)
{
    const FillTask *task = subject;
    const Dataset *dataset = task->dataset;
    /* A change in a file that training does not read would otherwise show only on resuming. */
    if (task->micro_batch == 0 && dataset->files.count)
        read_guard_note(dataset->files.items[task->step % dataset->files.count]);
    if (!data_is_text(dataset->settings))
        return fill_arrays(task->batch, dataset, task->plan, task->step, task->micro_batch,
                           task->workspace, err);
    text_fill(task->batch, &dataset->text, task->plan, task->step, task->micro_batch);
    return true;
}

bool micro_batch_fill(void *batch, const Dataset *dataset, const LoaderPlan *plan, int64_t step,
                      int64_t micro_batch, Workspace *workspace, Error *err)
{
    FillTask task = {batch, dataset, plan, step, micro_batch, workspace};
    return read_guard_run(&dataset->files, fill, &task, err);
}
