#include "cli/measure/tuning.h"
#include "cli/run/folder.h"

#define TELLING_SECONDS 0.2

bool noise_test(double *scale, Prober *prober, Setup setup, int64_t steps, double rate, Error *err)
{
    *scale = NAN;
    if (setup.global == 1)
        return true;
    /* The estimate compares a micro-batch with the whole batch. */
    if (setup.micro == setup.global)
        setup.micro = largest_divisor(setup.global, setup.global / 2);
    const char *const overrides[] = {arena_format(&prober->job.arena, "lr.base=%.17g", rate),
                                     "lr.schedule=constant", "lr.warmup=10%"};
    const char *folder;
    if (!probe_training(&folder, prober, setup, steps, overrides, COUNT_OF(overrides), err))
        return false;
    double estimate = folder_read_number(folder, FILE_SUMMARY, "noise_scale");
    if (estimate > 0 && folder_is_finished(folder))
        *scale = estimate;
    return true;
}

/* Divisors of the batch near each doubling, as long as every device has a micro-batch. */
static void choose_micros(Speeds *speeds, Setup setup)
{
    int64_t most = larger(setup.global / setup.devices, setup.micro);
    for (int64_t i = 0, previous = 0; i < MAX_MICRO_TRIALS; i++) {
        int64_t micro = largest_divisor(setup.global, smaller(setup.micro << i, most));
        if (micro > previous)
            speeds->trials[speeds->count++].micro = previous = micro;
    }
}

static bool time_setup(double *samples_per_second, Prober *prober, Setup setup, double samples,
                       Error *err)
{
    int64_t steps = smaller(prober_steps(prober, setup, prober->seconds),
                            (int64_t)(samples / (double)setup.global));
    Pace pace;
    if (!probe_steps(&pace, prober, &setup, 1, steps, err))
        return false;
    *samples_per_second = (double)setup.global / pace.seconds;
    return true;
}

bool speeds_measure(Speeds *speeds, Prober *prober, Setup advised, double samples, Error *err)
{
    *speeds = (Speeds){0};
    choose_micros(speeds, advised);
    bool is_own = advised.global == prober->own.global;
    double each = samples / (speeds->count + !is_own);
    double each_seconds = each / (double)prober->own.global * prober->step_seconds;
    double seconds = fmax(fmin(each_seconds, prober->seconds), prober->step_seconds);
    speeds->are_telling = seconds >= TELLING_SECONDS;
    for (int i = 0; i < speeds->count; i++) {
        advised.micro = speeds->trials[i].micro;
        if (time_setup(&speeds->trials[i].samples_per_second, prober, advised, each, err))
            continue;
        if (trials_stop_signal() || i == 0)
            return false;
        /* Running out of memory is how this search may end. */
        fprintf(stderr, "larger micro-batches failed: %s\n", err->message);
        speeds->count = i;
    }
    speeds->own = speeds->trials[0].samples_per_second;
    return is_own || time_setup(&speeds->own, prober, prober->own, each, err);
}
