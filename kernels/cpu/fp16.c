/* fp16 is emulated, to test it and to score a GPU's run. No kernel knows the type: a call's f16
 * inputs are widened into scratch, the f32 kernel runs, and its results are rounded. The bits are
 * therefore as portable as those of fp32. */
#include "base/half.h"
#include "kernels/cpu/kernel.h"
#include "kernels/sequence.h"
#include "kernels/update.h"

typedef struct Conversion {
    uint16_t *halves;
    float *floats;
} Conversion;

static void widen_range(const void *context, Range range)
{
    const Conversion conversion = *(const Conversion *)context;
#pragma omp simd
    for (int64_t i = range.first; i < range.first + range.count; i++)
        conversion.floats[i] = half_to_float(conversion.halves[i]);
}

static void round_range(const void *context, Range range)
{
    const Conversion conversion = *(const Conversion *)context;
#pragma omp simd
    for (int64_t i = range.first; i < range.first + range.count; i++)
        conversion.halves[i] = float_to_half(conversion.floats[i]);
}

static bool is_f16(const Tensor *tensor)
{
    return tensor->shape.type == TYPE_F16;
}

/* Does nothing unless `tensor` is f16. */
static void convert(CpuLaunch *launch, RangeFunction *direction, const Tensor *tensor,
                    float *floats)
{
    if (is_f16(tensor))
        for_each_range(launch, shape_elements(tensor->shape), 1, direction,
                       &(Conversion){tensor->data, floats});
}

/* While sizing there is no scratch, and a tensor without an address would count as absent. */
static Tensor f32_stand_in(CpuLaunch *launch, Tensor tensor)
{
    if (!is_f16(&tensor))
        return tensor;
    float *floats = SCRATCH_NEW(&launch->shared, float, shape_elements(tensor.shape));
    tensor.shape.type = TYPE_F32;
    return (Tensor){launch->sizing ? tensor.data : floats, tensor.shape};
}

/* The contract of residual_norm has the norm of z as it is stored. */
static void normalize_stored_z(const Isa *isa, const Call *call, const Call *wide,
                               CpuLaunch *launch)
{
    enum { WEIGHT = 3, NORM_BIAS };
    enum { Y, Z, MOMENTS };
    convert(launch, round_range, &call->out[Z], wide->out[Z].data);
    convert(launch, widen_range, &call->out[Z], wide->out[Z].data);
    const ResidualNormParameters *residual = call->parameters;
    LayerNormParameters parameters = {residual->epsilon, residual->is_rms};
    Call norm = {KERNEL_LAYER_NORM,
                 &parameters,
                 {wide->out[Z], wide->in[WEIGHT], wide->in[NORM_BIAS]},
                 .out = {wide->out[Y], wide->out[MOMENTS]}};
    isa->kernels[KERNEL_LAYER_NORM](&norm, launch);
}

static void run_in_f32(const Isa *isa, const Call *call, CpuLaunch *launch)
{
    Call wide = *call;
    for (int i = 0; i < MAX_INPUTS; i++) {
        wide.in[i] = f32_stand_in(launch, call->in[i]);
        convert(launch, widen_range, &call->in[i], wide.in[i].data);
    }
    for (int i = 0; i < MAX_OUTPUTS; i++)
        wide.out[i] = f32_stand_in(launch, call->out[i]);
    isa->kernels[call->kernel](&wide, launch);
    if (call->kernel == KERNEL_RESIDUAL_NORM && is_f16(&call->out[1]))
        normalize_stored_z(isa, call, &wide, launch);
    for (int i = 0; i < MAX_OUTPUTS; i++)
        convert(launch, round_range, &call->out[i], wide.out[i].data);
}

/* The low-precision copy is the end of the new weights, rounded. */
static void run_optimizer(const Isa *isa, const Call *call, CpuLaunch *launch)
{
    Call plain = *call;
    plain.out[OPTIMIZER_LOW_PRECISION] = (Tensor){0};
    isa->kernels[call->kernel](&plain, launch);
    const StepState *state = call->in[2].data;
    const Tensor *weights = &call->out[0], *copy = &call->out[OPTIMIZER_LOW_PRECISION];
    int64_t first = shape_elements(weights->shape) - shape_elements(copy->shape);
    if (!launch->sizing && state->apply)
        convert(launch, round_range, copy, (float *)weights->data + first);
}

static bool any_is_f16(const Tensor *tensors, int count)
{
    for (int i = 0; i < count; i++)
        if (is_f16(&tensors[i]))
            return true;
    return false;
}

void isa_run(const Isa *isa, const Call *call, CpuLaunch *launch)
{
    if (!any_is_f16(call->in, MAX_INPUTS) && !any_is_f16(call->out, MAX_OUTPUTS))
        isa->kernels[call->kernel](call, launch);
    else if (call->kernel == KERNEL_SGD || call->kernel == KERNEL_ADAMW)
        run_optimizer(isa, call, launch);
    else
        run_in_f32(isa, call, launch);
}
