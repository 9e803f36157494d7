#include "parallel/job.h"

#include "base/system.h"
#include "parallel/accord.h"
#include "parallel/blocks.h"

#include <inttypes.h>

static const char *const precisions[] = {"fp32", NULL};
static const char *const criteria[] = {
    [BEST_BY_LOSS] = "loss", [BEST_BY_ACCURACY] = "accuracy", NULL};

static const Field train_fields[] = {
    {FIELD(TrainSettings, duration), .required = true,
     .help = "How long to train. An epoch drops the samples that do not fill a global batch."},
    {FIELD(TrainSettings, precision), .fallback = "fp32", .choices = precisions,
     .help = "The arithmetic of the forward and backward passes."},
    {FIELD(TrainSettings, clip_norm), .fallback = "off", .word = "off", .min = {OPEN, 0},
     .help = "The largest norm of a step's gradient; a larger one is scaled down to it."},
    {FIELD(TrainSettings, eval_every), .incidental = true, .fallback = "1 epoch", .word = "never",
     .help = "How often to score data.valid. The final weights are always scored."},
    {FIELD(TrainSettings, checkpoint_every), .incidental = true, .fallback = "1 epoch",
     .word = "never",
     .help = "How often to save a checkpoint. The last step is saved too, unless this is never."},
    {FIELD(TrainSettings, keep_checkpoints), .incidental = true, .fallback = "2",
     .min = {CLOSED, 1}, .help = "How many of the newest checkpoints to keep."},
    {FIELD(TrainSettings, log_every), .incidental = true, .fallback = "10 steps", .word = "never",
     .help = "How often a step goes into metrics.jsonl. The first and the last always do."},
    {FIELD(TrainSettings, best_by), .incidental = true, .fallback = "loss", .choices = criteria,
     .help = "The validation score that picks best.safetensors."},
};

static const Section train_section = {"train", "How long to train, and what to record.",
                                      SECTION(TrainSettings, train_fields)};

static const Field recipe_fields[] = {
    {FIELD(Recipe, seed), .fallback = "0", .min = {CLOSED, 0},
     .help = "Decides the starting weights, shuffling, augmentation and dropout."},
    {FIELD(Recipe, data), .required = true, .section = &data_section},
    {FIELD(Recipe, model), .required = true, .section = &model_section},
    {FIELD(Recipe, loss), .section = &loss_section},
    {FIELD(Recipe, batch), .required = true, .section = &batch_section},
    {FIELD(Recipe, optimizer), .section = &optimizer_section},
    {FIELD(Recipe, lr), .required = true, .section = &lr_section},
    {FIELD(Recipe, train), .required = true, .section = &train_section},
    {FIELD(Recipe, parallel), .incidental = true, .section = &parallel_section},
};

const Section recipe_section = {"recipe", "A Lockstep training run.",
                                SECTION(Recipe, recipe_fields)};

bool job_place(Job *job, const Item *document, Error *err)
{
    Recipe *recipe = &job->recipe;
    job->warnings.arena = &job->arena;
    return settings_read(recipe, &recipe_section, document, "", &job->arena, err) &&
           batch_resolve(&recipe->batch,
                         job->team ? job->team->size : recipe->parallel.devices.count,
                         &job->warnings, err) &&
           placement_choose(&job->placement, &recipe->parallel, &recipe->batch, job->planning,
                            &job->warnings, err);
}

static bool plan_time(Job *job, Error *err)
{
    const Recipe *recipe = &job->recipe;
    const TrainSettings *train = &recipe->train;
    int64_t samples = dataset_info(job->dataset)->samples[SPLIT_TRAIN];
    if (samples < recipe->batch.global)
        return settings_refuse(err, &recipe->batch.origin, "global",
                               "%" PRId64 " is more than the %" PRId64
                               " training samples; use a smaller batch",
                               recipe->batch.global, samples);
    Timeline *timeline = &job->timeline;
    *timeline = (Timeline){recipe->batch.global, samples / recipe->batch.global, 0};
    const Origin *origin = &train->origin;
    return timeline_steps(&timeline->steps, timeline, train->duration, origin, "duration", err) &&
           (timeline->steps ||
            settings_refuse(err, origin, "duration", "it must be at least 1 step")) &&
           timeline_steps(&job->eval_every, timeline, train->eval_every, origin, "eval_every",
                          err) &&
           timeline_steps(&job->checkpoint_every, timeline, train->checkpoint_every, origin,
                          "checkpoint_every", err) &&
           timeline_steps(&job->log_every, timeline, train->log_every, origin, "log_every", err) &&
           schedule_init(&job->schedule, &recipe->lr, timeline, &job->warnings, err);
}

static bool compile_model(Job *job, Error *err)
{
    const Recipe *recipe = &job->recipe;
    const BatchSettings *batch = &recipe->batch;
    ModelRequest request = {
        .model = &recipe->model,
        .loss = &recipe->loss,
        .format = dataset_info(job->dataset)->format,
        .seed = recipe->seed,
        .global_batch = batch->global,
        .micro_batch = batch->micro,
        .norm_group = batch->norm_group,
        .show_stage = job->show_stage,
    };
    StepSize step = {batch_shards(batch), batch->global / batch->norm_group, batch->global};
    return model_compile(&job->model, &job->arena, &request, err) &&
           dataset_check_labels(job->dataset, job->model.outputs, err) &&
           optimizer_init(&job->optimizer, &recipe->optimizer, &job->model, step,
                          recipe->train.clip_norm, err);
}

/* A GPU refuses an allocation that is too large, but Linux grants it and kills the process later.
 */
static bool check_host_memory(Job *job, Error *err)
{
    int64_t needed = blocks_host_bytes(job);
    if (needed <= system_memory_bytes())
        return true;
    error_set(err, ERROR_INPUT,
              "the run needs %s of memory, and this machine has %s; use a smaller model, a smaller "
              "batch.micro or fewer devices",
              bytes_text(needed).text, bytes_text(system_memory_bytes()).text);
    if (job->planning)
        warnings_add(&job->warnings, "this cannot run here: %s", err->message);
    return job->planning;
}

bool job_open(Job *job, Error *err)
{
    Commons commons = job->team ? accord_commons(job->team) : (Commons){0};
    return (!job->team || accord_check_settings(job, err)) &&
           dataset_open(&job->dataset, &job->recipe.data, job->team ? &commons : NULL, err) &&
           (!job->team || accord_check_data(job, err)) && plan_time(job, err) &&
           compile_model(job, err) && check_host_memory(job, err);
}

void job_free(Job *job)
{
    if (job->dataset)
        dataset_free(job->dataset);
    arena_free(&job->arena);
}

Range job_shards(const Job *job, int rank)
{
    return range_part(batch_shards(&job->recipe.batch), job->placement.devices, rank);
}
