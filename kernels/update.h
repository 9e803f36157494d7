/* The kernels that sum micro-batches and update the weights, and the scalar arithmetic that the
 * back ends share for them. The conventions are those of kernels.h, but here an output may also be
 * read. A struct is passed as a u8 tensor of its size. */
#pragma once

#include "kernels/kernels.h"

#include <math.h>
#include <string.h>

enum {
    /* Weights lie in one vector of chunks. A chunk belongs to one tensor, and is zero-padded. */
    CHUNK = 1024,
    /* Gradients are summed in fixed point: see next_fraction_bits. */
    USUAL_FRACTION_BITS = 44,
    MAX_FRACTION_BITS = 127, /* the scale is a float */
    SPARE_BITS = 8,          /* a gradient may grow 256-fold without its step being repeated */
    SIGNIFICANT_BITS = 30,   /* that the largest gradient has at least */
    STEPS_PER_BIT = 8,
    /* A gradient that fits the sum is below 2^62 units. Counted in 2^16 of those, a chunk's squared
       norm neither overflows a float nor falls below an ExactSum. */
    SQUARE_SHIFT = 16,
    FLOAT_EXPONENTS = 256,
    NOT_FINITE_EXPONENT = 255,
    EXACT_LIMBS = 6,
    PENDING_KINDS = 7,
};

/* In fp16 the loss is multiplied by a power of two, so that small gradients do not underflow. These
 * are its exponents. An overflow costs the time of a few steps and loses none, so the scale can
 * grow more often than PyTorch's; it backs off twice as far, to overflow half as often. */
enum {
    FIRST_LOSS_SCALE_EXPONENT = 16,
    MIN_LOSS_SCALE_EXPONENT = -16,
    MAX_LOSS_SCALE_EXPONENT = 32,
    LOSS_SCALE_BACKOFF = 2,
    LOSS_SCALE_GROWTH_STEPS = 250,
};

/* A sum of up to 2^31 floats of any size, in units of 2^-64. Limb i counts 2^(32 i) units and never
 * carries, so adding two sums is adding their limbs, in any order. */
typedef struct ExactSum {
    int64_t limb[EXACT_LIMBS];
} ExactSum;

/* What the data loaders count in a step's micro-batches. */
typedef struct Counts {
    int64_t damaged; /* samples that were replaced */
    int64_t tokens;
} Counts;

/* What ranks add up each step besides gradients. All of it sums as int64. */
typedef struct StepStats {
    /* Nonzero at the biased exponent of each micro-batch's largest gradient, and perhaps at lower
     * ones. A histogram, so that a maximum travels in a sum. */
    int64_t exponents[FLOAT_EXPONENTS];
    ExactSum squared_norms; /* of each micro-batch's gradient, times square_scale */
    /* The rest does not depend on the gradients, and can be summed before them. */

    /* Nonzero where a host asks all ranks to act after this step. */
    int64_t pending_signals[PENDING_KINDS];
    /* Nonzero if a metric or statistic was not finite. */
    int64_t not_finite;
    Counts counts;
    /* Followed by an ExactSum for each step statistic: the metrics, then BatchNorm's. */
} StepStats;

/* Lives on each device, with the same contents on all, so that no step waits for the host. */
typedef struct StepState {
    int64_t steps; /* finished, whether applied or not */
    int64_t updates;
    int64_t repeated_steps; /* in another fixed point, or at a lower loss scale */
    int64_t skipped_steps;  /* only a checkpoint of format 1 brings any */
    int64_t empty_steps;    /* there was no target */
    int64_t damaged_samples;
    int64_t tokens;
    int64_t diverged_step; /* from 1; once set, nothing is updated again */
    /* For the next micro-batches. The fixed point is that of the scaled gradients. */
    int64_t fraction_bits;
    int64_t loss_scale_exponent; /* 0 except in fp16 */
    int64_t loss_scale_fall;     /* of that exponent, within the step that is being repeated */

    /* Of the latest step. The host writes the learning rate. */
    double learning_rate;
    double metrics[METRIC_COUNT];
    double gradient_scale;            /* step_scale, or 0 unless `apply` */
    double gradient_norm;             /* before clipping */
    double micro_batch_squared_norms; /* summed over the micro-batches' parts of that gradient */
    float clip_factor;
    uint32_t pending_signals; /* bit i: StepStats.pending_signals[i] */
    bool apply;
    /* The step did not fit its fixed point, or fp16. It and all that are queued behind it count for
     * nothing, until the host clears this and goes back to it. */
    bool must_repeat;
    float ema_rate; /* 1 - decay, which the host writes too */
} StepState;

/* accumulate: gradients [micro-batches, stride], state, lengths [n / CHUNK] u16 -> sum [n] i64,
 * step_stats. n is whole chunks. A micro-batch's gradient is the first n of its row, and the last
 * row may end there. Past its length a chunk counts as zeros, whatever it holds.
 *
 * Adds each gradient * 2^fraction_bits, rounded to nearest even, to `sum`, and marks the largest
 * exponent in step_stats. Each chunk of each micro-batch adds one float to
 * step_stats.squared_norms: the sum, in a fixed order, of (gradient * square_scale)^2. Where a term
 * of `sum` is 2^62 or more, or not finite, the sum and the squared norms may hold anything. */
typedef struct AccumulateParameters {
    bool overwrite; /* take `sum` as zero without reading it */
} AccumulateParameters;

/* add_stats: stats [n] -> step_stats. Adds each to its ExactSum, or marks `not_finite`.
 *
 * overflow_check: step_stats -> state. Calls step_overflow_check. */
typedef struct OverflowCheckParameters {
    int32_t micro_batch_bits; /* ceil(log2(micro-batches in a step)) */
    double nominal_targets;
    bool scales_loss;
} OverflowCheckParameters;

/* dequantize: gradients?, state, lengths, sum? [n] i64 -> gradient [n], squared_norms [n / CHUNK]
 * f64, step_stats. It takes OverflowCheckParameters, and step_stats whose statistics are those of
 * the whole step. Any gradients are first added as by accumulate, but that total is not stored.
 * Then gradient = (float)((double)total * step_scale), which may take the place of one of the
 * micro-batches', and `squared_norms` holds each chunk's squared norm. A chunk's results do not
 * depend on where in the vector it lies, here or in the optimizers. `lengths`, `squared_norms`,
 * `rates` and `trust` are slices of longer vectors, aligned only to their element.
 *
 * clip: squared_norms [chunks] f64 -> state. Calls step_clip with their sum. */
typedef struct ClipParameters {
    double max_norm; /* 0 for none */
} ClipParameters;

/* What a chunk has from its parameter group. Kernels take them as rates [n / CHUNK, 2] f64. */
typedef struct ChunkRates {
    double lr_factor;
    double weight_decay;
} ChunkRates;

/* The optimizers change nothing unless state.apply. They follow PyTorch, with
 * g = gradient * clip_factor and lr = state.learning_rate * lr_factor.
 *
 * sgd: gradient [n], rates, state -> weights [n], velocity? [n] (with momentum).
 * adamw: gradient, rates, state -> weights, mean [n], square [n]. Its t is state.updates.
 *
 * Both also store the last m of the new weights, rounded to nearest even, in a last output
 * low_precision? [m] bf16 or f16. m is whole chunks. */
enum { OPTIMIZER_LOW_PRECISION = 3 };

typedef struct SgdParameters {
    float momentum;
    bool nesterov;
} SgdParameters;

typedef struct AdamWParameters {
    double beta1;
    double beta2;
    double epsilon;
} AdamWParameters;

/* LARS and LAMB scale each tensor's step by a ratio of norms, in three calls.
 *
 * direction: rates, state, weights -> gradient, squared_norms [n / CHUNK, 2] f64, mean?, square?.
 * It takes AdamWParameters, and changes nothing unless state.apply. The gradient becomes d.
 * With the moments (LAMB), they move as in adamw, the squared norms are of w and d, and
 *     d = corrected mean / (sqrt(corrected square) + epsilon) + weight_decay * w.
 * Without (LARS), d = g + weight_decay * w, and the squared norms are of w and g.
 *
 * trust: squared_norms [chunks, 2] f64, spans [T, 2] i32, rates? -> trust [chunks]. A span is a
 * tensor's first chunk and its count. Its chunks get trust_ratio of its sums, with the weight decay
 * of the first, or 0 without `rates`. Other chunks are left alone.
 *
 * sgd, given a fourth input trust [n / CHUNK], takes that in place of clip_factor, and adds no
 * weight decay. */
typedef struct TrustParameters {
    double coefficient;
    double epsilon;
} TrustParameters;

/* ema: values [n], state -> average [n], for any n. If state.apply,
 * average = fma(state.ema_rate, values - average, average). */

/* running_statistics: step_stats, momentum [n], state -> running [n]. If state.apply, each moves by
 * running_average towards its step statistic's sum / groups. Where the momentum is 0 (metrics,
 * padding), it stays. */
typedef struct RunningStatisticsParameters {
    double groups; /* in a step */
} RunningStatisticsParameters;

PORTABLE ExactSum *step_stats_sums(const StepStats *step_stats)
{
    return (ExactSum *)(step_stats + 1);
}

PORTABLE int64_t step_stats_bytes(int64_t stat_count)
{
    return (int64_t)sizeof(StepStats) + stat_count * (int64_t)sizeof(ExactSum);
}

/* What a float adds to one limb of an ExactSum, and to the next. */
typedef struct ExactTerm {
    int limb;
    int64_t low;
    int64_t high; /* 0 where there is no next limb */
} ExactTerm;

/* Bits below 2^-64 are dropped, and so is a value that is not finite. */
PORTABLE ExactTerm exact_term(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    int exponent = (int)(bits >> 23 & 0xff);
    /* |value| = significand * 2^(exponent - 150) = significand * 2^shift units. */
    int shift = exponent - 150 + 64;
    ExactTerm term = {0, 0, 0};
    if (exponent == NOT_FINITE_EXPONENT || shift <= -24)
        return term;
    int64_t significand = (bits & 0x7fffff) | 0x800000;
    int64_t units = shift < 0 ? significand >> -shift : significand << shift % 32;
    int64_t sign = bits >> 31 ? -1 : 1;
    term.limb = shift < 0 ? 0 : shift / 32;
    term.low = sign * (units & 0xffffffff);
    term.high = sign * (units >> 32);
    return term;
}

/* Returns whether the value is finite. */
PORTABLE bool exact_add(ExactSum *sum, float value)
{
    ExactTerm term = exact_term(value);
    sum->limb[term.limb] += term.low;
    if (term.high)
        sum->limb[term.limb + 1] += term.high;
    return isfinite(value);
}

PORTABLE double exact_value(const ExactSum *sum)
{
    double units = 0;
    for (int i = EXACT_LIMBS - 1; i >= 0; i--)
        units = units * 0x1p32 + (double)sum->limb[i];
    return units * 0x1p-64;
}

PORTABLE float square_scale(const StepState *state)
{
    return ldexpf(1.0F, (int)state->fraction_bits - SQUARE_SHIFT);
}

/* From the integer sum to the gradient of the mean loss; 0 in a step without targets. */
PORTABLE double step_scale(const StepState *state, const StepStats *step_stats,
                           OverflowCheckParameters parameters)
{
    double targets = exact_value(&step_stats_sums(step_stats)[METRIC_WEIGHT]);
    int bits = (int)(state->fraction_bits + state->loss_scale_exponent);
    return targets == 0 ? 0 : ldexp(parameters.nominal_targets / targets, -bits);
}

/* The fixed point moves the other way, so that the integer sum keeps its size. */
PORTABLE void step_set_loss_scale(StepState *state, int64_t exponent)
{
    int64_t change = exponent - state->loss_scale_exponent;
    state->loss_scale_exponent = exponent;
    state->fraction_bits = smaller(state->fraction_bits - change, MAX_FRACTION_BITS);
}

/* Bits go down at once to `most`, which leaves SPARE_BITS, and back up at once to the usual. Beyond
 * that they rise slowly, so that gradients that are small only in most steps cost few repeats. */
PORTABLE int64_t next_fraction_bits(const StepState *state, int64_t most)
{
    int64_t risen = state->fraction_bits + (state->steps % STEPS_PER_BIT == 0);
    return smaller(most, larger(risen, USUAL_FRACTION_BITS - state->loss_scale_exponent));
}

PORTABLE void step_repeat(StepState *state)
{
    state->must_repeat = true;
    state->repeated_steps++;
}

/* Decides from the summed StepStats whether this step is applied or repeated, and the next fixed
 * point and loss scale. */
PORTABLE void step_overflow_check(StepState *state, const StepStats *step_stats,
                                  OverflowCheckParameters parameters)
{
    state->apply = false;
    state->gradient_scale = 0;
    state->micro_batch_squared_norms = 0;
    state->pending_signals = 0;
    for (int i = 0; i < PENDING_KINDS; i++)
        state->pending_signals |= (uint32_t)(step_stats->pending_signals[i] != 0) << i;
    if (state->must_repeat)
        return;
    for (int i = 0; i < METRIC_COUNT; i++)
        state->metrics[i] = exact_value(&step_stats_sums(step_stats)[i]);

    /* No early exit, so that a GPU's one thread need not wait for each load in turn. */
    int largest = 0;
    for (int exponent = 0; exponent <= NOT_FINITE_EXPONENT; exponent++)
        largest = step_stats->exponents[exponent] ? exponent : largest;
    /* A lower loss scale may mend the backward pass, but not the forward pass. */
    bool can_back_off = parameters.scales_loss && !step_stats->not_finite &&
                        state->loss_scale_exponent > MIN_LOSS_SCALE_EXPONENT;
    if (!state->diverged_step && largest == NOT_FINITE_EXPONENT && can_back_off) {
        int64_t fall =
            smaller(LOSS_SCALE_BACKOFF, state->loss_scale_exponent - MIN_LOSS_SCALE_EXPONENT);
        step_repeat(state);
        step_set_loss_scale(state, state->loss_scale_exponent - fall);
        state->loss_scale_fall += fall;
        return;
    }
    if (!state->diverged_step && (largest == NOT_FINITE_EXPONENT || step_stats->not_finite))
        state->diverged_step = state->steps + 1;
    bool has_targets = state->metrics[METRIC_WEIGHT] != 0;

    /* Every micro-batch's gradient is below 2^magnitude. */
    int magnitude = largest - 126;
    int64_t room = 62 - parameters.micro_batch_bits - magnitude;
    int64_t most = smaller(MAX_FRACTION_BITS, room - SPARE_BITS);
    bool overflows = state->fraction_bits > room;
    bool underflows = largest && state->fraction_bits < smaller(most, SIGNIFICANT_BITS - magnitude);
    if (!state->diverged_step && has_targets && (overflows || underflows)) {
        step_repeat(state);
        state->fraction_bits = most;
        return;
    }

    state->steps++;
    state->damaged_samples += step_stats->counts.damaged;
    state->tokens += step_stats->counts.tokens;
    if (state->diverged_step)
        return;
    if (!has_targets) {
        state->empty_steps++;
        return;
    }
    state->apply = true;
    state->updates++;
    state->gradient_scale = step_scale(state, step_stats, parameters);
    double unit = ldexp(state->gradient_scale, SQUARE_SHIFT);
    state->micro_batch_squared_norms = exact_value(&step_stats->squared_norms) * unit * unit;
    state->fraction_bits = next_fraction_bits(state, most);
    /* A step lowers the scale by one back-off at most, or an outlier would cost thousands of steps
     * their small gradients. */
    step_set_loss_scale(state, state->loss_scale_exponent +
                                   larger(state->loss_scale_fall - LOSS_SCALE_BACKOFF, 0));
    state->loss_scale_fall = 0;
    if (parameters.scales_loss && state->updates % LOSS_SCALE_GROWTH_STEPS == 0)
        step_set_loss_scale(state,
                            smaller(state->loss_scale_exponent + 1, MAX_LOSS_SCALE_EXPONENT));
}

/* PyTorch's clip_grad_norm_. */
PORTABLE void step_clip(StepState *state, double squared_norm, ClipParameters parameters)
{
    state->gradient_norm = sqrt(squared_norm);
    double factor = parameters.max_norm / (state->gradient_norm + 1e-6);
    state->clip_factor = parameters.max_norm > 0 && factor < 1 ? (float)factor : 1.0F;
}

/* Adam's 1 - beta^t, by squaring: pow() is slow on a GPU, and varies between C libraries. */
PORTABLE double bias_correction(double beta, int64_t t)
{
    double power = 1;
    for (; t; t >>= 1) {
        if (t & 1)
            power *= beta;
        beta *= beta;
    }
    return 1 - power;
}

/* A tensor that is all zeros, or that has no gradient, takes the plain step. */
PORTABLE float trust_ratio(double weight_squared_norms, double step_squared_norms,
                           double weight_decay, TrustParameters parameters)
{
    if (weight_squared_norms == 0 || step_squared_norms == 0)
        return 1;
    double weight = sqrt(weight_squared_norms);
    return (float)(parameters.coefficient * weight /
                   (sqrt(step_squared_norms) + weight_decay * weight + parameters.epsilon));
}

PORTABLE float running_average(float running, float momentum, double value)
{
    return (float)((1 - (double)momentum) * running + momentum * value);
}
