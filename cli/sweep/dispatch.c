#include "cli/sweep/dispatch.h"

#include "cli/run/checkpoints.h"
#include "cli/show/output.h"
#include "cli/sweep/ranking.h"
#include "train/signals.h"

#include <inttypes.h>

enum { FREE = -1 };

/* Where one trial at a time runs. */
typedef struct Lane {
    int trial;
    int lock;
} Lane;

typedef struct Dispatcher {
    const SweepPlan *sweep_plan;
    const Manifest *manifest;
    int round;
    int *queue; /* the trials to run */
    int queued;
    int taken;
    int ended;
    int busy_devices; /* while the queue lasts */
    Lane *lanes;
    Trial *children; /* by lane */
    Worker *workers; /* likewise; they outlast a round */
    int running;
    int *owners; /* by device of the pool: a lane, or FREE */
} Dispatcher;

/* The pool's devices that a trial takes, and how it uses them. */
typedef struct Allotment {
    int taken;
    int devices;
    int threads; /* of each */
    int64_t workers;
} Allotment;

/* The next trial's share of the pool's free devices. */
static int count_offered(const Dispatcher *dispatcher)
{
    const Pool *pool = &dispatcher->sweep_plan->pool;
    int free_devices = 0;
    for (int i = 0; i < pool->placement.devices; i++)
        free_devices += dispatcher->owners[i] == FREE;
    int64_t takers =
        smaller(dispatcher->queued - dispatcher->taken + 1, pool->lanes - dispatcher->running);
    return (int)divide_up(free_devices, takers);
}

static int least_devices(const Pool *pool, const Demand *demand, int offered)
{
    return (int)smaller(pool->least_width, smaller(offered, demand->workload.micro_batches));
}

/* One device spends nothing on all-reduce, so a trial gets more only if they would be idle, and
 * only as many as shorten its step. data.workers counts a host's, so the trials divide them as the
 * devices of one run would. */
static Allotment allot_devices(const Dispatcher *dispatcher, const Demand *demand, int offered)
{
    const Pool *pool = &dispatcher->sweep_plan->pool;
    int64_t micro_batches = demand->workload.micro_batches;
    int64_t useful = divide_up(micro_batches, divide_up(micro_batches, offered));
    int devices = (int)larger(useful, least_devices(pool, demand, offered));
    int64_t busy = dispatcher->busy_devices;
    int64_t spare_cores = larger(pool->placement.host_cores - busy, 0);
    int64_t workers =
        smaller(spare_cores * devices / busy, (int64_t)demand->workers_per_device * devices);
    if (demand->workers != SETTING_AUTO)
        workers = divide_up(demand->workers * devices, busy);
    return (Allotment){devices, devices, pool->placement.threads, workers};
}

/* The trial takes all the cores on offer, and divides them as a run on so many would. */
static Allotment allot_cores(const Pool *pool, const Demand *demand, int offered)
{
    int pooled = pool->placement.devices;
    int most_devices = (int)smaller(offered, pool->room * offered / pooled);
    CoreBudget budget = {offered * pool->placement.threads, .most_devices = most_devices};
    int fastest = cores_fastest_devices(budget, demand->workload);
    int devices = (int)larger(fastest, least_devices(pool, demand, offered));
    int64_t workers =
        smaller(budget.cores - devices, (int64_t)demand->workers_per_device * devices);
    if (demand->workers != SETTING_AUTO)
        workers = divide_up(demand->workers * offered, pooled);
    return (Allotment){offered, devices, cores_threads(budget, devices), workers};
}

/* Gives the lane free devices, and returns the words for them. */
static const char *assign_devices(Dispatcher *dispatcher, int lane)
{
    const Pool *pool = &dispatcher->sweep_plan->pool;
    const Demand *demand = &dispatcher->sweep_plan->demands[dispatcher->lanes[lane].trial];
    Trial *child = &dispatcher->children[lane];
    int offered = count_offered(dispatcher);
    Allotment allotment = pool_merges_devices(pool) ? allot_cores(pool, demand, offered)
                                                    : allot_devices(dispatcher, demand, offered);
    const int64_t *pooled = pool->placement.ordinals;
    Item *ordinals = item_new(&child->arena, ITEM_LIST);
    for (int i = 0, taken = 0; taken < allotment.taken; i++) {
        if (dispatcher->owners[i] != FREE)
            continue;
        dispatcher->owners[i] = lane;
        const char *ordinal = arena_format(&child->arena, "%" PRId64, pooled ? pooled[i] : i);
        if (taken++ < allotment.devices)
            item_append(&child->arena, ordinals, item_scalar(&child->arena, ordinal));
    }
    const char *list = item_line(&child->arena, ordinals);
    trial_add(child, "parallel.devices=%s", list);
    trial_add(child, "parallel.threads=%d", allotment.threads);
    trial_add(child, "data.workers=%" PRId64, allotment.workers);
    if (allotment.threads == 1)
        return list;
    return arena_format(&child->arena, "%s, of %d threads each", list, allotment.threads);
}

static void release(Dispatcher *dispatcher, int lane)
{
    for (int i = 0; i < dispatcher->sweep_plan->pool.placement.devices; i++)
        if (dispatcher->owners[i] == lane)
            dispatcher->owners[i] = FREE;
    trial_free(&dispatcher->children[lane]);
    manifest_unlock(&dispatcher->lanes[lane].lock);
}

static bool launch(Dispatcher *dispatcher, int lane, Error *err)
{
    const Manifest *manifest = dispatcher->manifest;
    int trial = dispatcher->lanes[lane].trial;
    Trial *child = &dispatcher->children[lane];
    Arena *arena = &child->arena;
    const char *recipe = dispatcher->sweep_plan->demands[trial].recipe;
    const char *path = manifest_state_file(arena, manifest, manifest->trials[trial].name, ".yaml");
    trial_add(child, "run");
    trial_add(child, "--resume");
    trial_add(child, "--out=%s", manifest_run_folder(arena, manifest, trial));
    if (dispatcher->round < manifest->rungs)
        trial_add(child, "--steps=%" PRId64,
                  manifest_round_steps(manifest, trial, dispatcher->round));
    trial_add(child, "--");
    trial_add(child, "%s", path);
    if (!dispatcher->sweep_plan->demands[trial].keeps_checkpoints)
        trial_add(child, "train.keep_checkpoints=0");
    child->worker = &dispatcher->workers[lane];
    const char *devices =
        dispatcher->sweep_plan->pool.is_exclusive ? NULL : assign_devices(dispatcher, lane);
    if (!dispatcher->sweep_plan->listener)
        fprintf(stderr, "starting %s%s%s\n", manifest_label(arena, manifest, trial),
                devices ? " on devices " : "", devices ? devices : "");
    return file_replace(path, (Bytes){recipe, strlen(recipe)}, err) &&
           outcome_note_failure(manifest, trial, NULL, err) &&
           trial_start(child, manifest_log(arena, manifest, trial), err);
}

/* Passes over a trial that another process has, or has run since the queue was made. */
static bool start_next(Dispatcher *dispatcher, Error *err)
{
    const Manifest *manifest = dispatcher->manifest;
    int lane = 0;
    while (dispatcher->children[lane].process)
        lane++;
    int trial = dispatcher->queue[dispatcher->taken++];
    int lock;
    if (!manifest_lock(&lock, manifest, manifest->trials[trial].name, false, err))
        return false;
    if (lock < 0) {
        fprintf(stderr, "[%d/%d] %s is being run by another process\n", ++dispatcher->ended,
                dispatcher->queued, manifest->trials[trial].name);
        return true;
    }
    dispatcher->lanes[lane] = (Lane){trial, lock};
    TrialOutcome outcome;
    bool read = outcome_read(&outcome, &dispatcher->children[lane].arena, manifest, trial, err);
    bool is_settled = read && outcome_is_settled(&outcome, dispatcher->round);
    bool launched = read && !is_settled && launch(dispatcher, lane, err);
    dispatcher->running += launched;
    dispatcher->ended += is_settled;
    if (!launched)
        release(dispatcher, lane);
    return launched || is_settled;
}

static bool announce(Dispatcher *dispatcher, Arena *arena, int trial, Error *err)
{
    const Manifest *manifest = dispatcher->manifest;
    TrialOutcome outcome;
    if (!outcome_read(&outcome, arena, manifest, trial, err))
        return false;
    if (dispatcher->sweep_plan->listener) {
        dispatcher->sweep_plan->listener(dispatcher->sweep_plan->listener_context, trial, &outcome);
        return true;
    }
    fprintf(stderr, "[%d/%d] %s %s", ++dispatcher->ended, dispatcher->queued,
            manifest->trials[trial].name, trial_status_names[outcome.status]);
    if (isfinite(outcome.score))
        fprintf(stderr, ": %s %.4g", manifest->metric, outcome.score);
    if (*outcome.error)
        fprintf(stderr, ": %s", outcome.error);
    if (outcome.status == TRIAL_FAILED)
        fprintf(stderr, "; see %s", manifest_log_name(arena, manifest, trial).text);
    fputc('\n', stderr);
    return true;
}

/* The trial's own recipe names the devices that happened to be free, which `eval`, `verify` and
 * `resume` would then ask of every machine. */
static bool restore_recipe(const Dispatcher *dispatcher, Arena *arena, int trial, Error *err)
{
    const char *folder = manifest_run_folder(arena, dispatcher->manifest, trial);
    const char *recipe = dispatcher->sweep_plan->demands[trial].recipe;
    return !folder_has(folder, FILE_RECIPE) || file_replace(folder_file(arena, folder, FILE_RECIPE),
                                                            (Bytes){recipe, strlen(recipe)}, err);
}

/* A trial notices a change of the files that it has opened, but not one before its start. */
static bool check_inputs(const Dispatcher *dispatcher, Arena *arena, int trial, Error *err)
{
    const char *folder = manifest_run_folder(arena, dispatcher->manifest, trial);
    json_auto_t *summary = folder_read_json(folder, FILE_SUMMARY);
    uint64_t expected = dispatcher->sweep_plan->demands[trial].data_fingerprint;
    const json_t *found = json_object_get(summary, "data_fingerprint");
    bool read_other_data = found && !json_is_fingerprint(found, expected);
    bool is_unchanged = sweep_inputs_check(&dispatcher->sweep_plan->inputs, err);
    if (is_unchanged && read_other_data)
        error_set(
            err, ERROR_INPUT,
            "the sweep has stopped: files have been added to its data; take them out and resume");
    if (read_other_data)
        error_append(err, "first remove %s, which has read the changed data", folder);
    return is_unchanged && !read_other_data;
}

static bool await_one(Dispatcher *dispatcher, Error *err)
{
    int lane = trial_wait(dispatcher->children, dispatcher->sweep_plan->pool.lanes);
    Trial *child = &dispatcher->children[lane];
    int trial = dispatcher->lanes[lane].trial;
    bool was_stopped = signal_requests_stop(child->ending.status - STATUS_SIGNALLED);
    Error failure;
    bool noted = was_stopped || trial_succeeded(child, &failure) ||
                 outcome_note_failure(dispatcher->manifest, trial, &failure, err);
    noted = noted && restore_recipe(dispatcher, &child->arena, trial, err);
    noted = noted && announce(dispatcher, &child->arena, trial, err);
    noted = noted && check_inputs(dispatcher, &child->arena, trial, err);
    release(dispatcher, lane);
    dispatcher->running--;
    return noted;
}

/* After an error, the trials that run are let finish. */
static bool run_queue(Dispatcher *dispatcher, Error *err)
{
    bool is_sound = true;
    for (Error later;;) {
        while (is_sound && !trials_stop_signal() && dispatcher->taken < dispatcher->queued &&
               dispatcher->running < dispatcher->sweep_plan->pool.lanes)
            is_sound = start_next(dispatcher, err);
        if (!dispatcher->running)
            return is_sound;
        is_sound = await_one(dispatcher, is_sound ? err : &later) && is_sound;
    }
}

static void fill_queue(Dispatcher *dispatcher, Arena *arena, const Ranking *ranking, Part part)
{
    const Manifest *manifest = dispatcher->manifest;
    bool *contends = ARENA_NEW(arena, bool, ranking->count);
    for (int i = 0; i < ranking->count; i++)
        contends[ranking->settings[i].first_trial / manifest->repeats] =
            ranking->settings[i].last_round == ranking->round;
    int place = 0;
    int64_t micro_batches = 0;
    for (int trial = 0; trial < manifest->count; trial++) {
        if (!contends[trial / manifest->repeats] || place++ % part.count != part.index ||
            outcome_is_settled(&ranking->outcomes[trial], ranking->round))
            continue;
        ARENA_APPEND(arena, dispatcher->queue, dispatcher->queued, trial);
        micro_batches += dispatcher->sweep_plan->demands[trial].workload.micro_batches;
    }
    dispatcher->busy_devices =
        (int)smaller(dispatcher->sweep_plan->pool.placement.devices, micro_batches);
    if (manifest->rungs && dispatcher->queued)
        fprintf(stderr, "round %d of %d: %s, to %.3g%% of their steps\n", ranking->round + 1,
                manifest->rungs + 1, counted(place, "trial").text,
                100 * pow(manifest->factor, ranking->round - manifest->rungs));
}

static bool run_round(int *round, const SweepPlan *sweep_plan, Worker *workers, Part part,
                      Error *err)
{
    const Pool *pool = &sweep_plan->pool;
    ScratchArena arena = {0};
    Ranking ranking;
    if (!ranking_read(&ranking, &arena, &sweep_plan->manifest, err))
        return false;
    Dispatcher dispatcher = {
        .sweep_plan = sweep_plan,
        .manifest = &sweep_plan->manifest,
        .round = *round = ranking.round,
        .lanes = ARENA_NEW(&arena, Lane, pool->lanes),
        .children = ARENA_NEW(&arena, Trial, pool->lanes),
        .workers = workers,
        .owners = ARENA_NEW(&arena, int, pool->placement.devices),
    };
    for (int i = 0; i < pool->placement.devices; i++)
        dispatcher.owners[i] = FREE;
    fill_queue(&dispatcher, &arena, &ranking, part);
    return run_queue(&dispatcher, err);
}

static bool prune_dropped(const SweepPlan *sweep_plan, Arena *arena, Error *err)
{
    const Manifest *manifest = &sweep_plan->manifest;
    Ranking ranking;
    if (!ranking_read(&ranking, arena, manifest, err))
        return false;
    for (int trial = 0; trial < manifest->count; trial++)
        if (ranking.outcomes[trial].status == TRIAL_DROPPED &&
            !sweep_plan->demands[trial].keeps_checkpoints)
            checkpoints_prune(manifest_run_folder(arena, manifest, trial), 0);
    return true;
}

/* Each process looks after its own last trial has ended, so the last of all sees the round over.
 * One in which nothing was scored stays open, for its failed trials to be tried again. */
static bool close_round(bool *closed, const SweepPlan *sweep_plan, int round, Error *err)
{
    const Manifest *manifest = &sweep_plan->manifest;
    ScopedLock lock = -1;
    if (!manifest_lock(&lock, manifest, "rungs", true, err))
        return false;
    ScratchArena arena = {0};
    Ranking ranking;
    bool read = ranking_read(&ranking, &arena, manifest, err);
    bool has_scores = false;
    for (int i = 0; read && i < ranking.count; i++)
        has_scores = has_scores || ranking.settings[i].round == round;
    bool is_due = has_scores && ranking.round == round && ranking_round_is_over(&ranking);
    *closed = is_due || ranking.round > round;
    return read &&
           (!is_due || (ranking_cut(&ranking, err) && prune_dropped(sweep_plan, &arena, err)));
}

bool dispatch_on_workers(const SweepPlan *sweep_plan, Worker *workers, Part part, Error *err)
{
    for (bool closed = true; closed; part = (Part){0, 1}) {
        int round;
        if (!run_round(&round, sweep_plan, workers, part, err))
            return false;
        if (round == sweep_plan->manifest.rungs || trials_stop_signal())
            return true;
        if (!close_round(&closed, sweep_plan, round, err))
            return false;
    }
    return true;
}

bool dispatch_sweep(const SweepPlan *sweep_plan, Part part, Error *err)
{
    ScratchArena arena = {0};
    Worker *workers = ARENA_NEW(&arena, Worker, sweep_plan->pool.lanes);
    bool done = dispatch_on_workers(sweep_plan, workers, part, err);
    workers_dismiss(workers, sweep_plan->pool.lanes);
    return done;
}
