#include "train/job/memory_check.h"

#include "train/job/variation.h"

#include <inttypes.h>

typedef struct MemoryRemedy {
    Variation variation;
    int64_t bytes;
} MemoryRemedy;

static bool mixes(const Job *job)
{
    return dataset_info(job->dataset)->format.mixes;
}

/* The variation that needs least memory and changes no bit. CPU devices share one memory, so fewer
 * need less. */
static Variation lightest(const MemoryBudget *budget)
{
    const Job *job = budget->job;
    Variation variation = job_variation(job);
    variation.recompute |= budget->training;
    if (job->placement.is_resizable)
        variation.devices = 1;
    if (budget->training && job_streams(job) > 1)
        variation.streams = 1;
    return variation;
}

static bool remedy_fits(MemoryRemedy *remedy, MemoryBudget *budget)
{
    Job variant;
    Error refusal; /* as of a BatchNorm that is left with one value */
    bool fits = job_vary(&variant, budget->job, remedy->variation, &refusal) &&
                budget->fits(&remedy->bytes, budget, &variant);
    arena_free(&variant.arena);
    return fits;
}

static bool find_harmless(MemoryRemedy *remedy, MemoryBudget *budget)
{
    Variation given = job_variation(budget->job);
    Variation least = lightest(budget);
    remedy->variation = given;
    remedy->variation.streams = budget->training ? job_streams(budget->job) : 1;
    while (remedy->variation.streams-- > 1)
        if (remedy_fits(remedy, budget))
            return true;
    for (int devices = given.devices; devices >= least.devices; devices /= 2) {
        remedy->variation = given;
        remedy->variation.devices = devices;
        remedy->variation.streams = least.streams;
        if (devices != given.devices && remedy_fits(remedy, budget))
            return true;
        remedy->variation.recompute = least.recompute;
        if (least.recompute != given.recompute && remedy_fits(remedy, budget))
            return true;
    }
    return false;
}

/* Lowers the remedy's micro-batch to the largest multiple of `unit` that fits. */
static bool find_micro(MemoryRemedy *remedy, MemoryBudget *budget, int64_t unit)
{
    const BatchSettings *batch = &budget->job->recipe.batch;
    int64_t least = larger(divide_up(batch->global, MAX_MICRO_BATCHES), mixes(budget->job) ? 2 : 1);
    Variation *variation = &remedy->variation;
    while (variation->micro > unit) {
        int64_t micro = unit * largest_divisor(batch->global / unit, variation->micro / unit - 1);
        if (micro < least)
            return false;
        variation->micro = micro;
        /* The job's own where that divides, and else the nearest below it. */
        variation->norm_group = largest_divisor(micro, batch->norm_group);
        if (remedy_fits(remedy, budget))
            return true;
    }
    return false;
}

static void propose(const MemoryBudget *budget, MemoryRemedy remedy, Error *err)
{
    ScratchArena arena = {0};
    error_append(err, "`%s` fits in %s: it %s",
                 variation_overrides(&arena, budget->job, remedy.variation),
                 bytes_text(remedy.bytes).text,
                 variation_effect(&arena, budget->job, remedy.variation, budget->training));
}

/* Proposes the largest micro-batch that fits, and if that one alters BatchNorm, also the largest
 * that does not. */
static bool propose_micro(MemoryRemedy *remedy, MemoryBudget *budget, Error *err)
{
    if (!find_micro(remedy, budget, 1))
        return false;
    propose(budget, *remedy, err);
    int64_t group = budget->job->recipe.batch.norm_group;
    if (budget->training && budget->job->model.has_batch_statistics &&
        remedy->variation.micro % group) {
        remedy->variation.micro = round_up(remedy->variation.micro, group);
        if (find_micro(remedy, budget, group))
            propose(budget, *remedy, err);
    }
    return true;
}

void memory_advise(MemoryBudget *budget, Error *err)
{
    MemoryRemedy remedy = {0};
    bool is_harmless = find_harmless(&remedy, budget);
    if (is_harmless)
        propose(budget, remedy, err);
    Variation given = remedy.variation = job_variation(budget->job);
    Variation least = lightest(budget);
    remedy.variation.streams = least.streams;
    if (propose_micro(&remedy, budget, err) || is_harmless)
        return;
    if (least.recompute != given.recompute || least.devices != given.devices) {
        remedy.variation = least;
        if (propose_micro(&remedy, budget, err))
            return;
    }
    error_append(err, "no batch.micro fits, not even %" PRId64 "%s; use a smaller model or %s",
                 remedy.variation.micro, least.recompute ? " with model.recompute" : "",
                 data_modality(&budget->job->recipe.data)->size_setting);
}
