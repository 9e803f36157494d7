/* A vector times a weight, which is read once and in the order that it lies in. Memory bandwidth
 * is the bound, so each thread follows long streams and prefetches far along them. */
#include "kernels/cpu/decode/rows.h"
#include "kernels/cpu/simd/row_sum.h"

enum {
    STREAMS = 2, /* rows of a weight [N, K] whose sums are computed together */
    AHEAD_BYTES = 4096,
    SLICE_ROWS = 64, /* of a weight [K, N], in one partial sum */
};

typedef struct Matvec {
    float *y;
    const float *x, *addend;
    MatrixView w;
    float alpha;
    int64_t inputs, outputs; /* K and N */
    float *partials;         /* [slices, N] */
} Matvec;

/* Adds up to LINE_FLOATS more terms of each row's dot product. */
INLINE void add_line(Vector sums[STREAMS][LINE_VECTORS], const float *x,
                     const TypedPointer rows[STREAMS], int64_t k, int64_t count)
{
    UNROLL
    for (int v = 0; v < LINE_VECTORS; v++) {
        int64_t remaining = count - v * LANES;
        if (remaining <= 0)
            break;
        Vector factors = vector_load(x + k + v * LANES, remaining);
        UNROLL
        for (int s = 0; s < STREAMS; s++)
            sums[s][v] = vector_multiply_add(factors, typed_load(rows[s], k + v * LANES, remaining),
                                             sums[s][v]);
    }
}

INLINE void dot_rows(const Matvec *m, const int64_t outputs[STREAMS], bool bf16)
{
    const int64_t inputs = m->inputs;
    TypedPointer rows[STREAMS];
    UNROLL
    for (int s = 0; s < STREAMS; s++)
        rows[s] = typed_from((TypedPointer){m->w.pointer.data, bf16}, outputs[s] * inputs);
    Vector sums[STREAMS][LINE_VECTORS] = {0};
    int64_t k = 0;
    for (; k + 2 * LINE_FLOATS <= inputs; k += 2 * LINE_FLOATS) {
        UNROLL
        for (int s = 0; s < STREAMS; s++)
            typed_prefetch_range(rows[s], k + AHEAD_BYTES / (bf16 ? 2 : 4), 2 * LINE_FLOATS);
        add_line(sums, m->x, rows, k, LINE_FLOATS);
        add_line(sums, m->x, rows, k + LINE_FLOATS, LINE_FLOATS);
    }
    for (; k < inputs; k += LINE_FLOATS)
        add_line(sums, m->x, rows, k, inputs - k);
    float results[STREAMS];
    UNROLL
    for (int s = 0; s < STREAMS; s++) {
        RowSum sum = {0};
        UNROLL
        for (int v = 0; v < LINE_VECTORS; v++)
            row_sum_add(&sum, v * LANES, sums[s][v]);
        results[s] = m->alpha * (float)row_sum_total(sum) + (m->addend ? m->addend[outputs[s]] : 0);
    }
    UNROLL
    for (int s = 0; s < STREAMS; s++)
        m->y[outputs[s]] = results[s];
}

/* For a weight [N, K]. Each stream has a part of the rows; one that has run out repeats the first
 * stream's row. */
static void dot_range(const void *context, Range rows)
{
    const Matvec *m = context;
    const int64_t each = divide_up(rows.count, STREAMS);
    for (int64_t i = 0; i < each; i++) {
        int64_t outputs[STREAMS];
        for (int s = 0; s < STREAMS; s++)
            outputs[s] = rows.first + i + (s * each + i < rows.count ? s * each : 0);
        if (m->w.pointer.bf16)
            dot_rows(m, outputs, true);
        else
            dot_rows(m, outputs, false);
    }
}

INLINE void sum_slice(const Matvec *m, int64_t slice, bool bf16)
{
    const MatrixView w = {{m->w.pointer.data, bf16}, m->outputs};
    const int64_t end = smaller((slice + 1) * SLICE_ROWS, m->inputs);
    float *partial = m->partials + slice * m->outputs;
    memset(partial, 0, m->outputs * sizeof *partial);
    for (int64_t k = slice * SLICE_ROWS; k < end; k++)
        add_weighted_rows(partial, m->x + k, view_from(w, k, 0), 1, m->outputs,
                          AHEAD_BYTES / (bf16 ? 2 : 4));
}

/* For a weight [K, N]. Threads share its rows, since its columns are not contiguous. */
static void sum_slices(const void *context, Range slices)
{
    const Matvec *m = context;
    for (int64_t slice = slices.first; slice < slices.first + slices.count; slice++) {
        if (m->w.pointer.bf16)
            sum_slice(m, slice, true);
        else
            sum_slice(m, slice, false);
    }
}

static void add_partials(const void *context, Range columns)
{
    const Matvec *m = context;
    const int64_t end = columns.first + columns.count;
    for (int64_t c = columns.first; c < end; c += LANES) {
        Vector sum = vector_of(0);
        for (int64_t slice = 0; slice * SLICE_ROWS < m->inputs; slice++)
            sum += vector_load(m->partials + slice * m->outputs + c, end - c);
        sum *= m->alpha;
        if (m->addend)
            sum += vector_load(m->addend + c, end - c);
        vector_store(m->y + c, sum, end - c);
    }
}

void CPU_KERNEL(matvec)(const Call *call, CpuLaunch *launch)
{
    const MatmulParameters *parameters = call->parameters;
    Matvec m = {.y = call->out[0].data,
                .x = call->in[0].data,
                .addend = call->in[2].data,
                .w = {typed_of(&call->in[1]), shape_columns(call->in[1].shape)},
                .alpha = parameters->alpha != 0 ? parameters->alpha : 1,
                .inputs = shape_elements(call->in[0].shape),
                .outputs = shape_elements(call->out[0].shape)};
    if (parameters->transpose_b) {
        for_each_range(launch, m.outputs, m.inputs, dot_range, &m);
        return;
    }
    const int64_t slices = divide_up(m.inputs, SLICE_ROWS);
    m.partials = SCRATCH_NEW(&launch->shared, float, slices *m.outputs);
    for_each_range(launch, slices, SLICE_ROWS * m.outputs, sum_slices, &m);
    for_each_range(launch, m.outputs, slices, add_partials, &m);
}
