/* A test of the table: whether what a back end gives is what the reference expects. */
#include "tests/kernels/runner.h"

#include <inttypes.h>

static bool is_acceptable(double actual, const Operand *expected, int64_t i)
{
    double value = expected->values[i], slack = expected->slack[i];
    if (isnan(value))
        return isnan(actual);
    /* The rounding of any result that f32 would allow: with no slack, just one number. */
    if (type_is_low_precision(expected->shape.type))
        return actual >= element_stored(value - slack, expected->shape.type) &&
               actual <= element_stored(value + slack, expected->shape.type);
    if (expected->shape.type == TYPE_F32 && actual == (float)value)
        return true;
    return fabs(actual - value) <= slack;
}

static void check_values(const uint8_t *bytes, const Problem *problem, int output)
{
    const Operand *expected = &problem->out[output];
    bool nan_is_excused = problem->nan_spreads && isnan(problem->row->spoil);
    int64_t wrong = 0;
    for (int64_t i = 0; i < expected->count; i++) {
        double actual = element_decode(bytes, expected->shape.type, i);
        if (is_acceptable(actual, expected, i) || (nan_is_excused && isnan(actual)))
            continue;
        if (wrong++ < 4)
            print_error("out[%d][%" PRId64 "] is %.9g, not %.9g within %.2g\n", output, i, actual,
                        expected->values[i], expected->slack[i]);
    }
    if (wrong)
        FAIL("out[%d] of %s has %" PRId64 " wrong", output, shape_text(expected->shape).text,
             wrong);
}

static void results_check(const Results *results, const Problem *problem)
{
    for (int i = 0; i < MAX_OUTPUTS; i++) {
        const Operand *expected = &problem->out[i];
        if (expected->judge) {
            expected->judge(expected, results->bytes[i]);
        } else if (expected->record) {
            int64_t at =
                first_difference(results->bytes[i], expected->record, shape_bytes(expected->shape));
            if (at >= 0)
                FAIL("out[%d][%" PRId64 "] is wrong", i, at / type_bytes(expected->shape.type));
        } else if (expected->values) {
            check_values(results->bytes[i], problem, i);
        }
    }
}

/* Addresses decide no bit, so working in place gives what working apart did. `with` is overwritten
 * throughout. Returns the bit of the last input that was tried. */
static unsigned check_aliasing(Bench *bench, const Problem *problem, const Results *apart,
                               Aliasing aliasing, unsigned with)
{
    const Operand *out = &problem->out[aliasing.output];
    unsigned last = NO_ALIAS;
    for (int i = 0; i < MAX_INPUTS && operand_is_present(out); i++) {
        if (aliasing.overwrites >> i & 1 && shape_equal(problem->in[i].shape, out->shape)) {
            last = 1U << i;
            results_compare(apart, bench_run(bench, problem, 1, with | last), problem,
                            arena_format(&bench->arena, "when in[%d] is overwritten", i));
        }
    }
    return last;
}

static void check_on(Device *device, Bench *bench, const Problem *problem, const Results *expected,
                     const char *when)
{
    Device *own = bench->device;
    bench->device = device;
    const Results *results = bench_run(bench, problem, 1, NO_ALIAS);
    bench->device = own;
    results_compare(expected, results, problem, when);
}

/* A NaN's sign and payload are left to the instruction set, and so is a sum that overflowed. */
static bool has_free_bits(const Problem *problem)
{
    for (const Operand *out = problem->out; out < problem->out + MAX_OUTPUTS; out++) {
        if (out->judge == judge_anything)
            return true;
        for (int64_t i = 0; out->values && i < out->count; i++)
            if (isnan(out->values[i]))
                return true;
    }
    return isnan(problem->row->spoil);
}

static void check_other_cpus(Bench *bench, const Problem *problem, const Results *expected)
{
    for (int i = 0; i < THREADED_DEVICES && bench->threaded[i]; i++)
        check_on(bench->threaded[i], bench, problem, expected, "on more threads");
    const Device *device = bench->device;
    bool is_bf16 = problem->row->precision == BF16 || problem->row->type == TYPE_BF16;
    if ((is_bf16 ? device->portable_bf16 : device->portable_f32) && !has_free_bits(problem))
        check_on(bench->portable, bench, problem, expected, "with the portable instruction set");
}

static void check_problem(Bench *bench, Problem *problem)
{
    const Reference *reference = problem->reference;
    const Results *apart = bench_run(bench, problem, 1, NO_ALIAS);
    if (reference->revise)
        reference->revise(problem, apart->bytes);
    results_check(apart, problem);
    check_other_cpus(bench, problem, apart);
    unsigned last = check_aliasing(bench, problem, apart, reference->aliasing, NO_ALIAS);
    check_aliasing(bench, problem, apart, reference->second_aliasing, last);
}

static void check_without(Bench *bench, Problem problem, unsigned outputs)
{
    for (int i = 0; i < MAX_OUTPUTS; i++) {
        if (outputs >> i & 1)
            problem.out[i] = (Operand){0};
    }
    check_problem(bench, &problem);
}

/* With none of them, and with each alone. */
static void check_optional_outputs(Bench *bench, const Problem *problem)
{
    unsigned optional = problem->reference->optional_outputs;
    for (int i = 0; i < MAX_OUTPUTS; i++) {
        if (!operand_is_present(&problem->out[i]))
            optional &= ~(1U << i);
    }
    if (optional)
        check_without(bench, *problem, optional);
    for (unsigned one = 1; one < optional; one <<= 1) {
        if (optional & one)
            check_without(bench, *problem, optional & ~one);
    }
}

void test_case(void **state)
{
    Bench *bench = *state;
    if (!bench_offers(bench, bench->row)) {
        print_message("the device lacks this precision\n");
        skip();
    }
    Problem *problem = problem_new(&bench->arena, bench->row, bench->reference);
    if (bench->reference->probe)
        bench->reference->probe(problem, bench);
    check_problem(bench, problem);
    check_optional_outputs(bench, problem);
}
