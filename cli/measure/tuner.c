#include "cli/measure/tuner.h"

#include "cli/show/output.h"
#include "cli/sweep/comparable.h"

#include <inttypes.h>

enum {
    MOST_SHRINKING = 64,
    MOST_GROWTH = 16,
    FIRST_HEATS = 2,
    HEAT_FACTOR = 3,
    FEWEST_RACE_STEPS = 8, /* which leaves a heat one */
    FEWEST_NOISE_STEPS = 20,
    MOST_NOISE_STEPS = 2000,
    OPENING_FINALS = 3,
    MOST_WAVE = 2, /* of later finals at once; the next ones follow from their results */
};

/* As parts of a final's length. With up to four more heats, they add up to less than one final. */
#define RANGE_PART 0.1
#define HEAT_PART 0.125
#define NOISE_PART 0.08
#define TIMING_PART 0.05

#define FINDING(tuner, ...) (fprintf((tuner)->findings, __VA_ARGS__), fflush((tuner)->findings))

/* The plan of the search, which no timing has a part in. */
typedef struct Course {
    double length;  /* of a final, as a part of the recipe's run */
    double samples; /* of a final */
    double left;    /* of the budget, in finals */
    Setup setup;    /* of all before the finals */
} Course;

static BatchRange allowed_batches(const Tuner *tuner)
{
    const Job *job = &tuner->prober.job;
    const BatchSettings *batch = &job->recipe.batch;
    const DatasetInfo *data = dataset_info(job->dataset);
    BatchRange range = {
        .least = batch->global,
        .most = batch->global,
        .micro = batch->micro,
        .run_samples = race_run_samples(job),
        .noise_scale = NAN,
        .is_adaptive = optimizer_kind(&job->recipe.optimizer)->is_adaptive,
    };
    if (tuner->keeps_batch)
        return range;
    int64_t least_micro = job->model.has_batch_statistics || data->format.mixes ? TINY_MICRO : 1;
    int64_t least = least_micro * tuner->prober.stated_devices;
    range.least = smaller(larger(least, batch->global / MOST_SHRINKING), batch->global);
    range.most = smaller(smaller(MOST_GROWTH * batch->global, MAX_MICRO_BATCHES * batch->micro),
                         data->samples[SPLIT_TRAIN]);
    return range;
}

static Course plan_course(const Tuner *tuner)
{
    const Prober *prober = &tuner->prober;
    int64_t global = batch_range_start(&tuner->batches, prober->own.global);
    double length = fmin(tuner->budget / USUAL_BUDGET, 1);
    return (Course){length, length * tuner->batches.run_samples,
                    fmax(tuner->budget, USUAL_BUDGET) - TIMING_PART, prober_setup(prober, global)};
}

static int64_t steps_of(const Course *course, double part)
{
    return (int64_t)(part * course->samples / (double)course->setup.global);
}

static void spend_steps(Course *course, int64_t steps)
{
    course->left -= (double)(steps * course->setup.global) / course->samples;
}

static bool race(Tuner *tuner, Course *course, Candidate *entrants, int count, double part,
                 Error *err)
{
    Race wave = {entrants, count, part * course->length, .findings = tuner->findings};
    course->left -= part * count;
    bool raced = race_run(&wave, &tuner->prober, err);
    tuner->metric = wave.metric;
    return raced;
}

/* Gives about the highest rate that trains well. */
static bool test_range(double *rate, Tuner *tuner, Course *course, Error *err)
{
    const RangeTest *range = &tuner->range;
    double own = tuner->prober.job.schedule.peak;
    /* The middle of what the test would cover. */
    double usual = 1000 * optimizer_kind(&tuner->prober.job.recipe.optimizer)->range_test_start;
    *rate = own > 0 ? own : usual;
    if (steps_of(course, 1) < RANGE_TEST_STAGES) {
        FINDING(tuner, "range    the budget has too few steps for a range test\n");
        return true;
    }
    if (!range_test(&tuner->range, &tuner->prober, course->setup, steps_of(course, RANGE_PART),
                    err))
        return false;
    spend_steps(course, range->steps);
    FINDING(tuner, "range    at rates from %.0e to %.0e in %" PRId64 " steps of %s, ",
            range->first_rate, range->last_rate, range->steps,
            counted(course->setup.global, "sample").text);
    if (range->is_conclusive) {
        FINDING(tuner, "the loss fell from %.3g to its least, %.3g, at %.2g\n", range->first_loss,
                range->least_loss, range->rate_of_least);
        *rate = range->rate_of_least;
    } else if (range->rate_of_rise > 0) {
        FINDING(tuner, "the loss never clearly fell, and rose at %.2g\n", range->rate_of_rise);
        *rate = range->rate_of_rise / 10;
    } else {
        FINDING(tuner, "the loss never clearly fell\n");
    }
    return true;
}

/* `rate` and the next lower, then more on one side while the best is the last there. */
static bool run_heats(Tuner *tuner, Course *course, double rate, Error *err)
{
    enum { MOST_HEATS = 12 };
    Candidate *heats = tuner->heats = ARENA_NEW(&tuner->prober.job.arena, Candidate, MOST_HEATS);
    int64_t global = course->setup.global;
    for (int i = FIRST_HEATS - 1; i >= 0; i--, rate /= HEAT_FACTOR)
        heats[i] = candidate_new(global, rate);
    int count = tuner->heat_count = FIRST_HEATS;
    if (!race(tuner, course, heats, count, HEAT_PART, err))
        return false;
    while (count < MOST_HEATS && course->left >= OPENING_FINALS + HEAT_PART + NOISE_PART) {
        int best = candidates_least_loss(heats, count);
        Candidate *added = best ? &heats[count] : heats;
        if (best == count - 1) {
            *added = candidate_new(global, heats[best].rate * HEAT_FACTOR);
        } else if (best == 0 && heats[0].loss != heats[1].loss) {
            memmove(heats + 1, heats, count * sizeof *heats);
            *added = candidate_new(global, heats[1].rate / HEAT_FACTOR);
        } else {
            break;
        }
        tuner->heat_count = ++count;
        if (!race(tuner, course, added, 1, HEAT_PART, err))
            return false;
    }
    return true;
}

static bool test_noise(Tuner *tuner, Course *course, double rate, Error *err)
{
    double *scale = &tuner->batches.noise_scale;
    int64_t steps = smaller(steps_of(course, NOISE_PART), MOST_NOISE_STEPS);
    if (steps >= FEWEST_NOISE_STEPS) {
        if (!noise_test(scale, &tuner->prober, course->setup, steps, rate, err))
            return false;
        spend_steps(course, steps);
    }
    if (isnan(*scale))
        FINDING(tuner, "noise    there is no estimate of the noise scale\n");
    else
        FINDING(tuner, "noise    the scale is %s samples after %s\n", rate_text(*scale).text,
                counted(steps, "step").text);
    return true;
}

static void enter(Tuner *tuner, Candidate entrant)
{
    for (int i = 0; i < tuner->final_count; i++)
        if (candidates_are_near(entrant, tuner->finals[i]))
            return;
    ARENA_APPEND(&tuner->prober.job.arena, tuner->finals, tuner->final_count, entrant);
}

static bool run_finals(Tuner *tuner, Course *course, double rate, Error *err)
{
    const Job *job = &tuner->prober.job;
    enter(tuner, (Candidate){job->recipe.batch.global, .rate = job->schedule.peak, .is_own = true});
    enter(tuner, candidate_new(course->setup.global, rate));
    enter(tuner, candidate_new(course->setup.global, rate / 2));
    for (int raced = 0; raced < tuner->final_count;) {
        if (!race(tuner, course, tuner->finals + raced, tuner->final_count - raced, 1, err))
            return false;
        raced = tuner->final_count;
        Candidate next[MOST_WAVE];
        int most = course->left >= 2 * MOST_WAVE ? MOST_WAVE : course->left >= 1;
        int count = candidates_next(next, most, tuner->finals, raced, &tuner->batches);
        for (int i = 0; i < count; i++)
            enter(tuner, next[i]);
    }
    tuner->advised = candidates_choose(tuner->finals, tuner->final_count,
                                       criterion_metric(tuner->metric)->higher_is_better);
    return true;
}

bool tuner_search(Tuner *tuner, Error *err)
{
    Prober *prober = &tuner->prober;
    tuner->batches = allowed_batches(tuner);
    Course course = plan_course(tuner);
    double steps = (double)prober->job.timeline.steps;
    if (course.length < 1 && course.length * steps < FEWEST_RACE_STEPS)
        return refuse(
            err, "--budget: %g leaves the recipe's trial under %d steps; give at least %g",
            tuner->budget, FEWEST_RACE_STEPS,
            fmin(ceil(1000 * USUAL_BUDGET * FEWEST_RACE_STEPS / steps) / 1000, USUAL_BUDGET));
    FINDING(tuner, "budget   %g x the recipe's run of about %s; --budget sets it\n", tuner->budget,
            clock_text(ceil(prober->step_seconds * steps)).text);
    double rate;
    if (!test_range(&rate, tuner, &course, err) || !run_heats(tuner, &course, rate, err))
        return false;
    rate = candidates_best_rate(tuner->heats, tuner->heat_count);
    if (!test_noise(tuner, &course, rate, err) || !run_finals(tuner, &course, rate, err))
        return false;
    /* Idle ones would take memory and cores from the timings. */
    workers_dismiss(prober->workers + 1, MAX_RANKS - 1);
    Setup advised = prober_setup(prober, tuner->finals[tuner->advised].global);
    return speeds_measure(&tuner->speeds, prober, advised, TIMING_PART * course.samples, err);
}
