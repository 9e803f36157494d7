#include "cli/scale/diagnosis.h"

#include "cli/output.h"
#include "data/reader.h"
#include "parallel/blocks.h"

#include <inttypes.h>

const char *const limit_names[] = {"input",        "communication",   "imbalance",
                                   "small_shards", "shared_hardware", "none"};

/* What a limit must cost to be named. The last two compare separate trials, which differ by chance.
 */
static const double thresholds[LIMIT_NONE] = {0.1, 0.1, 0.1, 0.2, 0.2};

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
    const Measured *larger_shards = &scaling->larger_shards;
    /* Shards of text differ in work from step to step. Other data's differ only by chance. */
    bool is_ragged = job->model.ladder.count > 1;
    costs[LIMIT_INPUT] = own->most_input / own->seconds;
    costs[LIMIT_COMMUNICATION] = own->times.seconds[TIME_COMMUNICATION] / own->seconds;
    costs[LIMIT_IMBALANCE] = (is_ragged ? own->excess : own->steady_excess) / own->seconds;
    costs[LIMIT_SMALL_SHARDS] = saving(compute_of(scaling->own), compute_of(larger_shards)) *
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

/* The quickest trial on all devices, if it clearly beats the recipe's own. */
static const Measured *quicker_trial(const Scaling *scaling)
{
    const Measured *best = scaling->own;
    for (const Measured *trial = scaling->trials; trial < scaling->trials + scaling->count; trial++)
        if (trial->setup.devices == best->setup.devices && trial->pace.seconds < best->pace.seconds)
            best = trial;
    return saving(scaling->own->pace.seconds, best->pace.seconds) >= thresholds[LIMIT_INPUT] ? best
                                                                                             : NULL;
}

static const char *advise_input(Arena *arena, const Scaling *scaling, const Job *job)
{
    const Measured *quicker = quicker_trial(scaling);
    bool reads_files = strcmp(reader_names[job->recipe.data.format], "image_folder") == 0;
    const char *lighter =
        reads_files && !job->recipe.data.cache.text
            ? "set data.cache, so that each image is decoded once, or store smaller images"
            : "use lighter data.augment, or a host with more cores";
    if (quicker && quicker->setup.workers != scaling->own->setup.workers)
        return arena_format(
            arena,
            "set data.workers=%" PRId64 ", which ran %.2f times as fast and changes no result; "
            "beyond that, %s",
            quicker->setup.workers, scaling->own->pace.seconds / quicker->pace.seconds, lighter);
    return arena_format(arena, "other values of data.workers did not help, so %s", lighter);
}

static const char *advise_communication(Arena *arena, const Scaling *scaling, const Job *job)
{
    const Placement *placement = &job->placement;
    bool is_staged = placement->transport->on_host && !placement->backend->is_host;
    const char *fewer = scaling_speedup(scaling, scaling->own) < 1
                            ? "; parallel.devices=1 is quicker as it is, with the same result"
                            : "";
    return arena_format(
        arena,
        "%sraise batch.global, say to %" PRId64 ", so that each exchange serves more "
        "samples; that changes the result, and `lockstep tune` says how far it may go%s",
        is_staged ? "use parallel.transport=nccl, or " : "", 4 * job->recipe.batch.global, fewer);
}

static const char *advise_imbalance(Arena *arena, const Job *job)
{
    const BatchSettings *batch = &job->recipe.batch;
    int devices = job->placement.devices;
    int64_t shards = batch_shards(batch), micro = batch_balanced_micro(batch, devices);
    if (shards % devices == 0 && job->model.ladder.count > 1)
        return "the shards hold unequal numbers of tokens; data.split=stream makes them equal, and "
               "a "
               "larger batch.global evens them out; both change the result";
    if (shards % devices == 0)
        return "the shards divide evenly, so one device is slower than the rest; look for other "
               "work "
               "on it, or leave it out of parallel.devices";
    const char *cause =
        arena_format(arena, "%" PRId64 " shards do not divide among %d devices", shards, devices);
    return micro ? arena_format(arena, "%s; set batch.micro=%" PRId64 ", which changes the result",
                                cause, micro)
                 : arena_format(arena, "%s; set batch.global=%" PRId64 ", which changes the result",
                                cause, round_up(shards, devices) * batch->micro);
}

static const char *advise_shards(Arena *arena, const Scaling *scaling, const Job *job)
{
    const Measured *tried = &scaling->larger_shards;
    int64_t group = largest_divisor(tried->setup.micro, job->recipe.batch.norm_group);
    const char *norm = job->model.measures > METRIC_COUNT
                           ? arena_format(arena, " batch.norm_group=%" PRId64, group)
                           : "";
    return arena_format(arena,
                        "set batch.micro=%" PRId64
                        "%s, which ran %.2f times as fast; it changes the result's rounding",
                        tried->setup.micro, norm, scaling->own->pace.seconds / tried->pace.seconds);
}

static const char *advise_sharing(Arena *arena, const Job *job)
{
    const Placement *placement = &job->placement;
    if (!placement_is_crowded(placement))
        return "they share cores, caches, memory or power with each other or with other work; free "
               "the machine, or lower parallel.devices, which changes no result";
    if (!placement->backend->is_host)
        return "parallel.devices names one GPU twice; give each rank its own";
    return arena_format(arena,
                        "%d devices have %s between them; allow more (taskset, cgroup, "
                        "--cpus-per-task), or set parallel.devices=%d, which changes no result",
                        placement->devices, counted(placement->present, "core").text,
                        placement->present);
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
        found.finding =
            arena_format(arena, "exchanging %s of gradients and weights takes %.0f%% of a step",
                         bytes_text(blocks_exchanged_bytes(job)).text, percent);
        found.advice = advise_communication(arena, scaling, job);
        break;
    case LIMIT_IMBALANCE:
        found.finding =
            arena_format(arena, "devices wait for the busiest for %.0f%% of a step", percent);
        found.advice = advise_imbalance(arena, job);
        break;
    case LIMIT_SMALL_SHARDS:
        found.finding = arena_format(arena, "larger shards would save %.0f%% of a step", percent);
        found.advice = advise_shards(arena, scaling, job);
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
    return found;
}
