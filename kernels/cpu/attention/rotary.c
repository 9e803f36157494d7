/* Rotary positions. */
#include "kernels/cpu/simd/typed_pointer.h"
#include "kernels/sequence.h"

/* Rotates the heads of one row of q or k. */
static void rotate_row(const Call *call, int part, int64_t row, const float *cosines)
{
    const TypedPointer x = typed_of(&call->in[part]), y = typed_of(&call->out[part]);
    const int64_t columns = shape_columns(call->in[part].shape);
    const int64_t pairs = shape_columns(call->in[ROTARY_TABLE].shape) / 2;
    const float sign = ((const RotaryParameters *)call->parameters)->inverse ? -1 : 1;
    for (int64_t head = row * columns; head < (row + 1) * columns; head += 2 * pairs) {
        for (int64_t i = 0; i < pairs; i += LANES) {
            Vector cosine = vector_load(cosines + i, pairs - i);
            Vector sine = vector_load(cosines + pairs + i, pairs - i) * sign;
            Vector a = typed_load(x, head + i, pairs - i);
            Vector b = typed_load(x, head + pairs + i, pairs - i);
            typed_store(y, head + i, a * cosine - b * sine, pairs - i);
            typed_store(y, head + pairs + i, b * cosine + a * sine, pairs - i);
        }
    }
}

static void rotate_rows(const void *context, Range rows)
{
    const Call *call = context;
    const int32_t *positions = call->in[ROTARY_POSITIONS].data;
    const float *table = call->in[ROTARY_TABLE].data;
    int64_t size = shape_columns(call->in[ROTARY_TABLE].shape);
    for (int64_t row = rows.first; row < rows.first + rows.count; row++)
        for (int part = 0; part < 2; part++)
            rotate_row(call, part, row, table + larger(positions[row], 0) * size);
}

void CPU_KERNEL(rotary)(const Call *call, CpuLaunch *launch)
{
    int64_t columns = shape_columns(call->in[0].shape) + shape_columns(call->in[1].shape);
    for_each_range(launch, shape_rows(call->in[0].shape), columns, rotate_rows, call);
}
