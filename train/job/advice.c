#include "train/job/advice.h"

#include "train/job/variation.h"

#include <inttypes.h>

enum {
    MANY_EPOCHS = 100,
    LARGE_SCALING = 4, /* of the rate */
};
#define TOLERABLE_IDLING 0.15

static void check_duration(Job *job)
{
    const Timeline *timeline = &job->timeline;
    int64_t epochs = timeline->steps / timeline->epoch_steps;
    if (job->recipe.train.duration.unit == UNIT_STEPS && epochs >= MANY_EPOCHS)
        warnings_add(&job->warnings,
                     "train.duration is %" PRId64 " steps, which at this batch is %" PRId64
                     " epochs; if you mean that, state it in epochs",
                     timeline->steps, epochs);
}

static void check_rate(Job *job)
{
    const LrSettings *lr = &job->recipe.lr;
    const BatchSettings *batch = &job->recipe.batch;
    if (job->batch_grows_with_devices && batch_micro_batches(batch) > 1 &&
        lr->scaling == SCALING_NONE)
        warnings_add(&job->warnings,
                     "batch.per_device makes the batch %" PRId64 " on %" PRId64
                     " devices, but the rate is not scaled with it; if lr.base was tuned on one, "
                     "set lr.base_batch=%" PRId64 " and lr.scaling=%s",
                     batch->global, batch_micro_batches(batch), batch->micro,
                     optimizer_kind(&job->recipe.optimizer)->is_adaptive ? "sqrt" : "linear");
    if (lr->base > 0 && job->schedule.peak >= LARGE_SCALING * lr->base &&
        !job->schedule.warmup_steps)
        warnings_add(&job->warnings,
                     "the rate is scaled to %.3g times lr.base and has no warm-up, which often "
                     "diverges; try lr.warmup=5%%",
                     job->schedule.peak / lr->base);
}

static void check_norm_group(Job *job)
{
    const BatchSettings *batch = &job->recipe.batch;
    if (job->model.has_batch_statistics && batch->norm_group < TINY_MICRO)
        warnings_add(&job->warnings,
                     "BatchNorm sees tiny groups of %" PRId64 ", so its statistics are noisy; "
                     "raise batch.%s to at least %d, or set model.norm to group or frozen",
                     batch->norm_group, batch->micro < TINY_MICRO ? "micro" : "norm_group",
                     TINY_MICRO);
}

static void check_frozen_norm(Job *job)
{
    const ModelSettings *model = &job->recipe.model;
    if (model->norm == NORM_FROZEN && !model->weights.text)
        warnings_add(&job->warnings,
                     "model.norm is frozen, but no model.weights give it statistics, so it "
                     "normalises nothing; to train from the start, use model.norm=group");
}

static void check_lora_base(Job *job)
{
    const ModelSettings *model = &job->recipe.model;
    if (model->lora.rank && !model->weights.text)
        warnings_add(&job->warnings, "model.lora adapts random weights, which stay frozen; name "
                                     "pretrained ones in model.weights");
}

/* Where a smaller micro-batch would be tiny, only a larger step has work for all. */
static const char *enlarging(Job *job, int devices)
{
    const BatchSettings *batch = &job->recipe.batch;
    int64_t global = round_up(batch->global, devices * batch->micro);
    const char *overrides = arena_format(&job->arena, "batch.global=%" PRId64, global);
    if (!settings_given(&batch->origin, "micro"))
        overrides = arena_format(&job->arena, "%s batch.micro=%" PRId64, overrides, batch->micro);
    bool rate_follows = job->recipe.lr.scaling != SCALING_NONE;
    return arena_format(&job->arena,
                        "%s would keep all busy: it changes what is learnt, with %" PRId64
                        " samples a step for %" PRId64 ", and the rate %s",
                        overrides, global, batch->global,
                        rate_follows ? "follows by lr.scaling" : "may need tuning again");
}

/* Ends a line with the overrides that would keep `devices` equally busy, and what they change. */
static const char *balancing(Job *job, int devices)
{
    const BatchSettings *batch = &job->recipe.batch;
    Variation variation = job_variation(job);
    variation.micro = batch_balanced_micro(batch, devices);
    if (variation.micro < TINY_MICRO)
        return enlarging(job, devices);
    variation.norm_group = largest_divisor(variation.micro, batch->norm_group);
    return arena_format(&job->arena, "%s would keep all busy: it %s",
                        variation_overrides(&job->arena, job, variation),
                        variation_effect(&job->arena, job, variation, true));
}

static bool chose_devices(const Job *job)
{
    return !job->group && !job->placement.ordinals &&
           job->recipe.parallel.devices.count == SETTING_AUTO;
}

/* NULL if no device is idle for long. */
static const char *describe_idling(Job *job)
{
    const Placement *placement = &job->placement;
    int64_t micro_batches = batch_micro_batches(&job->recipe.batch);
    int64_t most = divide_up(micro_batches, placement->devices);
    double idling = 1 - (double)micro_batches / (double)(most * placement->devices);
    if (idling > TOLERABLE_IDLING)
        return arena_format(&job->arena,
                            "%" PRId64 " micro-batches do not divide among %d devices, which are "
                            "idle for %.0f%% of each step; %s",
                            micro_batches, placement->devices, 100 * idling,
                            balancing(job, placement->devices));
    int64_t stated = job->recipe.parallel.devices.count;
    bool cores_stay_busy = placement->backend->devices_are_threads && !placement->stated_threads;
    if (placement->devices < stated)
        return arena_format(&job->arena,
                            "a step has micro-batches for only %d of the %" PRId64
                            " %ss, and the rest are left out; %s",
                            placement->devices, stated, placement->backend->device_noun,
                            cores_stay_busy ? "their cores run the threads of the others"
                                            : balancing(job, (int)stated));
    /* Cores that have no device of their own run the threads of the others. */
    if (chose_devices(job) && !placement->backend->devices_are_threads &&
        placement->devices < placement->present)
        return arena_format(
            &job->arena,
            "a step has micro-batches for only %d of the %d %ss, and the rest are idle; %s",
            placement->devices, placement->present, placement->backend->device_noun,
            balancing(job, placement->present));
    return NULL;
}

/* With parallel.devices=auto, idle devices are a fact of this machine and no slip in the recipe.
 * Nor are those that the default micro-batch leaves without work, which a run's own recipe states.
 */
static bool idling_is_expected(const Job *job)
{
    const BatchSettings *batch = &job->recipe.batch;
    bool may_be_default = job->micro_is_default || job->saved_recipe || job->repeats_run;
    return chose_devices(job) || (may_be_default && batch->micro > batch_usual_micro(batch));
}

static void note_idle_devices(Job *job)
{
    const char *idling = idling_is_expected(job) ? describe_idling(job) : NULL;
    if (idling)
        notes_add(&job->first_notes, "idle", "%s", idling);
}

static void check_idle_devices(Job *job)
{
    const char *idling = idling_is_expected(job) ? NULL : describe_idling(job);
    if (idling)
        warnings_add(&job->warnings, "%s", idling);
}

void advise(Job *job)
{
    if (job->task->advise)
        job->task->advise(job);
    note_idle_devices(job);
}

void advise_on_training(Job *job)
{
    check_duration(job);
    check_rate(job);
    check_norm_group(job);
    check_frozen_norm(job);
    check_lora_base(job);
    check_idle_devices(job);
}
