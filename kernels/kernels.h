/* The kernels that every back end provides, and what each computes.
 *
 * Tensors are f32 unless marked, and listed in the order of Call.in and Call.out; `?` marks an
 * optional one. [R, C] is any shape taken as rows of its last dimension. Outputs overlap no input
 * unless it says so, and every element of an output is written. A result depends on shapes and
 * values alone: not on addresses, timing or earlier calls. A NaN in gives a NaN out.
 *
 * The tensors that flow through a model (x, y, a, b, w, residual, and the gradients dx, dy, dz and
 * dw) are all f32, all bf16 or all f16 in a call; the last two are "low precision". Arithmetic is
 * always f32, and a low-precision result is rounded once, to nearest even, as it is stored. An f16
 * keeps its denormals, and overflows to infinity. */
#pragma once

#include "base/shape.h"

#include <math.h>

/* The registry. A back end defines cpu_NAME_kernel or cuda_NAME_kernel for each line. */
#define COMMON_KERNELS(X)                             \
    X(NORMALIZE, normalize)                           \
    X(CAST, cast)                                     \
    X(CONV, conv)                                     \
    X(CONV_INPUT_GRADIENT, conv_input_gradient)       \
    X(CONV_WEIGHT_GRADIENT, conv_weight_gradient)     \
    X(MATMUL, matmul)                                 \
    X(BIAS, bias)                                     \
    X(BIAS_GRADIENT, bias_gradient)                   \
    X(ACTIVATION, activation)                         \
    X(ACTIVATION_GRADIENT, activation_gradient)       \
    X(ADD, add)                                       \
    X(BROADCAST_ADD, broadcast_add)                   \
    X(MULTIPLY, multiply)                             \
    X(SUM_AXIS, sum_axis)                             \
    X(SPLICE, splice)                                 \
    X(MOMENTS, moments)                               \
    X(BATCH_NORM, batch_norm)                         \
    X(BATCH_NORM_GRADIENT, batch_norm_gradient)       \
    X(GROUP_NORM, group_norm)                         \
    X(GROUP_NORM_GRADIENT, group_norm_gradient)       \
    X(LAYER_NORM, layer_norm)                         \
    X(LAYER_NORM_GRADIENT, layer_norm_gradient)       \
    X(MAX_POOL, max_pool)                             \
    X(MAX_POOL_GRADIENT, max_pool_gradient)           \
    X(AVG_POOL, avg_pool)                             \
    X(AVG_POOL_GRADIENT, avg_pool_gradient)           \
    X(UPSAMPLE, upsample)                             \
    X(UPSAMPLE_GRADIENT, upsample_gradient)           \
    X(DROPOUT, dropout)                               \
    X(TRANSPOSE, transpose)                           \
    X(CROSS_ENTROPY, cross_entropy)                   \
    X(SQUARED_ERROR, squared_error)                   \
    X(BINARY_CROSS_ENTROPY, binary_cross_entropy)     \
    X(CLASS_SCORES, class_scores)                     \
    X(GATHER, gather)                                 \
    X(SCATTER, scatter)                               \
    X(RESIDUAL_NORM, residual_norm)                   \
    X(RESIDUAL_NORM_GRADIENT, residual_norm_gradient) \
    X(ROTARY, rotary)                                 \
    X(SWIGLU, swiglu)                                 \
    X(SWIGLU_GRADIENT, swiglu_gradient)               \
    X(ATTENTION, attention)                           \
    X(ATTENTION_GRADIENT, attention_gradient)         \
    X(VOCABULARY_LOSS, vocabulary_loss)               \
    X(MATVEC, matvec)                                 \
    X(CACHE_STORE, cache_store)                       \
    X(CACHED_ATTENTION, cached_attention)             \
    X(ACCUMULATE, accumulate)                         \
    X(ADD_STATS, add_stats)                           \
    X(OVERFLOW_CHECK, overflow_check)                 \
    X(DEQUANTIZE, dequantize)                         \
    X(CLIP, clip)                                     \
    X(SGD, sgd)                                       \
    X(ADAMW, adamw)                                   \
    X(DIRECTION, direction)                           \
    X(TRUST, trust)                                   \
    X(EMA, ema)                                       \
    X(RUNNING_STATISTICS, running_statistics)

/* Only for a back end that `fuses_norms`: see kernels/norm_conv.h. */
#define FUSED_KERNELS(X)    \
    X(NORM_CONV, norm_conv) \
    X(NORM_CONV_GRADIENT, norm_conv_gradient)

#define KERNELS(X) FUSED_KERNELS(X) COMMON_KERNELS(X)

#define KERNEL_ID(UPPER, lower) KERNEL_##UPPER,
typedef enum KernelId { KERNELS(KERNEL_ID) KERNEL_COUNT } KernelId;
#undef KERNEL_ID

/* normalize: x [R, C] u8, u16 or f32, scale [C], shift [C] -> y = fma(x, scale, shift).
 * y is f32 or of low precision.
 *
 * cast: x -> y. Each is f32 or of low precision, and they may be the same. */

/* A window sliding over height ([0]) and width ([1]). Padding is on both sides, and
 * output = (input + 2 * padding - size) / stride + 1, rounded down. */
typedef struct Window {
    int32_t size[2];
    int32_t stride[2];
    int32_t padding[2];
} Window;

/* Whether it is square, and its places abut from the image's corner on. */
PORTABLE bool window_tiles(Window window)
{
    for (int axis = 0; axis < 2; axis++)
        if (window.size[axis] != window.size[0] || window.stride[axis] != window.size[0] ||
            window.padding[axis])
            return false;
    return true;
}

/* Cross-correlation, as PyTorch's Conv2d. x [N, H, W, C]; w [K, size, size, C / groups];
 * y [N, P, Q, K], by the formula above for the dilated window. A transposed convolution is
 * conv_input_gradient.
 *
 * conv: x, w -> y.   conv_input_gradient: dy, w, addend? -> dx.   conv_weight_gradient: dy, x ->
 * dw. The addend is shaped as dx, which may be it, and is added to a sum that may have been
 * rounded. With groups, it is there only to save traffic. */
typedef struct ConvParameters {
    Window window;
    int32_t groups;
    int32_t dilation[2]; /* the distance between the window's cells; 0 counts as 1 */
} ConvParameters;

PORTABLE int32_t conv_dilation(const ConvParameters *conv, int axis)
{
    return conv->dilation[axis] ? conv->dilation[axis] : 1;
}

/* The window with the gaps between its cells. Its size saturates. */
PORTABLE Window conv_dilated_window(const ConvParameters *conv)
{
    Window window = conv->window;
    for (int axis = 0; axis < 2; axis++) {
        int64_t size = (int64_t)(window.size[axis] - 1) * conv_dilation(conv, axis) + 1;
        window.size[axis] = (int32_t)smaller(size, INT32_MAX);
    }
    return window;
}

/* matmul: a, b, addend? -> y [M, N] = alpha op(a) [M, K] times op(b) [K, N] + addend. At most one
 * is transposed. Low-precision factors may give an f32 y. The addend is added before that is
 * rounded. It is shaped as y, which may then be it; or it is a bias [N], which may be rounded to
 * y's type. */
typedef struct MatmulParameters {
    bool transpose_a;
    bool transpose_b;
    float alpha; /* 0 counts as 1 */
} MatmulParameters;

/* PyTorch's functions; GELU is the exact one, with erf, and GELU_TANH its approximation. At a
 * corner, the derivative is that of the side further from x = 1. So ReLU and ReLU6 have the same
 * derivative at their result as at their argument. */
typedef enum Activation {
    ACTIVATION_NONE,
    ACTIVATION_RELU,
    ACTIVATION_RELU6,
    ACTIVATION_GELU,
    ACTIVATION_SILU,
    ACTIVATION_GELU_TANH,
    ACTIVATION_TANH,
    ACTIVATION_SIGMOID,
    ACTIVATION_HARDSWISH,
    ACTIVATION_LEAKY_RELU,
} Activation;

#define LEAKY_RELU_SLOPE 0.01F

PORTABLE bool activation_is_clamp(Activation activation)
{
    return activation == ACTIVATION_NONE || activation == ACTIVATION_RELU ||
           activation == ACTIVATION_RELU6;
}

/* activation: x -> y = f(x). y may be x.
 * activation_gradient: dy, x -> dx = dy * f'(x). dx may be dy.
 *
 * add: a, b -> y = f(a + b), where f is none, ReLU or ReLU6. y may be a or b, and a may be b.
 *
 * bias: x [R, C], bias [C] -> y = f(x + bias). y may be x.
 * bias_gradient: dy [R, C], at?, bias? -> dbias [C], dx?. dx = dy * f'(at + bias), and dbias is the
 * sum of its rows. `at` and dx are present exactly when there is an activation. With ReLU and
 * ReLU6, `at` is y and there is no bias; with the others it is x. dx may be dy. */
typedef struct ActivationParameters {
    Activation activation;
} ActivationParameters;

/* moments: x [N, ..., C] -> moments [G, 2, C], statistics [2, C].
 * For each of G groups of N / G consecutive samples, each channel's mean and biased variance.
 * `statistics` is the sum over the groups of the mean and of the unbiased variance. The variance
 * stays accurate when the mean is a thousand standard deviations from zero.
 *
 * batch_norm: x, moments, weight [C], bias [C], residual? -> y, argmax? u8, mask? u8.
 *     z = fma(x - mean, weight / sqrt(variance + epsilon), bias) + residual;   y = pool(f(z)).
 * With a `pool`, x is an image and has no residual, and pool() and `argmax` are those of max_pool.
 * One that does not tile is there to save traffic. Without, y may be x or the residual.
 * The mask [R, C / V] is there to save traffic too, with a residual and ReLU or ReLU6. Bit i of a
 * byte is f'(z) for element i of V in a row, which take MASK_SPAN_BYTES of x.
 *
 * batch_norm_gradient: dy, x, moments, weight, bias, residual?, argmax?, mask?
 *     -> dx, dweight, dbias, dz?.
 * The moments count as functions of x, unless they are `fixed`. The derivative of f comes from the
 * mask, or else from computing z again, to the bit. Either `residual` or `mask` is given, and dz
 * (the residual's gradient) asked for, exactly when the forward call had both a residual and an
 * activation. `argmax` is given exactly when it pooled. dx may be x. */
typedef struct BatchNormParameters {
    float epsilon;
    Activation activation;
    Window pool; /* zeroed for none; it has more than one cell */
    bool fixed;
} BatchNormParameters;

enum { MASK_SPAN_BYTES = 16 };

/* group_norm: x [N, ..., C], weight [C], bias [C] -> y, moments [N, 2, groups].
 * The moments are each sample's mean and biased variance over a group of C / groups consecutive
 * channels at all positions, as accurate as those above.
 *     y = f((x - mean) / sqrt(variance + epsilon) * weight + bias).
 *
 * group_norm_gradient: dy, x, moments, weight, bias -> dx, dweight, dbias.
 * The derivative of f comes from computing its argument again, to the bit. dx may be x. */
typedef struct GroupNormParameters {
    float epsilon;
    Activation activation;
    int32_t groups;
} GroupNormParameters;

/* layer_norm: x [R, C], weight [C], bias [C] -> y, moments [R, 2]. The same by row, without f.
 * layer_norm_gradient: dy, x, moments, weight -> dx, dweight?, dbias?.
 * RMSNorm takes the mean to be 0 whatever x is, and has no bias. */
typedef struct LayerNormParameters {
    float epsilon;
    bool is_rms;
} LayerNormParameters;

/* The pools take a Window whose padding is at most half its size.
 *
 * max_pool: x [N, H, W, C] -> y [N, P, Q, C], argmax? u8 like y.
 * `argmax` is row * size[1] + column, within the padded window, of the first largest value or else
 * of a NaN. Padding never wins.
 *
 * avg_pool: x -> y. Padding counts as zeros, so the divisor is always the window's area.
 *
 * max_pool_gradient: dy, argmax -> dx.   avg_pool_gradient: dy -> dx. */
enum { MAX_POOL_CELLS = 256 };

/* upsample: x [N, H, W, C] -> y [N, H a, W b, C], where y[n, p, q] = x[n, p / a, q / b].
 * upsample_gradient: dy -> dx. */

/* dropout: x? [N, ...], place (a MicroBatchHeader), token_indices? [N] i32 -> y. y may be x.
 * Row n's index is token_indices[n] as unsigned, or else first_sample + n. Its element e takes 16
 * bits of random_words(seed, stream, step, index, e / 8): of word e % 8 / 2, the low half if e is
 * even. y = x * (bits >= threshold ? scale : 0). Without x, y is those factors. The gradient is the
 * same call on dy. */
typedef struct DropoutParameters {
    uint64_t seed;
    uint32_t stream;
    uint32_t threshold; /* at most 65536 */
    float scale;
} DropoutParameters;

/* transpose: x -> y. Each sample (the first dimension) of x is a [rows, columns] matrix, and of y
 * its transpose. */
typedef struct TransposeParameters {
    int32_t rows;
    int32_t columns;
} TransposeParameters;

/* Logits and their gradients are always f32.
 *
 * A loss gives sums over the rows whose label is not NO_TARGET, and the mean loss is LOSS / WEIGHT.
 * dlogits is `scale` times the gradient of LOSS, and zero in other rows whatever they hold. dlogits
 * may be logits. */
enum { METRIC_LOSS, METRIC_CORRECT, METRIC_TARGETS, METRIC_WEIGHT, METRIC_COUNT };

/* Every loss takes loss_scale_exponent? [1] i64 as this input, and then multiplies `scale` by that
 * power of two. It lies in a StepState, so it is aligned only to its element. */
enum { LOSS_SCALE_INPUT = 5 };

/* cross_entropy: logits [N, C], labels [N] i32, class_weights? [C], labels_b? [N] i32, lambdas? [N]
 *     -> metrics [METRIC_COUNT], dlogits?.
 * PyTorch's formula. With s = label_smoothing, and w = 1 where there are no weights,
 *     loss(label) = -(1 - s) w[label] log p[label] - s / C * sum over c of w[c] log p[c].
 * A row adds loss(label) to LOSS and w[label] to WEIGHT. Under mixup or CutMix it adds `lambda` of
 * those, and 1 - lambda of label_b's, which is a class wherever the label is.
 * It adds 1 to TARGETS, and 1 to CORRECT if its first largest logit is the label's.
 *
 * squared_error: logits [N, C], labels [N] i32, values [N, C] -> metrics, dlogits?. A row adds the
 * mean of (logits - values)^2 to LOSS, and 1 to TARGETS and to WEIGHT. It takes no smoothing.
 *
 * binary_cross_entropy: logits [N, C], labels [N] i32, values [N, C], positive_weights? [C]
 *     -> metrics, dlogits?.
 * Each value is 0 or 1. With p = sigmoid(logit), a row adds to LOSS the mean of -w log p where the
 * value is 1, and of -log(1 - p) elsewhere. It adds 1 to TARGETS and to WEIGHT, and 1 to CORRECT if
 * the logits above 0 are exactly those whose value is 1. It takes no smoothing. */
typedef struct LossParameters {
    float label_smoothing;
    float scale;
} LossParameters;

PORTABLE LossParameters loss_scaled(LossParameters parameters, const int64_t *loss_scale_exponent)
{
    if (loss_scale_exponent)
        parameters.scale = ldexpf(parameters.scale, (int)*loss_scale_exponent);
    return parameters;
}

/* class_scores: logits [N, C], labels [N] i32 -> scores [1 + 2 C]. Counts of the rows with a
 * target: all whose label is among the first TOP_CLASSES, then for each class those where it is
 * first, then for each class all. Logits rank by size, and equal ones by class. A row with a NaN
 * may rank anyhow. */
enum { TOP_CLASSES = 5 };

/* Those that broadcast, reduce and splice any tensors are in kernels/general.h, those of
 * transformers in kernels/sequence.h, those that generate text in kernels/decode.h, and those that
 * sum the micro-batches and update the weights in kernels/update.h. */
