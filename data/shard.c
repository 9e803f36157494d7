#include "data/shard.h"

#include "data/augment.h"
#include "data/shuffle.h"

#include <string.h>

static bool load_for_training(void *sample, int32_t *label, const Dataset *dataset,
                              const LoaderPlan *plan, int64_t step, int64_t place, Error *err)
{
    const DatasetInfo *info = dataset_info(dataset);
    const DataSettings *settings = dataset_settings(dataset);
    int64_t count = info->samples[plan->split];
    int64_t epoch_steps = count / plan->global_batch;
    int64_t index = step % epoch_steps * plan->global_batch + place;
    if (settings->shuffle)
        index =
            shuffle_at((Shuffle){plan->seed, PURPOSE_SHUFFLE, step / epoch_steps, count}, index);
    if (!dataset_load(sample, label, dataset, plan->split, index, err))
        return false;
    augment_image(sample, info->format.shape, settings->augment, plan->seed, step, place);
    return true;
}

static bool load_for_scoring(void *sample, int32_t *label, const Dataset *dataset, Split split,
                             int64_t place, Error *err)
{
    const DatasetInfo *info = dataset_info(dataset);
    if (place < info->samples[split])
        return dataset_load(sample, label, dataset, split, place, err);
    memset(sample, 0, shape_bytes(info->format.shape));
    *label = NO_TARGET;
    return true;
}

bool shard_fill(void *batch, const Dataset *dataset, const LoaderPlan *plan, int64_t step,
                int64_t shard, Error *err)
{
    Shape shape = dataset_info(dataset)->format.shape;
    BatchLayout layout = batch_layout(shape, plan->micro_batch);
    uint8_t *bytes = batch;
    int32_t *labels = (int32_t *)(bytes + layout.offset[BATCH_TARGETS]);
    int64_t first = shard * plan->micro_batch;
    *(ShardPlace *)(bytes + layout.offset[BATCH_PLACE]) = (ShardPlace){step, first};
    for (int64_t i = 0; i < plan->micro_batch; i++) {
        void *sample = bytes + layout.offset[BATCH_INPUTS] + i * shape_bytes(shape);
        bool loaded =
            plan->training
                ? load_for_training(sample, &labels[i], dataset, plan, step, first + i, err)
                : load_for_scoring(sample, &labels[i], dataset, plan->split, first + i, err);
        if (!loaded)
            return false;
    }
    return true;
}
