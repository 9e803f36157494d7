#include "tests/kernels/runner.h"

#include <inttypes.h>

enum {
    GUARD_BYTES = 2 * TENSOR_ALIGNMENT,
    RUNS = 3, /* a back end may run the first directly, record the second and replay the third */
};

/* Where each operand lies in the bench's memory. */
typedef struct Layout {
    int64_t in[MAX_INPUTS];
    int64_t out[MAX_OUTPUTS];
    int64_t bytes;
} Layout;

static bool is_present(const Operand *operand)
{
    return operand->shape.rank > 0;
}

static int64_t place(Layout *layout, const Operand *operand)
{
    if (!is_present(operand))
        return 0;
    int64_t offset = layout->bytes + (operand->unaligned ? type_bytes(operand->shape.type) : 0);
    layout->bytes = round_up(offset + shape_bytes(operand->shape), TENSOR_ALIGNMENT) + GUARD_BYTES;
    return offset;
}

static Layout lay_out(const Problem *problem, int alias)
{
    Layout layout = {.bytes = GUARD_BYTES};
    for (int i = 0; i < MAX_INPUTS; i++) {
        const Operand *in = &problem->in[i];
        bool repeats = i > 0 && in->values && in->values == in[-1].values;
        layout.in[i] = repeats ? layout.in[i - 1] : place(&layout, in);
    }
    for (int i = 0; i < MAX_OUTPUTS; i++) {
        bool aliased = alias != NO_ALIAS && i == problem->reference->aliasing.output;
        layout.out[i] = aliased ? layout.in[alias] : place(&layout, &problem->out[i]);
    }
    assert_in_range(layout.bytes, 0, BENCH_BYTES);
    return layout;
}

static Tensor tensor_at(const Bench *bench, const Operand *operand, int64_t offset)
{
    return (Tensor){is_present(operand) ? bench->memory + offset : NULL, operand->shape};
}

/* Guards and fresh outputs hold signalling NaNs that differ by place and run: reading one spoils a
 * result, and copying one or computing on it in place changes it. */
static void paint(uint8_t *image, const Problem *problem, const Layout *layout, uint32_t run)
{
    for (uint32_t i = 0; i < layout->bytes / 4; i++) {
        uint32_t poison = 0xff808080 | ((i + run) * 2654435761U >> 10);
        memcpy(image + sizeof poison * i, &poison, sizeof poison);
    }
    for (int i = 0; i < MAX_INPUTS; i++)
        operand_encode(image + layout->in[i], &problem->in[i]);
    for (int i = 0; i < MAX_OUTPUTS; i++) {
        if (problem->out[i].before)
            operand_encode(image + layout->out[i], problem->out[i].before);
    }
}

static int64_t first_difference(const uint8_t *a, const uint8_t *b, int64_t bytes)
{
    if (memcmp(a, b, bytes) == 0)
        return -1;
    int64_t at = 0;
    while (a[at] == b[at])
        at++;
    return at;
}

static void check_untouched(const uint8_t *found, const uint8_t *image, const Layout *layout,
                            const char *culprit)
{
    int64_t at = first_difference(found, image, layout->bytes);
    if (at < 0)
        return;
    for (int i = 0; i < MAX_INPUTS + MAX_OUTPUTS; i++) {
        bool is_input = i < MAX_INPUTS;
        int index = is_input ? i : i - MAX_INPUTS;
        int64_t offset = is_input ? layout->in[index] : layout->out[index];
        if (offset)
            print_error("%s[%d] starts at byte %" PRId64 "\n", is_input ? "in" : "out", index,
                        offset);
    }
    FAIL("%s changed byte %" PRId64 ", which it may not write", culprit, at);
}

static void check_same_bits(const Results *a, const Results *b, const Problem *problem,
                            const char *when)
{
    for (int i = 0; i < MAX_OUTPUTS; i++) {
        Shape shape = problem->out[i].shape;
        int64_t at =
            shape.rank ? first_difference(a->bytes[i], b->bytes[i], shape_bytes(shape)) : -1;
        if (at >= 0)
            FAIL("out[%d][%" PRId64 "] has other bits %s, or is not written", i,
                 at / type_bytes(shape.type), when);
    }
}

static Program *compile(Bench *bench, const Problem *problem, const Layout *layout)
{
    Call call = {.kernel = problem->reference->kernel, .parameters = problem->parameters};
    for (int i = 0; i < MAX_INPUTS; i++)
        call.in[i] = tensor_at(bench, &problem->in[i], layout->in[i]);
    for (int i = 0; i < MAX_OUTPUTS; i++)
        call.out[i] = tensor_at(bench, &problem->out[i], layout->out[i]);
    Program *program;
    MUST(bench->backend->compile(&program, bench->device, &call, 1, &err));
    return program;
}

Results bench_run(Bench *bench, const Problem *problem, int alias)
{
    const Backend *backend = bench->backend;
    Layout layout = lay_out(problem, alias);
    uint8_t *image = arena_allocate(&bench->arena, layout.bytes);
    Program *program = NULL;
    Results results[RUNS];
    for (int run = 0; run < RUNS; run++) {
        uint8_t *found = arena_allocate(&bench->arena, layout.bytes);
        paint(image, problem, &layout, run);
        MUST(backend->upload(bench->device, bench->memory, image, layout.bytes, &err));
        if (run == 0) {
            program = compile(bench, problem, &layout);
            MUST(backend->download(bench->device, found, bench->memory, layout.bytes, &err));
            check_untouched(found, image, &layout, "compiling");
        }
        MUST(backend->run(bench->device, program, &err));
        MUST(backend->download(bench->device, found, bench->memory, layout.bytes, &err));
        for (int i = 0; i < MAX_OUTPUTS; i++) {
            results[run].bytes[i] = found + layout.out[i];
            if (is_present(&problem->out[i]))
                memcpy(image + layout.out[i], found + layout.out[i],
                       shape_bytes(problem->out[i].shape));
        }
        check_untouched(found, image, &layout, "the kernel");
        check_same_bits(&results[0], &results[run], problem, "when run again");
    }
    return results[0];
}

static bool is_acceptable(double actual, const Operand *expected, int64_t i)
{
    double value = expected->values[i];
    if (isnan(value))
        return isnan(actual);
    if (expected->shape.type == TYPE_F32 && actual == (float)value)
        return true;
    return fabs(actual - value) <= expected->slack[i];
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

void results_check(const Results *results, const Problem *problem)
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

/* Addresses decide no bit, so working in place gives what working apart did. */
static void check_every_aliasing(Bench *bench, const Problem *problem)
{
    Results apart = bench_run(bench, problem, NO_ALIAS);
    results_check(&apart, problem);
    Aliasing aliasing = problem->reference->aliasing;
    const Operand *out = &problem->out[aliasing.output];
    for (int i = 0; i < MAX_INPUTS && is_present(out); i++) {
        if (aliasing.overwrites >> i & 1 && shape_equal(problem->in[i].shape, out->shape)) {
            Results in_place = bench_run(bench, problem, i);
            check_same_bits(&apart, &in_place, problem,
                            arena_format(&bench->arena, "when in[%d] is overwritten", i));
        }
    }
}

void test_case(void **state)
{
    Bench *bench = *state;
    Problem *problem = problem_new(&bench->arena, bench->row, bench->reference);
    check_every_aliasing(bench, problem);
    int optional = bench->reference->optional_output;
    if (optional && is_present(&problem->out[optional])) {
        problem->out[optional] = (Operand){0};
        check_every_aliasing(bench, problem);
    }
}
