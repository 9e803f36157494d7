#include "train/job/memory_check.h"

#include <inttypes.h>

typedef struct Offer {
    Variation variation;
    int64_t bytes;
} Offer;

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

/* The least that changes no bit. CPU devices share one memory, so fewer need less. */
static Variation lightest(const Gauge *gauge)
{
    const Job *job = gauge->job;
    Variation variation = as_given(job);
    variation.recompute |= gauge->training && model_field(&job->recipe.model, "recompute");
    if (job->placement.is_resizable)
        variation.devices = 1;
    return variation;
}

static bool weigh(Offer *offer, Gauge *gauge)
{
    Job variant;
    Error refusal; /* as of a BatchNorm that is left with one value */
    bool fits = job_vary(&variant, gauge->job, offer->variation, &refusal) &&
                gauge->fits(&offer->bytes, gauge, &variant);
    arena_free(&variant.arena);
    return fits;
}

static bool find_harmless(Offer *offer, Gauge *gauge)
{
    Variation given = as_given(gauge->job);
    Variation least = lightest(gauge);
    for (int devices = given.devices; devices >= least.devices; devices /= 2) {
        offer->variation = given;
        offer->variation.devices = devices;
        if (devices != given.devices && weigh(offer, gauge))
            return true;
        offer->variation.recompute = least.recompute;
        if (least.recompute != given.recompute && weigh(offer, gauge))
            return true;
    }
    return false;
}

/* Lowers the offer's micro-batch to the largest multiple of `unit` that fits. */
static bool find_micro(Offer *offer, Gauge *gauge, int64_t unit)
{
    const BatchSettings *batch = &gauge->job->recipe.batch;
    int64_t least = larger(divide_up(batch->global, MAX_MICRO_BATCHES), mixes(gauge->job) ? 2 : 1);
    Variation *variation = &offer->variation;
    while (variation->micro > unit) {
        int64_t micro = unit * largest_divisor(batch->global / unit, variation->micro / unit - 1);
        if (micro < least)
            return false;
        variation->micro = micro;
        /* The job's own where that divides, and else the nearest below it. */
        variation->norm_group = largest_divisor(micro, batch->norm_group);
        if (weigh(offer, gauge))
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
    /* With more micro-batches, `auto` would take more cores. */
    bool would_grow = recut && placement->is_resizable &&
                      job->recipe.parallel.devices.count == SETTING_WORD &&
                      placement->devices < placement->host_cores;
    if (variation.devices != placement->devices || would_grow)
        text = arena_format(arena, "%s parallel.devices=%d", text, variation.devices);
    return text;
}

static const char *effect_text(Arena *arena, const Gauge *gauge, Variation variation)
{
    const Job *job = gauge->job;
    const BatchSettings *batch = &job->recipe.batch;
    if (variation.micro == batch->micro)
        return "is slower, and changes no bit of the result";
    if (!gauge->training)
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

static void propose(const Gauge *gauge, Offer offer, Error *err)
{
    Arena arena = {0};
    error_append(err, "`%s` fits in %s: it %s",
                 overrides_text(&arena, gauge->job, offer.variation) + 1,
                 bytes_text(offer.bytes).text, effect_text(&arena, gauge, offer.variation));
    arena_free(&arena);
}

/* The largest, and if that one alters BatchNorm, also the largest that does not. */
static bool propose_micro(Offer *offer, Gauge *gauge, Error *err)
{
    if (!find_micro(offer, gauge, 1))
        return false;
    propose(gauge, *offer, err);
    int64_t group = gauge->job->recipe.batch.norm_group;
    if (gauge->training && gauge->job->model.has_batch_statistics &&
        offer->variation.micro % group) {
        offer->variation.micro = round_up(offer->variation.micro, group);
        if (find_micro(offer, gauge, group))
            propose(gauge, *offer, err);
    }
    return true;
}

void memory_advise(Gauge *gauge, Error *err)
{
    Offer offer = {0};
    bool is_harmless = find_harmless(&offer, gauge);
    if (is_harmless)
        propose(gauge, offer, err);
    Variation given = offer.variation = as_given(gauge->job);
    if (propose_micro(&offer, gauge, err) || is_harmless)
        return;
    Variation least = lightest(gauge);
    if (least.recompute != given.recompute || least.devices != given.devices) {
        offer.variation = least;
        if (propose_micro(&offer, gauge, err))
            return;
    }
    error_append(err, "no batch.micro fits, not even %" PRId64 "%s; use a smaller model%s",
                 offer.variation.micro, least.recompute ? " with model.recompute" : "",
                 gauge->job->model.format.text.length ? " or data.sequence_length" : " or input");
}
