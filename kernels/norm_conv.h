/* A convolution with the work of the BatchNorms on both sides of it, so that the normalised input
 * is never stored and no tensor is read only to be summed. Only a back end that `fuses_norms` has
 * these two kernels, and only its graphs hold them.
 *
 * The convolution is pointwise (1x1, at stride 1, without padding or groups) or depthwise (as many
 * groups as input and output channels). The tensors are those of conv, moments and batch_norm.
 *
 * norm_conv: x, w, x_moments?, weight?, bias? -> y, moments?, statistics?.
 *     a = batch_norm(x), or x without those three;   y = conv(a, w).
 * The moments are those of y as it is stored, and come with the statistics. Where there are
 * x_moments too, they have as many groups, or are `fixed` and have one.
 *
 * Where no gradient will follow, the norm after it may have moments of one group that are known
 * beforehand. The call then goes on with y_moments, y_weight, y_bias and addend?, and gives only
 *     y = batch_norm(conv(a, w)), with the addend as its residual, which y may be.
 *
 * norm_conv_gradient: dy, the forward call's five, y?, moments?, dmoments?, addend?
 *     -> dx?, dw?, dx_moments?, dweight?, dbias?.
 * Moments are here tensors with a gradient of their own. Given dmoments, with y and its moments,
 * over groups of n values,
 *     g = dy + (dmean + 2 (y - mean) dvariance) / n;
 * otherwise g = dy. The outputs are the gradients that follow from g, and dx includes the addend,
 * which it may be. Unless x_moments are `fixed`, dx also includes the part that comes through them
 * exactly when dx_moments is not asked for. dw is always f32.
 *
 * A depthwise call may also take `expansion` [K, 1, 1, C], as the last input of either kernel. It
 * is the pointwise convolution that starts an inverted residual block, whose wide result e is then
 * never stored: e = conv(x, expansion) takes the place of x above, and its own moments that of
 * x_moments, which are absent. Both kernels need y's moments, for their groups. The forward call
 * also gives the statistics of e, and the gradient gives dexpansion (f32) in place of dx_moments.
 *
 * Neither takes f16. In bf16, a, g, the input of y's norm and the part of dx that does not come
 * through the moments may be rounded too. */
#pragma once

#include "kernels/backend.h"

typedef struct NormConvParameters {
    ConvParameters conv;
    BatchNormParameters norm;   /* with no pool, and no activation but ReLU or ReLU6 */
    BatchNormParameters y_norm; /* with no pool */
} NormConvParameters;

/* The forward call's inputs. The gradient's lie one further on. */
enum {
    NORM_CONV_X,
    NORM_CONV_W,
    NORM_CONV_X_MOMENTS,
    NORM_CONV_WEIGHT,
    NORM_CONV_BIAS,
    NORM_CONV_Y,
    NORM_CONV_MOMENTS,
    NORM_CONV_DMOMENTS,
    NORM_CONV_ADDEND,
    NORM_CONV_EXPANSION,
};

/* In the forward call, these take the places that only the gradient has. */
enum { NORM_CONV_Y_MOMENTS = NORM_CONV_Y, NORM_CONV_Y_WEIGHT, NORM_CONV_Y_BIAS };

enum { NORM_CONV_DX, NORM_CONV_DW, NORM_CONV_DX_MOMENTS, NORM_CONV_DWEIGHT, NORM_CONV_DBIAS };

/* The outputs that come with an expansion, and the most weights that it may have. */
enum { NORM_CONV_EXPANDED_STATISTICS = 3, NORM_CONV_DEXPANSION = NORM_CONV_DX_MOMENTS };
enum { MAX_EXPANSION_WEIGHTS = 16384 };

static inline bool conv_is_pointwise(const ConvParameters *conv)
{
    const Window *window = &conv->window;
    for (int axis = 0; axis < 2; axis++)
        if (window->size[axis] != 1 || window->stride[axis] != 1 || window->padding[axis])
            return false;
    return conv->groups == 1;
}

static inline bool conv_is_depthwise(const ConvParameters *conv, Shape x, Shape y)
{
    return conv->groups > 1 && conv->groups == shape_columns(x) && conv->groups == shape_columns(y);
}
