#include "kernels/cpu/gemm/packed.h"

/* A vector is the same for every row. */
static MatrixView view_of_tensor(const Tensor *tensor)
{
    return (MatrixView){typed_of(tensor),
                        tensor->shape.rank > 1 ? shape_columns(tensor->shape) : 0};
}

void CPU_KERNEL(matmul)(const Call *call, CpuLaunch *launch)
{
    const MatmulParameters *parameters = call->parameters;
    const Tensor *y = &call->out[0];
    const PackedGemm gemm = {
        .y = view_of_tensor(y),
        .a = {view_of_tensor(&call->in[0]), parameters->transpose_a},
        .b = {view_of_tensor(&call->in[1]), parameters->transpose_b},
        .rows = shape_rows(y->shape),
        .columns = shape_columns(y->shape),
        .depth = shape_elements(call->in[0].shape) / shape_rows(y->shape),
        .addend = view_of_tensor(&call->in[2]),
        .alpha = parameters->alpha,
    };
    if (skinny_suits(&gemm))
        skinny_multiply(launch, &gemm);
    else
        packed_multiply(launch, &gemm);
}
