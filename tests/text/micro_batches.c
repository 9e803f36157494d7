/* usage: dump_micro_batches RECIPE SPLIT [STEPS]
 *
 * Prints a JSON line for each sample of so many training steps, or of evaluating the split: its
 * step, its ids as the model sees them, and the token that each must predict, or -100. */
#include "cli/recipe/recipe.h"
#include "data/loader.h"
#include "train/job/job.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const int32_t *part_of(const void *batch, const BatchLayout *layout, const char *name)
{
    return batch_field_data(layout, batch, name);
}

static int32_t label_of(const void *batch, const BatchLayout *layout, int32_t row)
{
    const int32_t *labels = part_of(batch, layout, "labels");
    if (!batch_field(layout, "rows"))
        return labels[row];
    for (int64_t i = 0; i < batch_field(layout, "rows")->shape.dims[0]; i++)
        if (part_of(batch, layout, "rows")[i] == row)
            return labels[i];
    return NO_TARGET;
}

static void print_micro_batch(const void *batch, const SampleFormat *format, int64_t samples)
{
    const MicroBatchHeader *place = batch;
    LengthBuckets length_buckets = batch_length_buckets(format, samples);
    BatchLayout layout =
        batch_layout_at(format, samples, length_buckets.capacities[place->length_bucket]);
    for (int64_t i = 0; i < samples; i++) {
        const int32_t *span = part_of(batch, &layout, "spans") + 2 * i;
        if (span[1] == 0)
            continue;
        printf("{\"step\": %u, \"ids\": [", place->step);
        for (int32_t j = 0; j < span[1]; j++)
            printf("%s%d", j ? ", " : "", part_of(batch, &layout, "ids")[span[0] + j]);
        printf("], \"labels\": [");
        for (int32_t j = 0; j < span[1]; j++)
            printf("%s%d", j ? ", " : "", label_of(batch, &layout, span[0] + j));
        printf("]}\n");
    }
}

static bool dump(const Job *job, Split split, const char *steps, Error *err)
{
    const DatasetInfo *info = dataset_info(job->dataset);
    const BatchSettings *batch = &job->recipe.batch;
    if (!info->format.text.length)
        return refuse(err, "the data is not text");
    LoaderPlan plan = {
        .split = split,
        .training = steps != NULL,
        .seed = job->recipe.seed,
        .global_batch = batch->global,
        .micro_batch_size = batch->micro,
        .steps.count = steps ? strtol(steps, NULL, 10) : 1,
        .micro_batches.count =
            divide_up(steps ? batch->global : info->samples[split], batch->micro),
    };
    Loader *loader;
    bool dumped = loader_new(&loader, job->dataset, plan, err);
    for (int64_t i = 0; dumped && i < plan.steps.count * plan.micro_batches.count; i++) {
        const void *micro_batch;
        dumped = loader_next(&micro_batch, loader, err);
        if (dumped)
            print_micro_batch(micro_batch, &info->format, batch->micro);
    }
    loader_free(loader);
    return dumped;
}

int main(int count, char **words)
{
    Split split = 0;
    while (count >= 3 && split < SPLIT_COUNT && strcmp(words[2], split_names[split]) != 0)
        split++;
    if (count < 3 || count > 4 || split == SPLIT_COUNT) {
        fprintf(stderr, "usage: dump_micro_batches RECIPE train|valid|test [STEPS]\n");
        return 2;
    }
    static Job job = {.planning = true};
    Item *document;
    Error error;
    bool dumped = recipe_load(&document, &job.arena, words[1], NULL, 0, &error) &&
                  job_place(&job, document, &error) && job_open(&job, &error) &&
                  dump(&job, split, words[3], &error);
    if (!dumped)
        fprintf(stderr, "dump_micro_batches: %s\n", error.message);
    job_free(&job);
    return !dumped;
}
