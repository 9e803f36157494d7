#include "kernels/cpu/simd/typed_pointer.h"

INLINE void copy_row(TypedPointer to, TypedPointer from, int64_t count)
{
    int64_t i = 0;
#pragma GCC unroll 2
    for (; i + LANES <= count; i += LANES)
        typed_store(to, i, typed_load(from, i, LANES), LANES);
    if (i < count)
        typed_store(to, i, typed_load(from, i, count - i), count - i);
}

void typed_copy_rows(TypedPointer to, int64_t to_stride, TypedPointer from, int64_t from_stride,
                     int64_t rows, int64_t columns)
{
    for (int64_t row = 0; row < rows; row++) {
        void *target = typed_from(to, row * to_stride).data;
        void *source = typed_from(from, row * from_stride).data;
        if (to.bf16 && from.bf16)
            memmove(target, source, columns * sizeof(uint16_t));
        else if (to.bf16)
            copy_row((TypedPointer){target, true}, (TypedPointer){source, false}, columns);
        else if (from.bf16)
            copy_row((TypedPointer){target, false}, (TypedPointer){source, true}, columns);
        else
            copy_row((TypedPointer){target, false}, (TypedPointer){source, false}, columns);
    }
}

static void cast_elements(const void *context, Range range)
{
    const Call *call = context;
    typed_copy(typed_from(typed_of(&call->out[0]), range.first),
               typed_from(typed_of(&call->in[0]), range.first), range.count);
}

void CPU_KERNEL(cast)(const Call *call, CpuLaunch *launch)
{
    for_each_range(launch, shape_elements(call->in[0].shape), 1, cast_elements, call);
}
