#include "kernels/general.h"
#include "kernels/update.h"

static int64_t tensor_bytes(Tensor tensor)
{
    return tensor.data ? shape_bytes(tensor.shape) : 0;
}

static bool reads_output(const Call *call, int output)
{
    if (call->kernel == KERNEL_ACCUMULATE)
        return !((const AccumulateParameters *)call->parameters)->overwrite;
    if (call->kernel == KERNEL_EMA)
        return true;
    if (call->kernel == KERNEL_DIRECTION)
        return output != 1;
    return (call->kernel == KERNEL_SGD || call->kernel == KERNEL_ADAMW) &&
           output != OPTIMIZER_LOW_PRECISION;
}

/* A window that is smaller than its stride passes over some of x. */
static int64_t covered_bytes(Tensor x, Shape y, const ConvParameters *conv)
{
    for (int i = 0; i < 2; i++)
        x.shape.dims[1 + i] = smaller(x.shape.dims[1 + i], y.dims[1 + i] * conv->window.size[i]);
    return tensor_bytes(x);
}

int64_t call_bytes(const Call *call)
{
    int64_t in[MAX_INPUTS];
    int64_t out[MAX_OUTPUTS];
    for (int i = 0; i < MAX_INPUTS; i++)
        in[i] = tensor_bytes(call->in[i]);
    for (int i = 0; i < MAX_OUTPUTS; i++)
        out[i] = tensor_bytes(call->out[i]) * (1 + reads_output(call, i));
    if (call->kernel == KERNEL_CONV)
        in[0] = covered_bytes(call->in[0], call->out[0].shape, call->parameters);
    if (call->kernel == KERNEL_CONV_WEIGHT_GRADIENT)
        in[1] = covered_bytes(call->in[1], call->in[0].shape, call->parameters);
    if (call->kernel == KERNEL_ACCUMULATE || call->kernel == KERNEL_DEQUANTIZE)
        in[0] = in[0] ? in[0] / call->in[0].shape.dims[1] * shape_elements(call->out[0].shape) : 0;
    if (call->kernel == KERNEL_GATHER)
        in[0] = smaller(in[0], out[0]);
    if (call->kernel == KERNEL_SCATTER && call->in[2].data == call->out[0].data)
        in[2] = out[0] = smaller(in[0], out[0]);
    const SpliceParameters *splice = call->parameters;
    for (int i = 0; call->kernel == KERNEL_SPLICE && i < splice->part_count; i++)
        in[i] = in[i] / splice->parts[i].columns * splice->parts[i].count;
    int64_t bytes = 0;
    for (int i = 0; i < MAX_INPUTS; i++)
        bytes += in[i] + (i < MAX_OUTPUTS ? out[i] : 0);
    return bytes;
}
