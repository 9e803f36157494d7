#include "train/job/memory_check.h"

#include <inttypes.h>

typedef struct MemoryRemedy {
    Variation variation;
    int64_t bytes;
} MemoryRemedy;

static Variation as_given(const Job *job)
{
    const Recipe *recipe = &job->recipe;
    return (Variation){recipe->batch.micro, recipe->batch.norm_group, recipe->model.recompute,
                       job->placement.devices};
}

static bool mixes(const Job *job)
{
    return dataset_info(job->dataset)->format.mixes;
}

/* The variation that needs least memory and changes no bit. CPU devices share one memory, so fewer
 * need less. */
static Variation lightest(const MemoryBudget *budget)
{
    const Job *job = budget->job;
    Variation variation = as_given(job);
    variation.recompute |= budget->training && model_field(&job->recipe.model, "recompute");
    if (job->placement.is_resizable)
        variation.devices = 1;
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
    Variation given = as_given(budget->job);
    Variation least = lightest(budget);
    for (int devices = given.devices; devices >= least.devices; devices /= 2) {
        remedy->variation = given;
        remedy->variation.devices = devices;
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

/* Overrides that are enough, whichever keys the recipe states. Each starts with a space. */
static const char *overrides_text(Arena *arena, const Job *job, Variation variation)
{
    const BatchSettings *batch = &job->recipe.batch;
    const Placement *placement = &job->placement;
    const char *text = "";
    bool recut = variation.micro != batch->micro;
    if (recut && settings_given(&batch->origin, "per_device"))
        text = arena_format(arena, " batch.global=%" PRId64, batch->global);
    if (recut)
        text = arena_format(arena, "%s batch.micro=%" PRId64, text, variation.micro);
    if (recut && (settings_given(&batch->origin, "norm_group") ||
                  (variation.norm_group != variation.micro && job->model.has_batch_statistics)))
        text = arena_format(arena, "%s batch.norm_group=%" PRId64, text, variation.norm_group);
    if (variation.recompute != job->recipe.model.recompute)
        text = arena_format(arena, "%s model.recompute=true", text);
    /* With more micro-batches, `auto` would start more processes. */
    bool would_grow = recut && placement->is_resizable && !placement->is_adaptive &&
                      job->recipe.parallel.devices.count == SETTING_AUTO &&
                      placement->devices < placement->host_cores;
    if (variation.devices != placement->devices || would_grow)
        text = arena_format(arena, "%s parallel.devices=%d", text, variation.devices);
    return text;
}

static const char *effect_text(Arena *arena, const MemoryBudget *budget, Variation variation)
{
    const Job *job = budget->job;
    const BatchSettings *batch = &job->recipe.batch;
    if (variation.micro == batch->micro)
        return "is slower, and changes no bit of the result";
    if (!budget->training)
        return "changes the last digits of the score";
    const char *text = mixes(job) ? "changes the bits of the result and which samples are mixed"
                                  : "changes the bits of the result";
    if (!job->model.has_batch_statistics)
        return arena_format(arena, "%s, with no BatchNorm to alter", text);
    if (variation.norm_group == batch->norm_group)
        return arena_format(arena, "%s, but not BatchNorm", text);
    return arena_format(arena,
                        "%s, and alters BatchNorm from groups of %" PRId64 " to groups of %" PRId64,
                        text, batch->norm_group, variation.norm_group);
}

static void propose(const MemoryBudget *budget, MemoryRemedy remedy, Error *err)
{
    ScratchArena arena = {0};
    error_append(err, "`%s` fits in %s: it %s",
                 overrides_text(&arena, budget->job, remedy.variation) + 1,
                 bytes_text(remedy.bytes).text, effect_text(&arena, budget, remedy.variation));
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
    Variation given = remedy.variation = as_given(budget->job);
    if (propose_micro(&remedy, budget, err) || is_harmless)
        return;
    Variation least = lightest(budget);
    if (least.recompute != given.recompute || least.devices != given.devices) {
        remedy.variation = least;
        if (propose_micro(&remedy, budget, err))
            return;
    }
    error_append(err, "no batch.micro fits, not even %" PRId64 "%s; use a smaller model or %s",
                 remedy.variation.micro, least.recompute ? " with model.recompute" : "",
                 data_modality(&budget->job->recipe.data)->size_setting);
}
