/* The copies between a norm_conv's tensors and its method's scratch. Full vectors of each type have
 * branch-free loops of their own. */
#include "kernels/cpu/conv/fused_pixels.h"
#include "kernels/cpu/gemm/pairs.h"

INLINE void load_lines(FusedNorms *fused, PixelSource source, const PixelBlock block,
                       bool adds_dmoments)
{
    for (int64_t line = 0; line < block.lines; line++) {
        float *to = block.data + line * block.line_step;
        for (int64_t first = 0; first < block.pixels; first += WORK_PER_PREFETCH) {
            int64_t end = smaller(first + WORK_PER_PREFETCH, block.pixels);
            fused_count_work(fused, end - first);
            for (int64_t i = first; i < end; i++)
                vector_store(to + i * LANES,
                             source_value(&source, line * block.pixels + i, adds_dmoments), LANES);
        }
    }
}

INLINE void load_any(FusedNorms *fused, PixelSource source, const PixelBlock *block,
                     bool adds_dmoments)
{
    if (source.left < LANES)
        load_lines(fused, source, *block, adds_dmoments);
    else if (source.first.bf16)
        load_lines(fused, source_whole(source, true), *block, adds_dmoments);
    else
        load_lines(fused, source_whole(source, false), *block, adds_dmoments);
}

void fused_load(FusedNorms *fused, ConvOperand operand, const PixelBlock *block)
{
    PixelSource source = source_of(fused, operand, block->pixel, block->channel);
    if (source.second.data)
        load_any(fused, source, block, true);
    else
        load_any(fused, source, block, false);
}

/* Past the last pixel, `nk` has room for a row of zeros. */
INLINE void load_pair(const PixelSource *source, float *nk, float *kn, int64_t pixel,
                      bool has_second, bool adds_dmoments)
{
    Vector first = source_value(source, pixel, adds_dmoments);
    Vector second = has_second ? source_value(source, pixel + 1, adds_dmoments) : vector_of(0);
    if (nk)
        vector_store(nk + pixel * (LANES / 2), pairs_of_neighbours(first, second), LANES);
    if (kn)
        vector_store(kn + pixel * (LANES / 2), pairs_of(first, second), LANES);
}

INLINE void load_pairs(FusedNorms *fused, PixelSource source, const PixelBlock block, float *nk,
                       bool adds_dmoments)
{
    for (int64_t first = 0; first < block.pixels; first += WORK_PER_PREFETCH) {
        int64_t end = smaller(first + WORK_PER_PREFETCH, block.pixels);
        fused_count_work(fused, end - first);
        for (int64_t i = first; i + 1 < end; i += 2)
            load_pair(&source, nk, block.data, i, true, adds_dmoments);
    }
    if (block.pixels % 2)
        load_pair(&source, nk, block.data, block.pixels - 1, false, adds_dmoments);
}

void fused_load_pairs(FusedNorms *fused, ConvOperand operand, const PixelBlock *block, float *nk)
{
    if (!NATIVE_BF16)
        return;
    PixelSource source = source_of(fused, operand, block->pixel, block->channel);
    source.first.bf16 = source.second.bf16 = true;
    if (source.second.data)
        load_pairs(fused, source, *block, nk, true);
    else
        load_pairs(fused, source, *block, nk, false);
}

INLINE Vector block_at_pixel(const PixelBlock *block, int64_t pixel)
{
    return vector_load(block->data + pixel * LANES, LANES);
}

INLINE void store_y(FusedNorms *fused, PixelTarget y, const PixelBlock block)
{
    for (int64_t first = 0; first < block.pixels; first += FLOAT_SUM_LENGTH) {
        int64_t count = smaller(FLOAT_SUM_LENGTH, block.pixels - first);
        fused_count_work(fused, count);
        Deviations even = {.first = store_output(y, first, block_at_pixel(&block, first))};
        Deviations odd = even;
        for (int64_t i = first + 1; i + 1 < first + count; i += 2) {
            deviations_add(&odd, store_output(y, i, block_at_pixel(&block, i)));
            deviations_add(&even, store_output(y, i + 1, block_at_pixel(&block, i + 1)));
        }
        if (count % 2 == 0)
            deviations_add(&odd, store_output(y, first + count - 1,
                                              block_at_pixel(&block, first + count - 1)));
        if (fused->moments)
            moments_add(&fused->moments[block.channel / LANES], deviations_join(even, odd), count);
    }
}

/* The arithmetic is that of norm.c, on what a convolution of its own would have stored. */
INLINE void store_normed(FusedNorms *fused, PixelTarget y, const PixelBlock block)
{
    const NormChannels state = fused->y_norm.state[block.channel / LANES];
    const ActivationSpec act = fused->y_norm.act;
    const ActivationSpec clamp = {ACTIVATION_NONE, act.low, act.high};
    TypedPointer residual =
        target_of(fused, fused->addend, y.stride, block.pixel, block.channel).pointer;
    residual.bf16 = y.pointer.bf16;
    Vector *z = (Vector *)block.data;
    for (int64_t first = 0; first < block.pixels; first += WORK_PER_PREFETCH) {
        const int64_t end = smaller(first + WORK_PER_PREFETCH, block.pixels);
        fused_count_work(fused, end - first);
        for (int64_t i = first; i < end; i++) {
            Vector value = vector_fma(target_round(y, z[i]) - state.mean, state.scale, state.bias);
            if (residual.data)
                value += typed_load(residual, i * y.stride, y.left);
            if (act.gated)
                z[i] = value;
            else
                target_store(y, i, activate(clamp, value));
        }
        if (!act.gated)
            continue;
        gated_values(act.gated, z + first, end - first);
        for (int64_t i = first; i < end; i++)
            target_store(y, i, z[i]);
    }
}

INLINE void store_any(FusedNorms *fused, PixelTarget y, const PixelBlock *block)
{
    if (fused->y_norm.state)
        store_normed(fused, y, *block);
    else
        store_y(fused, y, *block);
}

void fused_store_y(FusedNorms *fused, const PixelBlock *block)
{
    PixelTarget y = target_of(fused, fused->y, fused->out.channels, block->pixel, block->channel);
    assert(y.pointer.data);
    if (y.left < LANES)
        store_any(fused, y, block);
    else if (y.pointer.bf16)
        store_any(fused, target_whole(y, true, false), block);
    else if (LANES == LINE_FLOATS && y.streams)
        store_any(fused, target_whole(y, false, true), block);
    else
        store_any(fused, target_whole(y, false, false), block);
}

/* `plain` promises that dx is asked for, and that there is no addend. */
INLINE void store_gradient(NormSums *sums, const PixelSource *x, PixelTarget dx,
                           TypedPointer addend, const PixelBlock *block, int64_t pixel, bool plain)
{
    Vector d = typed_load(x->first, pixel * x->stride, x->left) - x->mean;
    Vector value = through_norm(sums, x, d, block_at_pixel(block, pixel));
    if (!plain && addend.data)
        value += typed_load(addend, pixel * x->stride, x->left);
    if (plain || dx.pointer.data)
        target_store(dx, pixel, value);
}

INLINE void store_dx(FusedNorms *fused, PixelSource x, PixelTarget dx, TypedPointer addend,
                     const PixelBlock block, bool plain)
{
    ChannelTotals *totals = &fused->norm.sums[block.channel / LANES];
    for (int64_t first = 0; first < block.pixels; first += FLOAT_SUM_LENGTH) {
        int64_t end = smaller(first + FLOAT_SUM_LENGTH, block.pixels);
        fused_count_work(fused, end - first);
        NormSums even = {0};
        NormSums odd = {0};
        for (int64_t i = first; i + 1 < end; i += 2) {
            store_gradient(&even, &x, dx, addend, &block, i, plain);
            store_gradient(&odd, &x, dx, addend, &block, i + 1, plain);
        }
        if (end % 2)
            store_gradient(&even, &x, dx, addend, &block, end - 1, plain);
        sums_carry(totals, (NormSums){even.dz + odd.dz, even.dz_d + odd.dz_d});
    }
}

static void store_da(FusedNorms *fused, PixelTarget dx, TypedPointer addend, const PixelBlock block)
{
    assert(dx.pointer.data);
    fused_count_work(fused, block.pixels);
    for (int64_t i = 0; i < block.pixels; i++) {
        Vector value = block_at_pixel(&block, i);
        target_store(dx, i,
                     addend.data ? value + typed_load(addend, i * dx.stride, dx.left) : value);
    }
}

void fused_store_dx(FusedNorms *fused, const PixelBlock *block)
{
    PixelTarget dx = target_of(fused, fused->dx, fused->in.channels, block->pixel, block->channel);
    TypedPointer addend =
        target_of(fused, fused->addend, fused->in.channels, block->pixel, block->channel).pointer;
    if (!fused->norm.state) {
        store_da(fused, dx, addend, *block);
        return;
    }
    PixelSource x = source_of(fused, OPERAND_INPUT, block->pixel, block->channel);
    if (dx.left < LANES || addend.data || !dx.pointer.data)
        store_dx(fused, x, dx, addend, *block, false);
    else if (dx.pointer.bf16)
        store_dx(fused, source_whole(x, true), target_whole(dx, true, false), addend, *block, true);
    else if (LANES == LINE_FLOATS && dx.streams)
        store_dx(fused, source_whole(x, false), target_whole(dx, false, true), addend, *block,
                 true);
    else
        store_dx(fused, source_whole(x, false), target_whole(dx, false, false), addend, *block,
                 true);
}

/* From the end, which is still in cache, to the start, which the next call reads first. */
void fused_add_moments_gradient(const FusedNorms *fused, Range pixels)
{
    enum { AHEAD = 1024 };
    const Norm norm = fused->norm;
    const TypedPointer x = fused->x;
    const TypedPointer dx = fused->dx;
    for (int64_t row = pixels.first + pixels.count - 1; row >= pixels.first; row--) {
        for (int64_t c = (norm.channels - 1) / LANES * LANES; c >= 0; c -= LANES) {
            const NormChannels *state = &norm.state[(uint64_t)c / LANES];
            int64_t at = row * norm.channels + c;
            int64_t left = norm.channels - c;
            typed_prefetch(x, at - AHEAD);
            typed_prefetch(dx, at - AHEAD);
            Vector d = typed_load(x, at, left) - state->mean;
            Vector through = vector_multiply_add(d, state->d_factor, state->offset);
            typed_store(dx, at, typed_load(dx, at, left) + through, left);
        }
    }
}
