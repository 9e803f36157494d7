#include "cli/measure/scaling.h"

enum {
    ROUNDS = 3,             /* in turns, since a machine's speed drifts */
    MICRO_BATCH_GROWTH = 8, /* at most, in the trial of larger micro-batches */
};

static const Measured *add(Scaling *scaling, Setup setup)
{
    for (const Measured *trial = scaling->trials; trial < scaling->trials + scaling->count; trial++)
        if (trial->setup.devices == setup.devices && trial->setup.processes == setup.processes &&
            trial->setup.workers == setup.workers)
            return trial;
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
    int rounds = prober_is_slow(prober) ? 1 : ROUNDS;
    for (int round = 1; round <= rounds; round++) {
        fprintf(stderr, "timing %d setups, round %d of %d\n", scaling->count, round, rounds);
        for (Measured *trial = scaling->trials; trial < scaling->trials + scaling->count; trial++)
            if (!measure(trial, prober, &trial->setup, 1, err))
                return fail_within(err, "a trial on %d of the devices", trial->setup.devices);
        if (!measure_extras(scaling, prober, err))
            return false;
    }
    return true;
}
