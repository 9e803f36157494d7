#include "kernels/cuda/gemm.h"

bool cuda_matmul_kernel(Pass *pass, const Call *call, Error *err)
{
    const MatmulParameters *parameters = call->parameters;
    Shape a = call->in[0].shape;
    Gemm gemm = {
        .y = matrix_of(call->out[0], false),
        .a = matrix_of(call->in[0], parameters->transpose_a),
        .b = matrix_of(call->in[1], parameters->transpose_b),
        .m = shape_rows(call->out[0].shape),
        .n = shape_columns(call->out[0].shape),
        .k = parameters->transpose_a ? shape_rows(a) : shape_columns(a),
        .alpha = 1,
        .tf32 = call->tf32,
    };
    return gemm_queue(pass, &gemm, err);
}
