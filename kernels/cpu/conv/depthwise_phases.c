/* The loops of a depthwise convolution. Small windows have their own, which hold the weight and
 * its gradient in registers. The general loop takes a line in three passes, each with enough
 * independent sums to keep the FMA units busy: the convolution, the norm's work, and the weight's
 * gradient. */
#include "kernels/cpu/conv/depthwise.h"
#include "kernels/cpu/conv/fused_pixels.h"

enum { MAX_TAPS = 25 };

/* The constants that a copy of a loop is specialised to. With 0 rows, it takes any call. The
 * instruction set has a say in which is taken, so all must give the same bits. */
typedef struct DepthwiseVariant {
    int rows, taps;
    bool bf16;
} DepthwiseVariant;

/* Only AVX-512 loads and stores part of a vector cheaply. */
static bool fills_lanes(const FusedNorms *fused, const DepthwisePhase *phase)
{
    return LANES == 16 || fused->in.channels - phase->channel >= LANES;
}

INLINE PixelTarget target_in(PixelTarget target, DepthwiseVariant variant)
{
    if (variant.rows) {
        target.pointer.bf16 = variant.bf16;
        target.left = LANES == 16 ? target.left : LANES;
        target.streams = LANES == LINE_FLOATS && !variant.bf16 && target.streams;
    }
    return target;
}

INLINE int64_t cell_of(const DepthwisePhase *phase, int64_t row, int64_t tap)
{
    return row * phase->row_step + tap * phase->tap_step;
}

INLINE void load_taps(Vector *taps, const DepthwisePhase *phase, DepthwiseVariant variant)
{
#pragma GCC unroll 32
    for (int i = 0; i < variant.rows * variant.taps; i++)
        taps[i] = phase->weight[cell_of(phase, i / variant.taps, i % variant.taps)];
}

/* Each row of the window has its own sum, to shorten the dependency chain. */
INLINE Vector convolve(const DepthwisePhase *phase, const Vector *in, const Vector *taps,
                       DepthwiseVariant variant)
{
    Vector total = {0};
    UNROLL
    for (int64_t row = 0; row < variant.rows; row++) {
        Vector sum = in[row * phase->pitch] * taps[row * variant.taps];
        UNROLL
        for (int tap = 1; tap < variant.taps; tap++)
            sum = vector_multiply_add(in[row * phase->pitch + tap], taps[row * variant.taps + tap],
                                      sum);
        total = row ? total + sum : sum;
    }
    return total;
}

/* The same for any window, and a block of outputs that lie `step` apart in the plane. */
INLINE void convolve_block(Vector *to, const DepthwisePhase *phase, const Vector *in, int64_t step,
                           int64_t taps, int64_t spacing)
{
    Vector totals[DEPTHWISE_BLOCK] = {0};
    for (int64_t row = 0; taps && row < phase->rows; row++, in += phase->pitch) {
        const Vector *weight = phase->weight + cell_of(phase, row, 0);
        Vector sums[DEPTHWISE_BLOCK];
        UNROLL
        for (int i = 0; i < DEPTHWISE_BLOCK; i++)
            sums[i] = in[i * step] * *weight;
        for (int64_t tap = 1; tap < taps; tap++) {
            weight += phase->tap_step;
            UNROLL
            for (int i = 0; i < DEPTHWISE_BLOCK; i++)
                sums[i] = vector_multiply_add(in[i * step + tap * spacing], *weight, sums[i]);
        }
        UNROLL
        for (int i = 0; i < DEPTHWISE_BLOCK; i++)
            totals[i] = row ? totals[i] + sums[i] : sums[i];
    }
    UNROLL
    for (int i = 0; i < DEPTHWISE_BLOCK; i++)
        to[i] = totals[i];
}

/* Into phase->sums. */
static __attribute__((noinline)) void convolve_line(const DepthwisePhase *given, const Vector *in,
                                                    int64_t outputs)
{
    const DepthwisePhase phase = *given;
    for (int64_t i = 0; i < outputs; i += DEPTHWISE_BLOCK) {
        if (phase.in_step == 1)
            convolve_block(phase.sums + i, &phase, in + i, 1, phase.taps, phase.spacing);
        else
            convolve_block(phase.sums + i, &phase, in + i * phase.in_step, phase.in_step,
                           phase.taps, phase.spacing);
    }
}

/* Adds a line's terms, from phase->a, to phase->recent. */
static __attribute__((noinline)) void add_line_gradient(const DepthwisePhase *phase,
                                                        const Vector *in)
{
    for (int64_t first = 0; first < phase->rows * phase->taps; first += DEPTHWISE_BLOCK) {
        const Vector *cells[DEPTHWISE_BLOCK];
        Vector sums[DEPTHWISE_BLOCK];
        UNROLL
        for (int cell = 0; cell < DEPTHWISE_BLOCK; cell++) {
            cells[cell] = in + phase->offsets[first + cell];
            sums[cell] = phase->recent[first + cell];
        }
        for (int64_t i = 0; i < phase->outputs; i++) {
            UNROLL
            for (int cell = 0; cell < DEPTHWISE_BLOCK; cell++)
                sums[cell] = vector_multiply_add(cells[cell][i], phase->a[i], sums[cell]);
        }
        UNROLL
        for (int cell = 0; cell < DEPTHWISE_BLOCK; cell++)
            phase->recent[first + cell] = sums[cell];
    }
}

static void start_gradient(const DepthwisePhase *phase)
{
    int64_t cells = round_up(phase->rows * phase->taps, DEPTHWISE_BLOCK);
    memset(phase->recent, 0, cells * sizeof *phase->recent);
    memset(phase->offsets, 0, cells * sizeof *phase->offsets);
    for (int64_t row = 0; row < phase->rows; row++)
        for (int64_t tap = 0; tap < phase->taps; tap++)
            phase->offsets[row * phase->taps + tap] = row * phase->pitch + tap * phase->spacing;
}

static void finish_gradient(const DepthwisePhase *phase)
{
    for (int64_t row = 0; row < phase->rows; row++)
        for (int64_t tap = 0; tap < phase->taps; tap++)
            phase->gradient[cell_of(phase, row, tap)] += phase->recent[row * phase->taps + tap];
}

INLINE void add_weight_gradient(Vector *sums, const DepthwisePhase *phase, const Vector *in,
                                Vector a, DepthwiseVariant variant)
{
#pragma GCC unroll 32
    for (int i = 0; i < variant.rows * variant.taps; i++)
        sums[i] =
            vector_multiply_add(in[i / variant.taps * phase->pitch + i % variant.taps], a, sums[i]);
}

INLINE void forward(FusedNorms *fused, const DepthwisePhase *given, DepthwiseVariant variant)
{
    const DepthwisePhase phase = *given;
    const PixelTarget y = target_in(
        phase.unnormed
            ? (PixelTarget){typed_of_floats((float *)phase.unnormed), LANES, .left = LANES}
            : target_of(fused, fused->y, fused->out.channels, phase.pixel, phase.channel),
        variant);
    assert(y.pointer.data);
    const TypedPointer next = fused->y;
    Vector taps[MAX_TAPS];
    load_taps(taps, &phase, variant);
    int64_t height = divide_up(FLOAT_SUM_LENGTH, phase.outputs);
    for (int64_t top = 0; top < phase.lines; top += height) {
        int64_t end = smaller(top + height, phase.lines);
        fused_count_work(fused,
                         depthwise_work((end - top) * phase.outputs, phase.rows * phase.taps));
        /* Deviations are taken from a middle output: padding makes one at an edge untypical. */
        const Vector *middle =
            phase.in + (top + end) / 2 * phase.in_line + phase.outputs / 2 * phase.in_step;
        Vector origin = convolve(&phase, middle, taps, variant);
        if (!variant.rows && fused->moments) {
            convolve_line(given, middle, 1);
            origin = phase.sums[0];
        }
        Deviations sums = {.first = target_round(y, origin)};
        for (int64_t line = top; line < end; line++) {
            const Vector *in = phase.in + line * phase.in_line;
            const int64_t first = line * phase.outputs;
            if (!variant.rows)
                convolve_line(given, in, phase.outputs);
            for (int64_t i = first; i < first + phase.outputs; i++) {
                if (!y.streams)
                    typed_prefetch(next, phase.ahead + i * LANES);
                Vector value =
                    variant.rows ? convolve(&phase, in, taps, variant) : phase.sums[i - first];
                deviations_add(&sums, store_output(y, i, value));
                in += phase.in_step;
            }
        }
        if (fused->moments)
            moments_add(&fused->moments[phase.channel / LANES], sums, (end - top) * phase.outputs);
    }
}

INLINE void backward(FusedNorms *fused, const DepthwisePhase *given, DepthwiseVariant variant)
{
    const DepthwisePhase phase = *given;
    int64_t channels = fused->in.channels;
    const PixelTarget dx =
        target_in(target_of(fused, fused->dx, channels, phase.pixel, phase.channel), variant);
    const TypedPointer addend =
        target_of(fused, fused->addend, channels, phase.pixel, phase.channel).pointer;
    PixelSource x = source_of(fused, OPERAND_INPUT, phase.pixel, phase.channel);
    x.first.bf16 = variant.rows ? variant.bf16 : x.first.bf16;
    const TypedPointer next_x = {fused->x.data, x.first.bf16};
    const TypedPointer next_dx = {dx.streams ? fused->x.data : fused->dx.data, x.first.bf16};
    Vector taps[MAX_TAPS];
    Vector gradient[MAX_TAPS];
    load_taps(taps, &phase, variant);
#pragma GCC unroll 32
    for (int i = 0; i < variant.rows * variant.taps; i++)
        gradient[i] = vector_of(0);
    if (!variant.rows)
        start_gradient(given);
    NormSums sums = {0};
    int64_t ahead = phase.ahead;
    for (int64_t line = 0; line < phase.lines; line++) {
        fused_count_work(fused, depthwise_work(phase.outputs, phase.rows * phase.taps));
        const Vector *in = phase.in + line * phase.in_line;
        if (!variant.rows && fused->needs_da)
            convolve_line(given, in, phase.outputs);
        int64_t pixel = line * phase.line_step;
        for (int64_t i = 0; i < phase.outputs; i++, pixel += phase.step, ahead += LANES) {
            typed_prefetch(next_x, ahead);
            typed_prefetch(next_dx, ahead);
            Vector d = {0};
            if (variant.rows || x.first.data)
                d = typed_load(x.first, pixel * channels, dx.left) - x.mean;
            Vector da = variant.rows ? convolve(&phase, in + i, taps, variant) : phase.sums[i];
            Vector value = through_norm(&sums, &x, d, da);
            Vector a = activate(x.act, vector_fma(d, x.scale, x.bias));
            add_weight_gradient(gradient, &phase, in + i, a, variant);
            if (!variant.rows)
                phase.a[i] = a;
            if (!variant.rows && addend.data)
                value += typed_load(addend, pixel * channels, dx.left);
            if (variant.rows || dx.pointer.data)
                target_store(dx, pixel, value);
        }
        if (!variant.rows && fused->own_dw.data)
            add_line_gradient(given, in);
    }
#pragma GCC unroll 32
    for (int i = 0; i < variant.rows * variant.taps; i++)
        phase.gradient[cell_of(&phase, i / variant.taps, i % variant.taps)] += gradient[i];
    if (!variant.rows)
        finish_gradient(given);
    if (fused->norm.sums)
        sums_carry(&fused->norm.sums[phase.channel / LANES], sums);
}

/* Separate functions, since compilers are slow on one large one. */
#define LOOP(direction, rows, taps, result)                                                        \
    __attribute__((noinline)) static void direction##_##rows##x##taps(FusedNorms *fused,           \
                                                                      const DepthwisePhase *phase) \
    {                                                                                              \
        if (fused->result.bf16 && !phase->unnormed)                                                \
            direction(fused, phase, (DepthwiseVariant){rows, taps, true});                         \
        else                                                                                       \
            direction(fused, phase, (DepthwiseVariant){rows, taps, false});                        \
    }
LOOP(forward, 3, 3, y)
LOOP(forward, 5, 5, y)
LOOP(backward, 1, 1, x)
LOOP(backward, 1, 2, x)
LOOP(backward, 2, 1, x)
LOOP(backward, 2, 2, x)
LOOP(backward, 2, 3, x)
LOOP(backward, 3, 2, x)
LOOP(backward, 3, 3, x)

typedef void DepthwiseLoop(FusedNorms *fused, const DepthwisePhase *phase);

enum { SIDES = 6 };

/* By the window's rows and taps. */
static DepthwiseLoop *loop_for(DepthwiseLoop *const loops[SIDES][SIDES], const FusedNorms *fused,
                               const DepthwisePhase *phase)
{
    bool is_listed = phase->rows < SIDES && phase->taps < SIDES && phase->spacing == 1 &&
                     fills_lanes(fused, phase);
    return is_listed ? loops[phase->rows][phase->taps] : NULL;
}

void depthwise_forward(FusedNorms *fused, const DepthwisePhase *phase)
{
    static DepthwiseLoop *const loops[SIDES][SIDES] = {[3][3] = forward_3x3, [5][5] = forward_5x5};
    DepthwiseLoop *loop = loop_for(loops, fused, phase);
    if (loop)
        loop(fused, phase);
    else
        forward(fused, phase, (DepthwiseVariant){0});
}

/* At stride 2, the phases of 3x3 and 5x5 have the smaller windows. A whole 5x5 and its gradient
 * would not fit the registers. */
void depthwise_backward(FusedNorms *fused, const DepthwisePhase *phase)
{
    static DepthwiseLoop *const loops[SIDES][SIDES] = {
        [1] = {[1] = backward_1x1, backward_1x2},
        [2] = {[1] = backward_2x1, backward_2x2, backward_2x3},
        [3] = {[2] = backward_3x2, backward_3x3},
    };
    DepthwiseLoop *loop = loop_for(loops, fused, phase);
    if (loop && fused->x.data && fused->dx.data && !fused->addend.data)
        loop(fused, phase);
    else
        backward(fused, phase, (DepthwiseVariant){0});
}
