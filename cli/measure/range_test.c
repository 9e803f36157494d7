#include "base/portable_math.h"
#include "cli/measure/tuning.h"
#include "cli/run/metrics.h"

#include <inttypes.h>

enum {
    DECADES = 6,
    STAGES = RANGE_TEST_STAGES,
    MOST_STAGE_STEPS = 5,
    SMOOTHING = 2, /* stages on either side */
};
#define CLEAR_CHANGE 0.03

typedef struct Stages {
    int64_t steps; /* in each */
    double sums[STAGES];
    int counts[STAGES];
} Stages;

static void take_loss(void *context, json_t *line)
{
    Stages *stages = context;
    double loss = json_number_at(line, "loss");
    int64_t stage = ((int64_t)json_number_at(line, "step") - 1) / stages->steps;
    if (!isnan(loss)) {
        stages->sums[stage] += loss;
        stages->counts[stage]++;
    }
}

/* Infinite once the run has diverged. */
static double smoothed_loss(const Stages *stages, int stage)
{
    double sum = 0;
    int count = 0;
    for (int64_t i = larger(stage - SMOOTHING, 0); i <= smaller(stage + SMOOTHING, STAGES - 1);
         i++) {
        sum += stages->sums[i];
        count += stages->counts[i];
    }
    return stages->counts[stage] ? sum / count : INFINITY;
}

static bool run(Stages *stages, Prober *prober, Setup setup, double first_rate, double factor,
                Error *err)
{
    Arena *arena = &prober->job.arena;
    const char *milestones = "";
    for (int stage = 1; stage < STAGES; stage++)
        milestones = arena_format(arena, "%s%s%" PRId64 " steps", milestones, stage > 1 ? "," : "",
                                  stage * stages->steps);
    const char *const overrides[] = {
        arena_format(arena, "lr.base=%g", first_rate),
        arena_format(arena, "lr.factor=%.17g", factor),
        arena_format(arena, "lr.milestones=[%s]", milestones),
        "lr.schedule=step",
        "lr.warmup=0 steps",
        "train.log_every=1 step",
    };
    const char *folder;
    return probe_training(&folder, prober, setup, STAGES * stages->steps, overrides,
                          COUNT_OF(overrides), err) &&
           metrics_visit(folder, take_loss, stages, err);
}

bool range_test(RangeTest *test, Prober *prober, Setup setup, int64_t steps, Error *err)
{
    Stages stages = {.steps = larger(1, smaller(steps / STAGES, MOST_STAGE_STEPS))};
    double first_rate = optimizer_kind(&prober->job.recipe.optimizer)->range_test_start;
    double factor = portable_pow(10, (double)DECADES / STAGES);
    if (!run(&stages, prober, setup, first_rate, factor, err))
        return false;
    int least = 0;
    for (int stage = 1; stage < STAGES; stage++)
        if (smoothed_loss(&stages, stage) < smoothed_loss(&stages, least))
            least = stage;
    *test = (RangeTest){STAGES * stages.steps,
                        first_rate,
                        first_rate * portable_pow(factor, STAGES - 1),
                        smoothed_loss(&stages, 0),
                        smoothed_loss(&stages, least),
                        .rate_of_least = first_rate * portable_pow(factor, least)};
    test->is_conclusive = test->least_loss < (1 - CLEAR_CHANGE) * test->first_loss;
    for (int stage = STAGES - 1; stage > least; stage--)
        if (smoothed_loss(&stages, stage) > (1 + CLEAR_CHANGE) * test->first_loss)
            test->rate_of_rise = first_rate * portable_pow(factor, stage);
    return true;
}
