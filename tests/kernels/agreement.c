/* Promises that two calls agree to the bit, which no tolerance can check. */
#include "kernels/norm_conv.h"
#include "tests/kernels/references/references.h"
#include "tests/kernels/runner.h"

#include <inttypes.h>

/* A struct is the same for every chunk; any other operand has an equal part for each. */
static bool is_sliced(const Operand *operand)
{
    return operand->values || (operand->record && operand->shape.type != TYPE_U8);
}

static Operand slice(Arena *arena, Operand operand, int64_t chunks, Range range)
{
    if (!is_sliced(&operand))
        return operand;
    int64_t per_chunk = operand.count / chunks, first = range.first * per_chunk;
    operand.count = operand.shape.dims[0] = range.count * per_chunk;
    if (operand.values)
        operand.values += first;
    else
        operand.record = (uint8_t *)operand.record + first * type_bytes(operand.shape.type);
    if (operand.before) {
        Operand before = slice(arena, *operand.before, chunks, range);
        operand.before = arena_copy(arena, &before, sizeof before);
    }
    return operand;
}

/* As if `parts` devices owned the vector. */
static void check_parts(Bench *bench, const Problem *whole, const Results *expected, int parts)
{
    int64_t chunks = whole->row->dims[0];
    for (int index = 0; index < parts; index++) {
        Range range = range_part(chunks, parts, index);
        Problem part = *whole;
        for (int i = 0; i < MAX_INPUTS; i++)
            part.in[i] = slice(&bench->arena, whole->in[i], chunks, range);
        for (int i = 0; i < MAX_OUTPUTS; i++)
            part.out[i] = slice(&bench->arena, whole->out[i], chunks, range);
        const Results *results = bench_run(bench, &part, 1, NO_ALIAS);
        for (int i = 0; i < MAX_OUTPUTS; i++) {
            int64_t chunk_bytes = shape_bytes(whole->out[i].shape) / chunks;
            if (is_sliced(&whole->out[i]) &&
                memcmp(results->bytes[i], expected->bytes[i] + range.first * chunk_bytes,
                       range.count * chunk_bytes) != 0)
                FAIL("%s: out[%d] has other bits in part %d of %d",
                     kernel_name(whole->reference->kernel), i, index, parts);
        }
    }
}

static void chunks_do_not_depend_on_their_place(void **state)
{
    static const Case rows[] = {
        {.family = dequantize_family, .dims = {11}, .fraction_bits = 44, .weight = 117},
        {.family = sgd_family, .dims = {11}, .sgd = {0.9F, true}, .weight_decay = 0.1},
        {.family = adamw_family,
         .dims = {11},
         .adamw = {0.9, 0.999, 1e-8},
         .weight_decay = 0.1,
         .updates = 3},
    };
    Bench *bench = *state;
    for (const Case *row = rows; row < rows + COUNT_OF(rows); row++) {
        Problem *whole = problem_new(&bench->arena, row, row->family);
        const Results *expected = bench_run(bench, whole, 1, NO_ALIAS);
        check_parts(bench, whole, expected, 3);
        check_parts(bench, whole, expected, 11);
    }
}

static void check_derivatives(const float *derivatives, const float *y, int64_t count)
{
    int64_t positive = 0;
    for (int64_t i = 0; i < count; i++) {
        if (!(y[i] < 1e-5) || derivatives[i] != (float)(y[i] > 0))
            FAIL("element %" PRId64 " has y = %g but a derivative of %g", i, y[i], derivatives[i]);
        positive += y[i] > 0;
    }
    assert_in_range(positive, 1, count - 1);
}

/* The residual cancels the rest of z, so the last bit of rounding decides each derivative. */
static void check_derivatives_at_the_corner(Bench *bench, const Case *row)
{
    Problem *backward = problem_new(&bench->arena, row, &batch_norm_family[1]);
    Problem *forward = backward->forward;
    Operand *residual = &forward->in[4], *dy = &backward->in[0];
    Case linear_row = *row;
    linear_row.activation = ACTIVATION_NONE;
    linear_row.residual = false;
    const Operand *z = &problem_new(&bench->arena, &linear_row, batch_norm_family)->out[0];
    for (int64_t i = 0; i < z->count; i++) {
        residual->values[i] = -z->values[i];
        dy->values[i] = 1;
    }

    const float *y = (const float *)bench_run(bench, forward, 1, NO_ALIAS)->bytes[0];
    const float *dz = (const float *)bench_run(bench, backward, 1, NO_ALIAS)->bytes[3];
    check_derivatives(dz, y, z->count);
}

static void batch_norm_gradient_sees_the_forward_derivatives(void **state)
{
    Case row = {.family = batch_norm_family,
                .dims = {4, 5, 7},
                .groups = 2,
                .activation = ACTIVATION_RELU,
                .residual = true};
    static const int channels[] = {5, 32, 33};
    for (int i = 0; i < COUNT_OF(channels); i++) {
        row.dims[3] = channels[i];
        check_derivatives_at_the_corner(*state, &row);
    }
}

/* The bias cancels the rest of the argument at the first pixel, and only that pixel has a gradient,
 * so dbias is its derivative. */
static void group_norm_gradient_sees_the_forward_derivatives(void **state)
{
    enum { CHANNELS = 130 };
    Bench *bench = *state;
    Case row = {.family = group_norm_family, .dims = {1, 3, 5, CHANNELS}, .groups = 10};
    const Operand *z = &problem_new(&bench->arena, &row, group_norm_family)->out[0];
    row.activation = ACTIVATION_RELU;
    Problem *backward = problem_new(&bench->arena, &row, &group_norm_family[1]);
    Operand *bias = &backward->forward->in[2], *dy = &backward->in[0], *moments = &backward->in[2];
    for (int64_t c = 0; c < CHANNELS; c++)
        bias->values[c] -= z->values[c];
    for (int64_t i = 0; i < dy->count; i++)
        dy->values[i] = i < CHANNELS;

    const Results *forward = bench_run(bench, backward->forward, 1, NO_ALIAS);
    for (int64_t i = 0; i < moments->count; i++)
        moments->values[i] = element_decode(forward->bytes[1], TYPE_F32, i);
    const float *dbias = (const float *)bench_run(bench, backward, 1, NO_ALIAS)->bytes[2];
    check_derivatives(dbias, (const float *)forward->bytes[0], CHANNELS);
}

/* The calls of a program may share scratch memory, which each finds as another left it. */
static void calls_do_not_depend_on_their_company(void **state)
{
    enum { ROW_STRIDE = 7 };
    Bench *bench = *state;
    Problem *problems = NULL;
    int count = 0;
    for (int i = 0; i < case_count(); i += ROW_STRIDE) {
        const Case *twin = case_twin(&bench->arena, case_at(i), i % 4 == 1 ? BF16 : FP16);
        const Case *row = twin && i % 2 && bench_offers(bench, twin) ? twin : case_at(i);
        if (!bench_offers(bench, row) || !backend_has_kernel(bench->backend, row->family->kernel))
            continue;
        for (const Reference *reference = row->family; reference->pose; reference++)
            ARENA_APPEND(&bench->arena, problems, count,
                         *problem_new(&bench->arena, row, reference));
    }
    const Results *together = bench_run(bench, problems, count, NO_ALIAS);
    for (int i = 0; i < count; i++) {
        results_compare(bench_run(bench, &problems[i], 1, NO_ALIAS), &together[i], &problems[i],
                        "among other calls");
    }
}

/* Runs a norm_conv or its gradient on some samples of x, which also serves as dy and, from its
 * start, as the filter and as the norm's constants. */
static void run_fused(Bench *bench, Call call, bool normed, Tensor x, void *result, Range samples)
{
    const ConvParameters *conv = call.parameters;
    int64_t channels = shape_columns(x.shape), side = conv->window.size[0];
    int64_t first = samples.first * shape_bytes(x.shape) / x.shape.dims[0];
    Tensor part = {(uint8_t *)x.data + first, x.shape};
    part.shape.dims[0] = samples.count;
    Tensor *in = call.in + (call.kernel == KERNEL_NORM_CONV_GRADIENT);
    call.in[0] = in[NORM_CONV_X] = part;
    call.out[0] = (Tensor){(uint8_t *)result + first, part.shape};
    in[NORM_CONV_W] =
        (Tensor){x.data, SHAPE(TYPE_F32, channels, side, side, channels / conv->groups)};
    if (normed) {
        in[NORM_CONV_X_MOMENTS] = (Tensor){x.data, SHAPE(TYPE_F32, 1, 2, channels)};
        in[NORM_CONV_WEIGHT] = in[NORM_CONV_BIAS] = (Tensor){x.data, SHAPE(TYPE_F32, channels)};
    }
    Program *program;
    MUST(bench->backend->compile(&program, bench->device, &call, 1, &err));
    MUST(bench->backend->run(bench->device, program, &err));
}

/* With AVX-512, the CPU stores the whole result past the caches, but not half of it. A row of the
 * table would take seconds at this size. */
static void large_results_are_those_of_their_halves(void **state)
{
    Bench *bench = *state;
    if (bench->backend != &cpu_backend)
        return;
    const Shape shape = SHAPE(TYPE_F32, 2, 512, 256, 16);
    const int64_t bytes = shape_bytes(shape);
    Tensor x = {bench_allocate(bench, bytes), shape};
    for (uint32_t i = 0; i < bytes / 4; i++)
        ((float *)x.data)[i] = (float)(i * 2654435761U) * 0x1p-32F;
    uint8_t *whole = bench_allocate(bench, bytes), *halves = bench_allocate(bench, bytes);
    const BatchNormParameters norm = {1e-5F, ACTIVATION_RELU, .fixed = true};
    const NormConvParameters pointwise = {{SQUARE(1, 1, 0), .groups = 1}, .norm = norm};
    const NormConvParameters depthwise = {{SQUARE(3, 1, 1), .groups = 16}, .norm = norm};
    const struct {
        const NormConvParameters *parameters;
        KernelId kernel;
        bool normed;
    } rows[] = {
        {&pointwise, KERNEL_NORM_CONV, true},
        {&depthwise, KERNEL_NORM_CONV, true},
        {&pointwise, KERNEL_NORM_CONV_GRADIENT, false},
        {&pointwise, KERNEL_NORM_CONV_GRADIENT, true},
        {&depthwise, KERNEL_NORM_CONV_GRADIENT, true},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        Call call = {.kernel = rows[i].kernel, .parameters = rows[i].parameters};
        run_fused(bench, call, rows[i].normed, x, whole, (Range){0, 2});
        for (int n = 0; n < 2; n++)
            run_fused(bench, call, rows[i].normed, x, halves, (Range){n, 1});
        if (first_difference(whole, halves, bytes) >= 0)
            FAIL("row %d has other bits in halves", i);
    }
}

const struct CMUnitTest agreement_tests[] = {
    cmocka_unit_test(large_results_are_those_of_their_halves),
    cmocka_unit_test(calls_do_not_depend_on_their_company),
    cmocka_unit_test(chunks_do_not_depend_on_their_place),
    cmocka_unit_test(batch_norm_gradient_sees_the_forward_derivatives),
    cmocka_unit_test(group_norm_gradient_sees_the_forward_derivatives),
    {0},
};
