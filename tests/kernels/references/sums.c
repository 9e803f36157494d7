/* The kernels that sum micro-batches and judge the sum. The scalar arithmetic that they are defined
 * by is tested in tests/unit/kernels_update.c. The first dimension of a row counts chunks or
 * measures. */
#include "base/random.h"
#include "tests/kernels/references/references.h"

#include <inttypes.h>

enum { EARLIER_EXPONENT = 100 };

StepState step_state_for(const Case *row)
{
    return (StepState){.steps = 9 + row->updates,
                       .updates = row->updates,
                       .repeated_steps = 4,
                       .empty_steps = 5,
                       .damaged_samples = 11,
                       .fraction_bits = row->fraction_bits,
                       .ema_rate = 0.3F,
                       .learning_rate = 0.3,
                       .metrics = {7, 8, 9, 10},
                       .gradient_scale = row->skipped ? 0 : ldexp(1.1, -row->fraction_bits),
                       .gradient_norm = 2.5,
                       .micro_batch_squared_norms = 3.5,
                       .clip_factor = 0.4F,
                       .pending_signals = 0x55,
                       .apply = !row->skipped};
}

Operand step_state_operand(Problem *problem)
{
    StepState state = step_state_for(problem->row);
    return operand_struct(problem, &state, sizeof state);
}

Operand step_stats_operand(Problem *problem, int64_t measures)
{
    Operand operand = operand_record(problem, SHAPE(TYPE_U8, step_stats_bytes(measures)));
    StepStats *step_stats = operand.record;
    step_stats->exponents[EARLIER_EXPONENT] = 2;
    step_stats->pending_signals[1] = 3;
    step_stats->counts = (Counts){6, 700};
    exact_add(&step_stats->squared_norms, 0x1.234p-60F);
    for (int micro_batch = 0; micro_batch < 3; micro_batch++) {
        Operand added = operand_plain(problem, SHAPE(TYPE_F32, measures));
        for (int64_t i = 0; i < measures; i++)
            exact_add(&step_stats_sums(step_stats)[i], (float)added.values[i]);
    }
    return operand;
}

/* Marks need only be positive, and exponents below the largest are free. */
static void judge_marks_and_sums(const Operand *expected, const void *actual)
{
    const StepStats *want = expected->record, *got = actual;
    bool below_largest = false;
    for (int e = FLOAT_EXPONENTS - 1; e > 0; e--) {
        int64_t least = want->exponents[e] > 0, most = least || below_largest ? INT32_MAX : 0;
        if (got->exponents[e] < least || got->exponents[e] > most)
            FAIL("tally.exponents[%d] is %" PRId64, e, got->exponents[e]);
        below_largest |= least;
    }
    assert_int_equal(got->not_finite > 0, want->not_finite > 0);
    assert_memory_equal(&got->counts, &want->counts, sizeof(Counts));
    assert_memory_equal(got->pending_signals, want->pending_signals, sizeof want->pending_signals);
    assert_memory_equal(step_stats_sums(got), step_stats_sums(want),
                        expected->count - sizeof(StepStats));
}

static void judge_step_stats(const Operand *expected, const void *actual)
{
    judge_marks_and_sums(expected, actual);
    double want = exact_value(&((const StepStats *)expected->record)->squared_norms);
    double got = exact_value(&((const StepStats *)actual)->squared_norms);
    if (!(fabs(got - want) <= sum_slack(CHUNK, want)))
        FAIL("tally.squared_norms is %g, not %g", got, want);
}

void judge_anything(const Operand *expected, const void *actual)
{
    (void)expected;
    (void)actual;
}

/* Of every size below 2^62, with all their bits in use. */
static Operand integer_sums(Problem *problem)
{
    Operand sums = operand_record(problem, SHAPE(TYPE_I64, problem->row->dims[0] * CHUNK));
    for (int64_t i = 0; i < sums.count; i++) {
        uint64_t high = draw_word(problem), low = draw_word(problem);
        int64_t size = (int64_t)((high << 32 | low) >> (2 + random_below(draw_word(problem), 62)));
        ((int64_t *)sums.record)[i] = draw_word(problem) % 2 ? size : -size;
    }
    return sums;
}

/* What lies between the rows and past a chunk's length must not count. */
static void pose_micro_batches(Problem *problem, int64_t micro_batches)
{
    static const int lengths[] = {CHUNK - 1, CHUNK, 1, 0, 37};
    const Case *row = problem->row;
    int64_t chunks = row->dims[0], stride = (chunks + (micro_batches > 1)) * CHUNK;
    problem->in[1] = step_state_operand(problem);
    problem->in[2] = operand_zeros(problem, SHAPE(TYPE_U16, chunks));
    problem->in[2].unaligned = true;
    for (int64_t i = 0; i < chunks; i++)
        problem->in[2].values[i] = row->padded ? lengths[i % COUNT_OF(lengths)] : CHUNK;
    if (!micro_batches)
        return;
    problem->in[0] = operand_filled(problem, SHAPE(TYPE_F32, micro_batches, stride));
    for (int64_t i = 0; i < problem->in[0].count; i++) {
        int64_t chunk = i % stride / CHUNK;
        if (chunk == chunks || i % CHUNK >= (int64_t)problem->in[2].values[chunk])
            problem->in[0].values[i] = NAN;
    }
}

static void pose_accumulate(Problem *problem)
{
    const Case *row = problem->row;
    SET_PARAMETERS(problem, AccumulateParameters, row->overwrite);
    pose_micro_batches(problem, larger(row->micro_batches, 1));
    problem->out[0] = row->overwrite
                          ? operand_record(problem, SHAPE(TYPE_I64, row->dims[0] * CHUNK))
                          : operand_updated(problem, integer_sums(problem));
    problem->out[1] = operand_updated(problem, step_stats_operand(problem, METRIC_COUNT));
    problem->out[1].judge = judge_step_stats;
}

static int biased_exponent(double value)
{
    if (!isfinite(value))
        return NOT_FINITE_EXPONENT;
    return fabs(value) < FLT_MIN ? 0 : ilogb(value) + 127;
}

/* Returns whether every term fits the sum. */
static bool add_micro_batches(int64_t *sum, StepStats *step_stats, const Problem *problem)
{
    const Operand *gradients = &problem->in[0], *lengths = &problem->in[2];
    bool fits = true;
    int64_t largest = 0;
    double squared_norms = 0;
    for (int64_t i = 0; i < gradients->count; i++) {
        int64_t at = i % gradients->shape.dims[1];
        if (at / CHUNK == lengths->count || at % CHUNK >= (int64_t)lengths->values[at / CHUNK])
            continue;
        double scaled = ldexp(gradients->values[i], problem->row->fraction_bits);
        if (fabs(scaled) < 0x1p62) {
            sum[at] += llrint(scaled);
            squared_norms += ldexp(scaled * scaled, -2 * SQUARE_SHIFT);
        } else {
            fits = false;
        }
        largest = larger(largest, biased_exponent(gradients->values[i]));
    }
    step_stats->exponents[largest]++;
    exact_add(&step_stats->squared_norms, (float)squared_norms);
    return fits;
}

static void solve_accumulate(Problem *problem)
{
    if (!add_micro_batches(problem->out[0].record, problem->out[1].record, problem)) {
        problem->out[0].judge = judge_anything;
        problem->out[1].judge = judge_marks_and_sums;
    }
}

const Reference accumulate_family[] = {
    {KERNEL_ACCUMULATE, .pose = pose_accumulate, .solve = solve_accumulate},
    {0},
};

static void pose_step_stats(Problem *problem)
{
    problem->in[0] = operand_filled(problem, case_shape(problem->row));
    problem->out[0] = operand_updated(problem, step_stats_operand(problem, problem->in[0].count));
    problem->out[0].judge = judge_step_stats;
}

static void solve_step_stats(Problem *problem)
{
    StepStats *step_stats = problem->out[0].record;
    for (int64_t i = 0; i < problem->in[0].count; i++)
        step_stats->not_finite +=
            !exact_add(&step_stats_sums(step_stats)[i], (float)problem->in[0].values[i]);
}

const Reference add_stats_family[] = {
    {KERNEL_ADD_STATS, .pose = pose_step_stats, .solve = solve_step_stats},
    {0},
};

/* With the row's weight of targets. */
static Operand pose_whole_step_stats(Problem *problem, int64_t measures)
{
    SET_PARAMETERS(problem, OverflowCheckParameters, .micro_batch_bits = 3, .nominal_targets = 128);
    Operand step_stats = step_stats_operand(problem, measures);
    step_stats_sums(step_stats.record)[METRIC_WEIGHT] = (ExactSum){0};
    exact_add(&step_stats_sums(step_stats.record)[METRIC_WEIGHT], problem->row->weight);
    return step_stats;
}

static void pose_overflow_check(Problem *problem)
{
    problem->in[0] = pose_whole_step_stats(problem, problem->row->dims[0]);
    ((StepStats *)problem->in[0].record)->exponents[problem->row->exponent] = 1;
    problem->out[0] = operand_updated(problem, step_state_operand(problem));
}

static void solve_overflow_check(Problem *problem)
{
    const OverflowCheckParameters *parameters = problem->parameters;
    step_overflow_check(problem->out[0].record, problem->in[0].record, *parameters);
}

const Reference overflow_check_family[] = {
    {KERNEL_OVERFLOW_CHECK, .pose = pose_overflow_check, .solve = solve_overflow_check},
    {0},
};

static void pose_dequantize(Problem *problem)
{
    const Case *row = problem->row;
    pose_micro_batches(problem, row->micro_batches);
    if (!row->overwrite)
        problem->in[3] = integer_sums(problem);
    problem->out[0] = operand_zeros(problem, SHAPE(TYPE_F32, row->dims[0] * CHUNK));
    problem->out[1] = operand_zeros(problem, SHAPE(TYPE_F64, row->dims[0]));
    problem->out[1].unaligned = true;
    problem->out[2] = operand_updated(problem, pose_whole_step_stats(problem, METRIC_COUNT));
    problem->out[2].judge = judge_step_stats;
}

static void solve_dequantize(Problem *problem)
{
    const Case *row = problem->row;
    const OverflowCheckParameters *parameters = problem->parameters;
    Operand *gradient = &problem->out[0], *squared_norms = &problem->out[1];
    int64_t *sum = ARENA_NEW(problem->arena, int64_t, gradient->count);
    if (!row->overwrite)
        memcpy(sum, problem->in[3].record, gradient->count * sizeof *sum);
    assert_true(add_micro_batches(sum, problem->out[2].record, problem));
    double scale =
        row->weight ? ldexp(parameters->nominal_targets / row->weight, -row->fraction_bits) : 0;
    for (int64_t i = 0; i < gradient->count; i++) {
        double value = (float)((double)sum[i] * scale);
        gradient->values[i] = value;
        squared_norms->values[i / CHUNK] += value * value;
        squared_norms->slack[i / CHUNK] += sum_slack(CHUNK, value * value);
    }
}

const Reference dequantize_family[] = {
    {KERNEL_DEQUANTIZE, .pose = pose_dequantize, .solve = solve_dequantize},
    {0},
};

/* Squares of 33 bits add up exactly in double, in any order, and not in float. */
static void pose_clip(Problem *problem)
{
    SET_PARAMETERS(problem, ClipParameters, problem->row->max_norm);
    problem->in[0] = operand_uniform(problem, SHAPE(TYPE_F64, problem->row->dims[0]), 0, 1);
    problem->in[0].unaligned = true;
    problem->out[0] = operand_updated(problem, step_state_operand(problem));
}

static void solve_clip(Problem *problem)
{
    const ClipParameters *parameters = problem->parameters;
    double sum = 0;
    for (int64_t i = 0; i < problem->in[0].count; i++)
        sum += problem->in[0].values[i];
    step_clip(problem->out[0].record, sum, *parameters);
}

const Reference clip_family[] = {
    {KERNEL_CLIP, .pose = pose_clip, .solve = solve_clip},
    {0},
};
