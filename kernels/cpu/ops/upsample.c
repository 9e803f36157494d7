#include "kernels/cpu/simd/typed_pointer.h"

/* Through all samples, row r of the small image becomes the `scale_h` rows from r * scale_h on. */
typedef struct UpsampleScaling {
    int64_t rows, columns; /* of the small image */
    int64_t scale_h, scale_w;
    int64_t channels;
} UpsampleScaling;

static UpsampleScaling scaling_of(Shape small, Shape large)
{
    return (UpsampleScaling){small.dims[0] * small.dims[1], small.dims[2],
                             large.dims[1] / small.dims[1], large.dims[2] / small.dims[2],
                             small.dims[3]};
}

static void upsample_rows(const void *context, Range rows)
{
    const Call *call = context;
    UpsampleScaling s = scaling_of(call->in[0].shape, call->out[0].shape);
    int64_t pixel_bytes = s.channels * type_bytes(call->in[0].shape.type);
    int64_t row_bytes = s.columns * s.scale_w * pixel_bytes;
    const char *x = (const char *)call->in[0].data + rows.first * s.columns * pixel_bytes;
    char *y = (char *)call->out[0].data + rows.first * s.scale_h * row_bytes;
    for (int64_t row = 0; row < rows.count; row++) {
        for (int64_t column = 0; column < s.columns; column++, x += pixel_bytes)
            for (int64_t j = 0; j < s.scale_w; j++, y += pixel_bytes)
                memcpy(y, x, pixel_bytes);
        for (int64_t i = 1; i < s.scale_h; i++, y += row_bytes)
            memcpy(y, y - row_bytes, row_bytes);
    }
}

void CPU_KERNEL(upsample)(const Call *call, CpuLaunch *launch)
{
    int64_t rows = scaling_of(call->in[0].shape, call->out[0].shape).rows;
    for_each_range(launch, rows, shape_elements(call->out[0].shape) / rows, upsample_rows, call);
}

INLINE Vector block_sum(TypedPointer dy, int64_t corner, const UpsampleScaling *s, int64_t left)
{
    Vector sum = {0};
    for (int64_t i = 0; i < s->scale_h; i++)
        for (int64_t j = 0; j < s->scale_w; j++)
            sum += typed_load(dy, corner + (i * s->columns * s->scale_w + j) * s->channels, left);
    return sum;
}

static void sum_blocks(const void *context, Range rows)
{
    const Call *call = context;
    const UpsampleScaling s = scaling_of(call->out[0].shape, call->in[0].shape);
    TypedPointer dy = typed_of(&call->in[0]);
    TypedPointer dx = typed_of(&call->out[0]);
    for (int64_t row = rows.first; row < rows.first + rows.count; row++) {
        for (int64_t column = 0; column < s.columns; column++) {
            int64_t corner = (row * s.scale_h * s.columns + column) * s.scale_w * s.channels;
            int64_t at = (row * s.columns + column) * s.channels;
            for (int64_t c = 0; c < s.channels; c += LANES)
                typed_store(dx, at + c, block_sum(dy, corner + c, &s, s.channels - c),
                            s.channels - c);
        }
    }
}

void CPU_KERNEL(upsample_gradient)(const Call *call, CpuLaunch *launch)
{
    int64_t rows = scaling_of(call->out[0].shape, call->in[0].shape).rows;
    for_each_range(launch, rows, shape_elements(call->in[0].shape) / rows, sum_blocks, call);
}
