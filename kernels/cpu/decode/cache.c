/* The key-value cache, and one query's attention to it. */
#include "kernels/cpu/decode/rows.h"
#include "kernels/cpu/simd/exponential.h"
#include "kernels/cpu/simd/row_sum.h"
#include "kernels/decode.h"

enum { AHEAD_FLOATS = 512 };

static void store_heads(const void *context, Range heads)
{
    const Call *call = context;
    const CacheSource from = cache_source(call);
    const int32_t *positions = call->in[3].data;
    const int64_t length = call->out[1].shape.dims[1];
    const int64_t size = call->out[1].shape.dims[2];
    for (int64_t head = heads.first; head < heads.first + heads.count; head++) {
        float *keys = (float *)call->out[0].data + head * length * size;
        float *values = (float *)call->out[1].data + head * length * size;
        for (int64_t t = 0; t < call->in[3].shape.dims[0]; t++) {
            const int64_t position = positions[t];
            if (position < 0)
                continue;
            const int64_t at = t * from.stride + head * size;
            float *key = keys + position / KEY_BLOCK * KEY_BLOCK * size + position % KEY_BLOCK;
            for (int64_t d = 0; d < size; d++)
                key[d * KEY_BLOCK] = from.k[at + d];
            memcpy(values + position * size, from.v + at, size * sizeof *values);
        }
    }
}

void CPU_KERNEL(cache_store)(const Call *call, CpuLaunch *launch)
{
    const int64_t *dims = call->out[1].shape.dims;
    for_each_range(launch, dims[0], 2 * call->in[3].shape.dims[0] * dims[2], store_heads, call);
}

/* Turns scores into e^(scale (score - largest)), and returns their sum. */
static float exponentiate(float *scores, int64_t count, float scale)
{
    Vector maxima = vector_of(-INFINITY);
    for (int64_t j = 0; j < count; j += LANES)
        maxima = vector_select(first_lanes(count - j),
                               vector_max(vector_load(scores + j, count - j), maxima), maxima);
    float largest = -INFINITY;
    for (int i = 0; i < LANES; i++)
        largest = maxima[i] > largest ? maxima[i] : largest;
    RowSum sum = {0};
    for (int64_t j = 0; j < count; j += LANES) {
        Vector shifted = (vector_load(scores + j, count - j) - largest) * scale;
        Vector exps = vector_first(exponential(shifted), count - j);
        vector_store(scores + j, exps, count - j);
        row_sum_add(&sum, j, exps);
    }
    return (float)row_sum_total(sum);
}

/* A piece is a head. A thread's pieces are neighbours, so it finds shared keys in its cache. */
static void attend_heads(const void *context, Worker *worker)
{
    const Call *call = context;
    const int64_t *dims = call->in[2].shape.dims;
    const int64_t length = dims[1];
    const int64_t size = dims[2];
    float *scores = SCRATCH_NEW(&worker->scratch, float, length);
    while (next_piece(worker)) {
        const int64_t count = *(const int32_t *)call->in[3].data + 1;
        const int64_t cached = worker->piece / (worker->pieces / dims[0]) * length * size;
        float *keys = (float *)call->in[1].data + cached;
        float *values = (float *)call->in[2].data + cached;
        const float *q = (const float *)call->in[0].data + worker->piece * size;
        float *y = (float *)call->out[0].data + worker->piece * size;

        memset(scores, 0, round_up(count, KEY_BLOCK) * sizeof *scores);
        for (int64_t j = 0; j < count; j += KEY_BLOCK)
            add_weighted_rows(scores + j, q, view_of((Matrix){keys + j * size, KEY_BLOCK}), size,
                              KEY_BLOCK, AHEAD_FLOATS);
        const float total = exponentiate(scores, count, 1 / sqrtf((float)size));
        memset(y, 0, size * sizeof *y);
        for (int64_t j = 0; j < count; j += KEY_BLOCK)
            add_weighted_rows(y, scores + j, view_of((Matrix){values + j * size, size}),
                              smaller(KEY_BLOCK, count - j), size, AHEAD_FLOATS);
        for (int64_t d = 0; d < size; d++)
            y[d] /= total;
    }
}

void CPU_KERNEL(cached_attention)(const Call *call, CpuLaunch *launch)
{
    int64_t heads = shape_columns(call->out[0].shape) / shape_columns(call->in[2].shape);
    for_each_piece(launch, heads, attend_heads, call);
}
