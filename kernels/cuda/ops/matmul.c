#include "kernels/cuda/ops/elementwise.h"
#include "kernels/cuda/vendor/gemm.h"

static bool repeat_bias(LaunchContext *context, void *y, Shape shape, const float *bias, Error *err)
{
    RepeatArguments a = {y, bias, shape_elements(shape), shape_columns(shape)};
    return launch_elementwise(context, "repeat", vector_format(shape.type, a.columns), a.count, &a,
                              err);
}

/* cuBLASLt wants the bias in y's type. Where it has no such epilogue, the matmul adds to a y that
 * is full of the bias, which rounds no more often. */
static bool prepare_bias(Gemm *gemm, LaunchContext *context, const Call *call, Error *err)
{
    Tensor y = call->out[0];
    const float *bias = call->in[2].data;
    bool takes;
    gemm->biased = true;
    if (!gemm_takes_bias(&takes, context, gemm, err))
        return false;
    if (!takes) {
        gemm->biased = false;
        gemm->accumulate = true;
        return repeat_bias(context, y.data, y.shape, bias, err);
    }
    gemm->bias = bias;
    if (y.shape.type == TYPE_F32)
        return true;
    Shape row = SHAPE(y.shape.type, gemm->n);
    void *narrowed = launch_scratch(context, shape_bytes(row));
    gemm->bias = narrowed;
    return repeat_bias(context, narrowed, row, bias, err);
}

bool cuda_matmul_kernel(LaunchContext *context, const Call *call, Error *err)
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
        .alpha = parameters->alpha != 0 ? parameters->alpha : 1,
        .tf32 = call->tf32,
    };
    Tensor addend = call->in[2];
    if (addend.shape.rank == 1)
        return prepare_bias(&gemm, context, call, err) && gemm_queue(context, &gemm, err);
    gemm.accumulate = addend.data != NULL;
    gemm.addend = addend.data;
    return gemm_queue(context, &gemm, err);
}
