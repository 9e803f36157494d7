#include "cli/measure/tuning.h"
#include "cli/run/folder.h"

enum { FEWEST_NOISE_STEPS = 60, ROUNDS = 2 };
#define CLEAR_GAIN 1.1

bool noise_test(NoiseTest *test, Prober *prober, double rate, Error *err)
{
    Setup setup = prober->own;
    *test = (NoiseTest){.scale = NAN};
    if (setup.global == 1)
        return true;
    /* The estimate compares a micro-batch with the whole batch. */
    if (setup.micro == setup.global)
        setup.micro = largest_divisor(setup.global, setup.global / 2);
    test->steps =
        larger(FEWEST_NOISE_STEPS, smaller(prober_steps(prober, setup, 20 * prober->seconds),
                                           prober->job.timeline.steps / 2));
    const char *const overrides[] = {arena_format(&prober->job.arena, "lr.base=%.17g", rate),
                                     "lr.schedule=constant", "lr.warmup=10%"};
    const char *folder;
    if (!probe_training(&folder, prober, setup, test->steps, overrides, COUNT_OF(overrides), err))
        return false;
    double scale = folder_read_number(folder, FILE_SUMMARY, "noise_scale");
    if (scale > 0 && folder_is_finished(folder))
        test->scale = scale;
    return true;
}

/* Divisors of the batch near each doubling, from a quarter of the recipe's micro-batch. */
static void choose_micros(MicroSearch *search, Setup setup)
{
    int64_t most = smaller(larger(setup.global / setup.devices, setup.micro), 32 * setup.micro);
    int64_t near = setup.micro;
    for (int halvings = 0; halvings < 2 && near % 2 == 0 && near / 2 >= TINY_MICRO; halvings++)
        near /= 2;
    for (int64_t previous = 0; near < 2 * most; near *= 2) {
        int64_t micro = largest_divisor(setup.global, smaller(near, most));
        if (micro > previous)
            search->trials[search->count++].micro = previous = micro;
    }
}

bool micro_search(MicroSearch *search, Prober *prober, int64_t global, Error *err)
{
    Setup setup = prober->own;
    setup.global = global;
    *search = (MicroSearch){0};
    choose_micros(search, setup);
    for (int round = 0; round < (prober_is_slow(prober) ? 1 : ROUNDS); round++)
        for (int i = 0; i < search->count; i++) {
            struct MicroTrial *trial = &search->trials[i];
            Pace pace;
            setup.micro = trial->micro;
            if (probe_pace(&pace, prober, &setup, 1, err)) {
                trial->samples_per_second =
                    fmax(trial->samples_per_second, (double)global / pace.seconds);
            } else if (trials_stop_signal() || setup.micro <= prober->own.micro) {
                return false;
            } else {
                /* Running out of memory is how this search usually ends. */
                fprintf(stderr, "larger micro-batches failed: %s\n", err->message);
                search->count = i;
            }
        }
    double best_score = 0;
    for (const struct MicroTrial *trial = search->trials; trial < search->trials + search->count;
         trial++) {
        double score =
            trial->samples_per_second * (trial->micro == prober->own.micro ? CLEAR_GAIN : 1);
        if (score > best_score) {
            best_score = score;
            search->best = trial->micro;
        }
    }
    return true;
}
