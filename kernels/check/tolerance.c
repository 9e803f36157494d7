#include "kernels/check/tolerance.h"

#include "base/half.h"
#include "kernels/norm_conv.h"
#include "kernels/sequence.h"
#include "kernels/update.h"

#include <float.h>

/* The update has no long sums in f32: 32 units in the last place. */
#define UPDATE_TOLERANCE 0x1p-18
/* Any order of summing some thousand terms stays well below this, and stray tf32 does not. */
#define F32_TOLERANCE 0x1p-14
/* Two truncated factors cost 2^-9, and a sum may cancel to a quarter. */
#define TF32_TOLERANCE 0x1p-7
/* Twice the step by which two nearly equal numbers can round apart. */
#define BF16_TOLERANCE 0x1p-6
#define F16_TOLERANCE 0x1p-9
/* For kernels that may also round what lies between two matmuls. */
#define CHAINED_MATMULS 4
/* The part of a fused pool's windows in which two values may be too close to call. */
#define ARGMAX_TOLERANCE 0x1p-9
/* Another dropout mask changes the norm of a small tensor by about a tenth. */
#define MASK_TOLERANCE 0.5

/* The exceptions. A kernel that is in no list has the tolerance of its type. In an exact one,
 * each element is a copy or one operation that IEEE 754 defines to the bit. */
static const KernelId exact_kernels[] = {KERNEL_NORMALIZE, KERNEL_CAST,          KERNEL_ADD,
                                         KERNEL_MAX_POOL,  KERNEL_DROPOUT,       KERNEL_TRANSPOSE,
                                         KERNEL_GATHER,    KERNEL_BROADCAST_ADD, KERNEL_MULTIPLY,
                                         KERNEL_SPLICE,    KERNEL_CACHE_STORE};
static const KernelId update_kernels[] = {KERNEL_ACCUMULATE,
                                          KERNEL_ADD_STATS,
                                          KERNEL_OVERFLOW_CHECK,
                                          KERNEL_DEQUANTIZE,
                                          KERNEL_CLIP,
                                          KERNEL_SGD,
                                          KERNEL_ADAMW,
                                          KERNEL_DIRECTION,
                                          KERNEL_TRUST,
                                          KERNEL_EMA,
                                          KERNEL_RUNNING_STATISTICS};
static const KernelId matmul_kernels[] = {KERNEL_CONV, KERNEL_CONV_INPUT_GRADIENT,
                                          KERNEL_CONV_WEIGHT_GRADIENT, KERNEL_MATMUL,
                                          KERNEL_MATVEC};
static const KernelId chained_kernels[] = {KERNEL_ATTENTION, KERNEL_ATTENTION_GRADIENT,
                                           KERNEL_VOCABULARY_LOSS, KERNEL_NORM_CONV,
                                           KERNEL_NORM_CONV_GRADIENT};
static const KernelId row_sum_kernels[] = {KERNEL_BIAS_GRADIENT, KERNEL_BATCH_NORM_GRADIENT,
                                           KERNEL_GROUP_NORM_GRADIENT, KERNEL_LAYER_NORM_GRADIENT,
                                           KERNEL_RESIDUAL_NORM_GRADIENT};

static bool is_among(KernelId kernel, const KernelId *list, int count)
{
    while (count > 0 && list[count - 1] != kernel)
        count--;
    return count > 0;
}
#define IS_AMONG(call, list) is_among((call)->kernel, list, COUNT_OF(list))

static double element(const void *data, DataType type, int64_t index)
{
    if (type == TYPE_F64)
        return ((const double *)data)[index];
    if (type == TYPE_F32)
        return ((const float *)data)[index];
    return low_precision_to_float(type, ((const uint16_t *)data)[index]);
}

static double norm(const void *data, Shape shape)
{
    double squares = 0;
    for (int64_t i = 0, count = shape_elements(shape); i < count; i++) {
        double value = element(data, shape.type, i);
        squares += value * value;
    }
    return sqrt(squares);
}

/* Below FLT_MIN, one side may flush to zero. A NaN counts as infinitely far. */
static double relative(double difference, double scale)
{
    double size = fabs(difference) <= FLT_MIN ? 0 : fabs(difference) / scale;
    return isnan(size) ? INFINITY : size;
}

/* `flushed` is what a denormal input may become on the side that keeps it. */
static double tensor_distance(const void *found, const void *expected, Shape shape, double scale,
                              double flushed)
{
    double farthest = 0;
    for (int64_t i = 0, count = shape_elements(shape); i < count; i++) {
        double a = element(found, shape.type, i), b = element(expected, shape.type, i);
        if (!isfinite(a) || !isfinite(b))
            farthest = a == b || (isnan(a) && isnan(b)) ? farthest : INFINITY;
        else if (fabs(a - b) > farthest && (b != 0 || fabs(a) > flushed))
            farthest = fabs(a - b);
        if (fabs(b) > scale)
            scale = fabs(b);
    }
    return relative(farthest, scale);
}

static double unequal_part(const uint8_t *found, const uint8_t *expected, int64_t bytes)
{
    if (memcmp(found, expected, bytes) == 0)
        return 0;
    int64_t unequal = 0;
    for (int64_t i = 0; i < bytes; i++)
        unequal += found[i] != expected[i];
    return (double)unequal / (double)bytes;
}

/* Of the exponents, only the highest is promised. */
static double step_stats_distance(const StepStats *found, const StepStats *expected)
{
    int top = NOT_FINITE_EXPONENT;
    while (top > 0 && !found->exponents[top] && !expected->exponents[top])
        top--;
    if (top && (!found->exponents[top] || !expected->exponents[top]))
        return INFINITY;
    double total = exact_value(&expected->squared_norms);
    return relative(exact_value(&found->squared_norms) - total, total);
}

static double state_distance(const StepState *found, const StepState *expected)
{
    if (memcmp(found, expected, offsetof(StepState, learning_rate)) != 0 ||
        found->pending_signals != expected->pending_signals || found->apply != expected->apply)
        return INFINITY;
#define DISTANCE(member) relative(found->member - expected->member, fabs((double)expected->member))
    double farthest = fmax(fmax(DISTANCE(gradient_scale), DISTANCE(gradient_norm)),
                           fmax(DISTANCE(micro_batch_squared_norms), DISTANCE(clip_factor)));
    for (int i = 0; i < METRIC_COUNT; i++)
        farthest = fmax(farthest, DISTANCE(metrics[i]));
#undef DISTANCE
    return farthest;
}

static double tolerance_of(const Call *call)
{
    if (IS_AMONG(call, exact_kernels))
        return 0;
    if (IS_AMONG(call, update_kernels))
        return UPDATE_TOLERANCE;
    bool is_chain = IS_AMONG(call, chained_kernels);
    double factor = is_chain ? CHAINED_MATMULS : 1;
    if (call->in[0].shape.type == TYPE_BF16 || call->out[0].shape.type == TYPE_BF16)
        return factor * BF16_TOLERANCE;
    if (call->in[0].shape.type == TYPE_F16 || call->out[0].shape.type == TYPE_F16)
        return factor * F16_TOLERANCE;
    bool uses_tf32 = call->tf32 && (is_chain || IS_AMONG(call, matmul_kernels));
    return uses_tf32 ? factor * TF32_TOLERANCE : F32_TOLERANCE;
}

/* The gradient of a bias or weight sums the rows of dy, and in front of a norm that sum is zero but
 * for rounding. So it is measured against what it would be if nothing cancelled. */
static double least_scale(const Call *call, Shape output)
{
    /* Below this, the steps of an f16 get no finer. */
    if (output.type == TYPE_F16)
        return HALF_MIN_NORMAL;
    /* Its dy has yet to pass through the conv weight. */
    if (call->kernel == KERNEL_NORM_CONV_GRADIENT && output.rank == 1) {
        const Tensor *w = &call->in[1 + NORM_CONV_W];
        return norm(call->in[0].data, call->in[0].shape) * norm(w->data, w->shape) /
               sqrt((double)(w->shape.dims[0] * output.dims[0]));
    }
    if (call->kernel == KERNEL_SUM_AXIS && !call->in[1].data)
        return norm(call->in[0].data, call->in[0].shape) / sqrt((double)shape_elements(output));
    if (!IS_AMONG(call, row_sum_kernels) || output.rank != 1)
        return 0;
    return norm(call->in[0].data, call->in[0].shape) / sqrt((double)output.dims[0]);
}

static Mismatch of_output(const Call *call, int output, const void *found, const void *expected)
{
    Shape shape = call->out[output].shape;
    bool is_dropout = call->kernel == KERNEL_DROPOUT;
    double flushed =
        is_dropout ? ((const DropoutParameters *)call->parameters)->scale * FLT_MIN : 0;
    if (shape.type == TYPE_F32 || shape.type == TYPE_F64 || type_is_low_precision(shape.type))
        return (Mismatch){
            tensor_distance(found, expected, shape, least_scale(call, shape), flushed),
            tolerance_of(call), output};
    if (call->kernel == KERNEL_OVERFLOW_CHECK || call->kernel == KERNEL_CLIP)
        return (Mismatch){state_distance(found, expected), UPDATE_TOLERANCE, output};
    bool adds_micro_batches =
        call->kernel == KERNEL_ACCUMULATE || call->kernel == KERNEL_DEQUANTIZE;
    if (adds_micro_batches && shape.type == TYPE_U8)
        return (Mismatch){step_stats_distance(found, expected), F32_TOLERANCE, output};
    return (Mismatch){unequal_part(found, expected, shape_bytes(shape)),
                      call->kernel == KERNEL_BATCH_NORM ? ARGMAX_TOLERANCE : 0, output};
}

static Mismatch worse(Mismatch a, Mismatch b)
{
    return mismatch_share(b) > mismatch_share(a) ? b : a;
}

/* A tensor of attention and its gradient. */
typedef struct ValueAndGradient {
    const void *values;
    const void *gradients;
    int64_t stride;
} ValueAndGradient;

/* How far value . gradient differs between the two in any column of the keys, against the terms of
 * those sums. A column of the keys stands against that column of each head in its group. */
static double imbalance(const Call *call, ValueAndGradient by_query, ValueAndGradient by_key)
{
    AttentionOperands operands = attention_operands(call->in);
    int64_t size = operands.width / ((const AttentionParameters *)call->parameters)->heads;
    DataType type = call->in[0].shape.type;
    double worst = 0;
    for (int64_t column = 0; column < operands.width / operands.group; column++) {
        double balance = 0, squares = 0;
        for (int64_t row = 0; row < call->in[0].shape.dims[0]; row++) {
            for (int64_t member = 0; member <= operands.group; member++) {
                bool is_key = member == operands.group;
                int64_t head = column / size * operands.group + member;
                ValueAndGradient of = is_key ? by_key : by_query;
                int64_t i = row * of.stride + (is_key ? column : head * size + column % size);
                double term = element(of.values, type, i) * element(of.gradients, type, i);
                balance += is_key ? -term : term;
                squares += term * term;
            }
        }
        worst = fmax(worst, relative(balance, sqrt(squares)));
    }
    return worst;
}

/* Whatever the mask, y = P v and dv = P' dy, so y . dy = v . dv in each column, provided that the
 * gradient drops what the forward pass dropped. Likewise q . dq = k . dk. */
static Mismatch of_balances(const Call *call, const Call *found)
{
    AttentionOperands given = attention_operands(call->in), made = attention_operands(found->out);
    ValueAndGradient q = {given.part[0], made.part[0], given.stride};
    ValueAndGradient k = {given.part[1], made.part[1], given.key_stride};
    ValueAndGradient v = {given.part[2], made.part[2], given.key_stride};
    ValueAndGradient y = {call->in[ATTENTION_Y].data, call->in[ATTENTION_DY].data, given.width};
    return (Mismatch){fmax(imbalance(call, y, v), imbalance(call, q, k)), tolerance_of(call), 0};
}

/* A library's fused attention may draw its own dropout mask. What remains to be checked is the
 * size of the results, and what no mask changes. */
static Mismatch under_another_mask(const Call *call, const Call *found, const Call *expected)
{
    Mismatch worst = call->kernel == KERNEL_ATTENTION
                         ? of_output(call, 1, found->out[1].data, expected->out[1].data)
                         : of_balances(call, found);
    for (int i = 0; i < MAX_OUTPUTS; i++) {
        if (!call->out[i].data || !type_is_low_precision(call->out[i].shape.type))
            continue;
        double usual = norm(expected->out[i].data, call->out[i].shape);
        double size = relative(norm(found->out[i].data, call->out[i].shape) - usual, usual);
        if (size > MASK_TOLERANCE)
            worst = worse(worst, (Mismatch){size, MASK_TOLERANCE, i});
    }
    return worst;
}

static bool may_have_own_mask(const Call *call)
{
    return (call->kernel == KERNEL_ATTENTION || call->kernel == KERNEL_ATTENTION_GRADIENT) &&
           type_is_low_precision(call->in[0].shape.type) &&
           ((const AttentionParameters *)call->parameters)->dropout.threshold;
}

/* Weights that agree may still round apart, so the copy is compared with the device's own. */
static Mismatch of_low_precision_copy(const Call *call, const Call *found)
{
    Shape shape = call->out[OPTIMIZER_LOW_PRECISION].shape;
    int64_t count = shape_elements(shape), unequal = 0;
    const float *weights = found->out[0].data;
    weights += shape_elements(call->out[0].shape) - count;
    const uint16_t *low_precision = found->out[OPTIMIZER_LOW_PRECISION].data;
    for (int64_t i = 0; i < count; i++)
        unequal += low_precision[i] != float_to_low_precision(shape.type, weights[i]);
    return (Mismatch){(double)unequal / (double)count, 0, OPTIMIZER_LOW_PRECISION};
}

static bool any_f16_overflowed(const Tensor *tensors, int count)
{
    for (const Tensor *tensor = tensors; tensor < tensors + count; tensor++)
        if (tensor->data && tensor->shape.type == TYPE_F16 &&
            !isfinite(norm(tensor->data, tensor->shape)))
            return true;
    return false;
}

/* The output that is a StepStats, in a sum of gradients that are not all finite; else -1. */
static int overflowed_step_stats(const Call *expected)
{
    if (expected->kernel != KERNEL_ACCUMULATE && expected->kernel != KERNEL_DEQUANTIZE)
        return -1;
    int output = expected->kernel == KERNEL_ACCUMULATE ? 1 : 2;
    const StepStats *step_stats = expected->out[output].data;
    return step_stats && step_stats->exponents[NOT_FINITE_EXPONENT] ? output : -1;
}

Mismatch mismatch_of(const Call *call, const Call *found, const Call *expected)
{
    /* How far an overflow spreads depends on the algorithm. Its step is repeated, so all that
     * counts is that the sum of gradients reports it. */
    if (any_f16_overflowed(call->in, MAX_INPUTS) || any_f16_overflowed(expected->out, MAX_OUTPUTS))
        return (Mismatch){.tolerance = tolerance_of(call)};
    int output = overflowed_step_stats(expected);
    if (output >= 0) {
        const StepStats *step_stats = found->out[output].data;
        return (Mismatch){!step_stats->exponents[NOT_FINITE_EXPONENT], 0, output};
    }
    if (may_have_own_mask(call))
        return under_another_mask(call, found, expected);
    bool is_optimizer = call->kernel == KERNEL_SGD || call->kernel == KERNEL_ADAMW;
    Mismatch worst = {.tolerance = tolerance_of(call)};
    for (int i = 0; i < MAX_OUTPUTS; i++)
        if (call->out[i].data)
            worst =
                worse(worst, is_optimizer && i == OPTIMIZER_LOW_PRECISION
                                 ? of_low_precision_copy(call, found)
                                 : of_output(call, i, found->out[i].data, expected->out[i].data));
    return worst;
}
