#include "cli/measure/candidates.h"

#include "base/portable_math.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define NEAR_RATIO 1.5
/* A smaller batch is slower and feeds fewer devices, so each halving must gain this part. */
#define HALVING_GAIN 0.005
/* A run needs samples in proportion to 1 + batch / noise scale (McCandlish et al.), so below this
 * part of the scale a smaller batch has little to gain. */
#define FREE_PART_OF_NOISE 0.125

/* A run with fewer steps mostly gains from a smaller batch, and its short trials favour rates that
 * are too high for it. */
enum { ENOUGH_STEPS = 2000 };

/* 0 if the range has none, as below. */
static int64_t batch_range_halve(const BatchRange *range, int64_t global)
{
    int64_t half = global / 2;
    if (half > range->micro)
        half -= half % range->micro;
    return half >= range->least ? half : 0;
}

static int64_t batch_range_double(const BatchRange *range, int64_t global)
{
    int64_t twice = 2 * global;
    if (twice > range->micro)
        twice -= twice % range->micro;
    return twice <= range->most ? twice : 0;
}

int64_t batch_range_start(const BatchRange *range, int64_t own)
{
    int64_t global = own;
    while (range->run_samples < (double)(ENOUGH_STEPS * global) && batch_range_halve(range, global))
        global = batch_range_halve(range, global);
    return global;
}

Candidate candidate_new(int64_t global, double rate)
{
    char digits[32];
    snprintf(digits, sizeof digits, "%.2g", rate);
    return (Candidate){global, .rate = strtod(digits, NULL)};
}

bool candidates_are_near(Candidate a, Candidate b)
{
    return a.global == b.global && a.rate < NEAR_RATIO * b.rate && b.rate < NEAR_RATIO * a.rate;
}

/* Lower is better. */
static double cost_of(double value, int64_t global)
{
    double halvings = -portable_log((double)global) / M_LN2;
    return isnan(value) ? INFINITY : value + fabs(value) * HALVING_GAIN * halvings;
}

int candidates_least_loss(const Candidate *tried, int count)
{
    int best = 0;
    for (int i = 1; i < count; i++) {
        double cost = cost_of(tried[i].loss, tried[i].global);
        double least = cost_of(tried[best].loss, tried[best].global);
        if (cost < least || (isinf(least) && tried[i].rate < tried[best].rate))
            best = i;
    }
    return best;
}

double candidates_best_rate(const Candidate *tried, int count)
{
    int best = candidates_least_loss(tried, count);
    if (best == 0 || best == count - 1)
        return tried[best].rate;
    double below = tried[best - 1].loss - tried[best].loss;
    double above = tried[best + 1].loss - tried[best].loss;
    double shift = below + above > 0 ? (below - above) / (below + above) / 2 : -0.5;
    return tried[best].rate * portable_pow(tried[best + 1].rate / tried[best].rate, shift);
}

/* McCandlish et al.: SGD's best rate goes as 1 / (1 + noise scale / batch), and Adam's as about the
 * root of that. The estimate is mostly lost where the scale is far above the batch. */
static Candidate at_batch(Candidate from, int64_t global, const BatchRange *range)
{
    if (!global)
        return (Candidate){0};
    double scale = range->noise_scale;
    double ratio = isnan(scale) ? (double)global / (double)from.global
                                : (1 + scale / (double)from.global) / (1 + scale / (double)global);
    return candidate_new(global, from.rate * (range->is_adaptive ? sqrt(ratio) : ratio));
}

int candidates_next(Candidate *next, int most, const Candidate *tried, int count,
                    const BatchRange *range)
{
    Candidate best = tried[candidates_least_loss(tried, count)];
    Candidate half = at_batch(best, batch_range_halve(range, best.global), range);
    Candidate twice = at_batch(best, batch_range_double(range, best.global), range);
    bool may_grow = (double)best.global <= FREE_PART_OF_NOISE * range->noise_scale &&
                    range->run_samples >= (double)(ENOUGH_STEPS * best.global);
    /* A long run's best rate is lower than a short one's more often than it is higher. */
    const Candidate neighbours[] = {
        candidate_new(best.global, best.rate / (isnan(best.loss) ? 10 : 2)),
        may_grow ? twice : half,
        candidate_new(best.global, best.rate * 2),
        may_grow ? half : twice,
    };
    int found = 0;
    for (int i = 0; i < COUNT_OF(neighbours) && found < most; i++) {
        bool is_new = neighbours[i].rate > 0;
        for (int k = 0; k < count; k++)
            is_new = is_new && !candidates_are_near(neighbours[i], tried[k]);
        if (is_new)
            next[found++] = neighbours[i];
    }
    return found;
}

int candidates_choose(const Candidate *tried, int count, bool higher_is_better)
{
    double sign = higher_is_better ? -1 : 1;
    int best = 0;
    for (int i = 1; i < count; i++) {
        if (isnan(tried[i].loss) || sign * tried[i].score > sign * tried[0].score)
            continue;
        double cost = cost_of(sign * tried[i].score, tried[i].global);
        double least = cost_of(sign * tried[best].score, tried[best].global);
        /* Accuracies often tie. */
        if (cost < least || (cost == least && !(tried[i].loss >= tried[best].loss)))
            best = i;
    }
    return best;
}
