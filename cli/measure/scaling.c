#include "cli/measure/scaling.h"

enum {
    ROUNDS = 3,             /* in turns, since a machine's speed drifts */
    MICRO_BATCH_GROWTH = 8, /* at most, in the trial of larger micro-batches */
};

/* NULL if no trial has this setup. */
static const Measured *find(const Scaling *scaling, Setup setup)
{
    for (const Measured *trial = scaling->trials; trial < scaling->trials + scaling->count; trial++)
        if (trial->setup.devices == setup.devices && trial->setup.threads == setup.threads &&
            trial->setup.processes == setup.processes && trial->setup.workers == setup.workers)
            return trial;
    return NULL;
}

static const Measured *add(Scaling *scaling, Setup setup)
{
    const Measured *earlier = find(scaling, setup);
    if (earlier)
        return earlier;
    scaling->trials[scaling->count].setup = setup;
    return &scaling->trials[scaling->count++];
}

static void choose_setups(Scaling *scaling, const Prober *prober)
{
    const Setup own = prober->own;
    Setup setup = own;
    for (int devices = 1; devices < 2 * own.devices; devices *= 2) {
        setup.devices = (int)smaller(devices, own.devices);
        /* One device does the same in either mode. */
        setup.processes = devices == 1 && own.processes;
        add(scaling, setup);
        setup.processes |= devices > 1;
        add(scaling, setup);
    }
    scaling->own = add(scaling, own);

    const int64_t cores = smaller(prober->job.placement.host_cores, MAX_WORKERS);
    const int64_t workers[] = {0, smaller(own.devices, cores),
                               smaller((int64_t)4 * own.devices, cores), cores};
    setup = own;
    for (int i = 0; i < COUNT_OF(workers); i++) {
        setup.workers = workers[i];
        add(scaling, setup);
    }

    setup = own;
    setup.micro = largest_divisor(
        own.global, smaller(MICRO_BATCH_GROWTH * own.micro, own.global / own.devices));
    if (setup.micro >= 2 * own.micro)
        scaling->larger_micro_batches.setup = setup;
}

static void add_thread_trial(Scaling *scaling, Setup setup, int64_t devices, int64_t threads)
{
    setup.devices = (int)devices;
    setup.threads = (int)threads;
    scaling->thread_trials[scaling->thread_trial_count++].setup = setup;
}

/* One device on ever more of the cores, and then as many devices as have work. */
static void choose_thread_setups(Scaling *scaling, const Prober *prober)
{
    const Placement *placement = &prober->job.placement;
    const Setup own = prober->own;
    int64_t cores = smaller(placement->host_cores, MAX_DEVICE_THREADS);
    if (placement->stated_threads)
        cores = smaller(cores, (int64_t)own.devices * own.threads);
    if (!placement->backend->devices_are_threads || cores == 1)
        return;
    for (int threads = 1; threads < 2 * cores; threads *= 2)
        add_thread_trial(scaling, own, 1, smaller(threads, cores));
    int64_t devices = smaller(smaller(cores, MAX_RANKS), own.global / own.micro);
    if (devices > 1)
        add_thread_trial(scaling, own, devices, cores / devices);
}

static bool measure(Measured *measured, Prober *prober, const Setup *setups, int count, Error *err)
{
    Pace pace;
    if (!probe_pace(&pace, prober, setups, count, err))
        return false;
    if (measured->pace.seconds == 0 || pace.seconds < measured->pace.seconds)
        measured->pace = pace;
    return true;
}

static bool measure_side_by_side(Scaling *scaling, Prober *prober, Error *err)
{
    int devices = prober->own.devices;
    Setup *setups = ARENA_NEW(&prober->job.arena, Setup, devices);
    for (int i = 0; i < devices; i++) {
        setups[i] = scaling->trials[0].setup;
        setups[i].first_device = i;
        /* Each would otherwise take the workers of a whole host. */
        setups[i].workers = 0;
    }
    return measure(&scaling->side_by_side, prober, setups, devices, err);
}

/* More devices than the recipe's may need more memory than there is, and are then left out. */
static bool measure_threads(Scaling *scaling, Prober *prober, Error *err)
{
    for (int i = 0; i < scaling->thread_trial_count; i++) {
        Measured *trial = &scaling->thread_trials[i];
        const Measured *same = find(scaling, trial->setup);
        if (same) {
            trial->pace = same->pace;
        } else if (!measure(trial, prober, &trial->setup, 1, err)) {
            if (trial->setup.devices <= prober->own.devices || trials_stop_signal())
                return fail_within(err, "a trial on %d of the threads", trial->setup.threads);
            fprintf(stderr, "warning: a trial of more devices failed: %s\n", err->message);
            scaling->thread_trial_count = i;
        }
    }
    return true;
}

/* These two may need more memory than there is, and the answer can do without them. */
static bool measure_extras(Scaling *scaling, Prober *prober, Error *err)
{
    Measured *micro_batches = &scaling->larger_micro_batches;
    if (prober->own.devices > 1 && !measure_side_by_side(scaling, prober, err) &&
        !trials_stop_signal())
        fprintf(stderr, "warning: independent runs side by side failed: %s\n", err->message);
    if (micro_batches->setup.micro &&
        !measure(micro_batches, prober, &micro_batches->setup, 1, err) && !trials_stop_signal()) {
        fprintf(stderr, "warning: a trial of larger micro-batches failed: %s\n", err->message);
        *micro_batches = (Measured){0};
    }
    return !trials_stop_signal();
}

bool scaling_measure(Scaling *scaling, Prober *prober, Error *err)
{
    choose_setups(scaling, prober);
    choose_thread_setups(scaling, prober);
    int rounds = prober_is_slow(prober) ? 1 : ROUNDS;
    for (int round = 1; round <= rounds; round++) {
        fprintf(stderr, "timing %d setups, round %d of %d\n", scaling->count, round, rounds);
        for (Measured *trial = scaling->trials; trial < scaling->trials + scaling->count; trial++)
            if (!measure(trial, prober, &trial->setup, 1, err))
                return fail_within(err, "a trial on %d of the devices", trial->setup.devices);
        if (!measure_threads(scaling, prober, err) || !measure_extras(scaling, prober, err))
            return false;
    }
    return true;
}
