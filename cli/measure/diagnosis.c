#include "cli/measure/diagnosis.h"

#include "data/augment/augment.h"
#include "data/sources/source.h"

#include <inttypes.h>

const char *const limit_names[] = {"input",        "communication",   "imbalance",
                                   "small_shards", "shared_hardware", "none"};

/* What a limit must cost to be named. The last two compare separate trials, which differ
 * by chance. */
static const double thresholds[LIMIT_NONE] = {0.1, 0.1, 0.1, CLEAR_MICRO_SAVING, 0.2};

/* The part of `slow` that `quick` saves; 0 if either was not measured. */
static double saving(double slow, double quick)
{
    return slow > 0 && quick > 0 ? fmax(1 - quick / slow, 0) : 0;
}

static double compute_of(const Measured *measured)
{
    return measured->pace.times.seconds[TIME_COMPUTE];
}

static void weigh(double costs[LIMIT_NONE], const Scaling *scaling, const Job *job)
{
    const Pace *own = &scaling->own->pace;
    const Measured *larger_micro_batches = &scaling->larger_micro_batches;
    /* With length buckets, the work of a micro-batch really differs from step to step. */
    bool is_ragged = job->model.length_buckets.count > 1;
    costs[LIMIT_INPUT] = own->most_input / own->seconds;
    costs[LIMIT_COMMUNICATION] = own->times.seconds[TIME_COMMUNICATION] / own->seconds;
    costs[LIMIT_IMBALANCE] = (is_ragged ? own->excess : own->steady_excess) / own->seconds;
    costs[LIMIT_SMALL_MICRO_BATCHES] =
        saving(compute_of(scaling->own), compute_of(larger_micro_batches)) *
        compute_of(scaling->own) / own->seconds;
    costs[LIMIT_SHARED_HARDWARE] =
        saving(compute_of(&scaling->side_by_side), compute_of(&scaling->trials[0]));
}

/* Devices that take turns on one core or GPU also seem to wait and to communicate slowly. Otherwise
 * what a setting can change comes first. */
static Limit choose(const double costs[LIMIT_NONE], const Placement *placement)
{
    bool is_shared = costs[LIMIT_SHARED_HARDWARE] >= thresholds[LIMIT_SHARED_HARDWARE];
    if (is_shared && placement_is_crowded(placement) &&
        costs[LIMIT_INPUT] < costs[LIMIT_SHARED_HARDWARE])
        return LIMIT_SHARED_HARDWARE;
    Limit chosen = LIMIT_NONE;
    for (Limit limit = 0; limit < LIMIT_SHARED_HARDWARE; limit++)
        if (costs[limit] >= thresholds[limit] &&
            (chosen == LIMIT_NONE || costs[limit] > costs[chosen]))
            chosen = limit;
    return chosen == LIMIT_NONE && is_shared ? LIMIT_SHARED_HARDWARE : chosen;
}

static bool clearly_beats_own(const Scaling *scaling, const Measured *trial)
{
    return saving(scaling->own->pace.seconds, trial->pace.seconds) >= thresholds[LIMIT_INPUT];
}

/* The quickest trial on all devices in a mode, if it clearly beats the recipe's own. */
static const Measured *quicker_trial(const Scaling *scaling, bool processes)
{
    const Measured *best = scaling->own;
    for (const Measured *trial = scaling->trials; trial < scaling->trials + scaling->count; trial++)
        if (trial->setup.devices == best->setup.devices && trial->setup.processes == processes &&
            trial->pace.seconds < best->pace.seconds)
            best = trial;
    return clearly_beats_own(scaling, best) ? best : NULL;
}

/* The quickest on other devices or threads, if it clearly beats the recipe's own. */
static const Measured *quicker_division(const Scaling *scaling)
{
    const Measured *best = scaling->own;
    for (const Measured *trial = scaling->trials; trial < scaling->trials + scaling->count; trial++)
        if (trial->setup.devices != scaling->own->setup.devices &&
            trial->pace.seconds < best->pace.seconds)
            best = trial;
    for (int i = 0; i < scaling->thread_trial_count; i++)
        if (scaling->thread_trials[i].pace.seconds < best->pace.seconds)
            best = &scaling->thread_trials[i];
    return clearly_beats_own(scaling, best) ? best : NULL;
}

/* The overrides for a count of devices that keep the result, which batch.per_device would not. */
static const char *set_devices(Arena *arena, const Job *job, int devices)
{
    const BatchSettings *batch = &job->recipe.batch;
    const char *count = arena_format(arena, "parallel.devices=%d", devices);
    return job->batch_grows_with_devices
               ? arena_format(arena, "%s batch.global=%" PRId64 " batch.micro=%" PRId64, count,
                              batch->global, batch->micro)
               : count;
}

/* With the group too, which would otherwise follow the micro-batch, or might not divide it. */
static const char *set_micro(Arena *arena, const Job *job, int64_t micro)
{
    int64_t group = job->recipe.batch.norm_group;
    const char *size = arena_format(arena, "batch.micro=%" PRId64, micro);
    return job->model.has_batch_statistics || micro % group
               ? arena_format(arena, "%s batch.norm_group=%" PRId64, size,
                              largest_divisor(micro, group))
               : size;
}

/* The overrides that turn the recipe's setup into a trial's. */
static const char *set_setup(Arena *arena, const Scaling *scaling, const Job *job, Setup setup)
{
    const Setup own = scaling->own->setup;
    const char *words = "";
    if (setup.devices != own.devices || setup.threads != own.threads) {
        words = arena_format(arena, " %s", set_devices(arena, job, setup.devices));
        if (job->placement.backend->devices_are_threads)
            words = arena_format(arena, "%s parallel.threads=%d", words, setup.threads);
    }
    if (setup.processes != own.processes)
        words = arena_format(arena, "%s parallel.mode=%s", words, setup_mode(setup));
    if (setup.workers != own.workers)
        words = arena_format(arena, "%s data.workers=%" PRId64, words, setup.workers);
    return words + (*words == ' ');
}

/* The setups that beat the recipe's and keep its result, the quickest first; "" if none did. */
static const char *advise_free_gains(Arena *arena, const Scaling *scaling, const Job *job)
{
    bool processes = scaling->own->setup.processes;
    const Measured *gains[] = {quicker_trial(scaling, processes),
                               quicker_trial(scaling, !processes), quicker_division(scaling)};
    const char *text = "";
    for (;;) {
        const Measured **best = NULL;
        for (const Measured **gain = gains; gain < gains + COUNT_OF(gains); gain++)
            if (*gain && (!best || (*gain)->pace.seconds < (*best)->pace.seconds))
                best = gain;
        if (!best)
            return text;
        text = arena_format(arena, "%s%s %s, which ran %.2f times as fast", text,
                            *text ? ", or" : "set", set_setup(arena, scaling, job, (*best)->setup),
                            scaling->own->pace.seconds / (*best)->pace.seconds);
        *best = NULL;
    }
}

static const char *advise_input(Arena *arena, const Scaling *scaling, const Job *job)
{
    bool reads_files = data_source(&job->recipe.data)->decodes_images;
    const char *lighter =
        reads_files && !job->recipe.data.cache.text
            ? "set data.cache, so that each image is decoded once, or store smaller images"
        : job->recipe.data.augment.count
            ? "use a host with more cores, or lighter data.augment, which changes the result"
            : "use faster storage, or a host with more cores";
    if (quicker_trial(scaling, scaling->own->setup.processes))
        return lighter;
    return arena_format(arena, "other values of data.workers did not help, so %s", lighter);
}

/* No timing can tell what a larger batch costs in loss, so none is named. */
static const char *advise_communication(Arena *arena, const Job *job)
{
    const Placement *placement = &job->placement;
    bool is_staged = transport_is_staged(placement->transport, placement->backend);
    return arena_format(
        arena,
        "%sa larger batch.global would need fewer exchanges, but changes the result and often "
        "scores worse; `lockstep tune` with it added tests it against smaller ones",
        is_staged ? "use parallel.transport=nccl, which changes no result; " : "");
}

static const char *advise_imbalance(Arena *arena, const Job *job)
{
    const BatchSettings *batch = &job->recipe.batch;
    int devices = job->placement.devices;
    int64_t micro_batches = batch_micro_batches(batch),
            micro = batch_balanced_micro(batch, devices);
    if (micro_batches % devices == 0 && job->model.length_buckets.count > 1)
        return "the micro-batches hold unequal numbers of tokens; data.split=stream makes them "
               "equal, and a larger batch.global evens them out; both change the result";
    if (micro_batches % devices == 0)
        return "the micro-batches divide evenly, so one device is slower than the rest; look for "
               "other work on it, or leave it out of parallel.devices";
    int64_t enough = divide_up(micro_batches, divide_up(micro_batches, devices));
    const char *fewer = enough < devices
                            ? arena_format(arena, "%s takes as many turns, with the same result; ",
                                           set_devices(arena, job, (int)enough))
                            : "";
    const char *change =
        micro >= TINY_MICRO
            ? set_micro(arena, job, micro)
            : arena_format(arena, "batch.global=%" PRId64 " batch.micro=%" PRId64,
                           round_up(micro_batches, devices) * batch->micro, batch->micro);
    return arena_format(arena,
                        "%" PRId64 " micro-batches do not divide among %d devices; %s%s would "
                        "divide, but changes the result%s",
                        micro_batches, devices, fewer, change,
                        micro >= TINY_MICRO ? "" : ", so test it with `lockstep tune`");
}

const char *diagnosis_larger_micro(Arena *arena, const Job *job, int64_t micro, double speedup)
{
    bool keeps_groups =
        !job->model.has_batch_statistics || micro % job->recipe.batch.norm_group == 0;
    bool mixes = augment_mixer(job->recipe.data.augment) != NULL;
    return arena_format(arena, "%s ran %.2f times as fast, but changes the result%s",
                        set_micro(arena, job, micro), speedup,
                        keeps_groups && !mixes ? " in rounding" : "");
}

static const char *advise_micro_batches(Arena *arena, const Scaling *scaling, const Job *job)
{
    const Measured *tried = &scaling->larger_micro_batches;
    return diagnosis_larger_micro(arena, job, tried->setup.micro,
                                  scaling->own->pace.seconds / tried->pace.seconds);
}

static const char *advise_sharing(Arena *arena, const Job *job)
{
    const Placement *placement = &job->placement;
    if (!placement_is_crowded(placement))
        return "the devices share cores, caches, memory or power with each other or with other "
               "work; free the machine, or lower parallel.devices, which with a batch.global "
               "changes no result";
    if (!placement->backend->devices_are_threads)
        return "parallel.devices names one GPU twice; give each rank its own";
    if (placement->threads > 1)
        return arena_format(
            arena,
            "%d threads have %s between them; allow more (taskset, cgroup, "
            "--cpus-per-task), or set parallel.threads=auto, which changes no result",
            placement->devices * placement->threads, counted(placement->present, "core").text);
    return arena_format(arena,
                        "%d devices have %s between them; allow more (taskset, cgroup, "
                        "--cpus-per-task), or set %s, which changes no result",
                        placement->devices, counted(placement->present, "core").text,
                        set_devices(arena, job, placement->present));
}

static const char *advise_none(Arena *arena, const Scaling *scaling)
{
    const Pace *own = &scaling->own->pace;
    double waiting = own->times.seconds[TIME_WAITING] / own->seconds;
    if (waiting >= thresholds[LIMIT_IMBALANCE])
        return arena_format(arena,
                            "no setting would help much, though devices of unsteady speed wait for "
                            "each other for %.0f%% of a step",
                            100 * waiting);
    return "no setting would help much; more speed takes more devices, or less arithmetic";
}

Diagnosis diagnose(Arena *arena, const Scaling *scaling, const Job *job)
{
    Diagnosis found;
    weigh(found.costs, scaling, job);
    found.limit = choose(found.costs, &job->placement);
    double percent = found.limit == LIMIT_NONE ? 0 : 100 * found.costs[found.limit];
    switch (found.limit) {
    case LIMIT_INPUT:
        found.finding =
            arena_format(arena, "a device waits for its samples for %.0f%% of a step", percent);
        found.advice = advise_input(arena, scaling, job);
        break;
    case LIMIT_COMMUNICATION:
        found.finding = arena_format(
            arena, "summing gradients and sharing weights takes %.0f%% of a step", percent);
        found.advice = advise_communication(arena, job);
        break;
    case LIMIT_IMBALANCE:
        found.finding =
            arena_format(arena, "devices wait for the busiest for %.0f%% of a step", percent);
        found.advice = advise_imbalance(arena, job);
        break;
    case LIMIT_SMALL_MICRO_BATCHES:
        found.finding =
            arena_format(arena, "larger micro-batches would save %.0f%% of a step", percent);
        found.advice = advise_micro_batches(arena, scaling, job);
        break;
    case LIMIT_SHARED_HARDWARE:
        found.finding = arena_format(
            arena, "each device is %.0f%% slower when the others run, even in runs of their own",
            percent);
        found.advice = advise_sharing(arena, job);
        break;
    default:
        found.finding = "the devices spend their time on the model";
        found.advice = advise_none(arena, scaling);
    }
    const char *gains = advise_free_gains(arena, scaling, job);
    if (*gains)
        found.advice =
            arena_format(arena, "%s, with the same result; beyond that, %s", gains, found.advice);
    return found;
}
