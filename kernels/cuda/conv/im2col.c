/* The convolution of an image, and its weights' gradient. cuDNN pads so few channels to 8 or does
 * without tensor cores. Here the cells of each window become channels instead, which leaves a
 * matmul. Where large windows overlap, that would repeat x too often; then only each row of the
 * window does, and cuDNN is left with a window of one column. */
#include "kernels/cuda/conv/im2col.h"

#include "kernels/cuda/conv/conv.h"
#include "kernels/cuda/conv/cudnn.h"

enum {
    ALIGNED_CHANNELS = 8,
    CUDNN_TILE_CHANNELS = 32, /* its kernels are slower with fewer */
    SMALL_WINDOW_TERMS = 64,
};

/* One convolution as two: `unfolded` gathers the terms, and `rest` has the weights. */
typedef struct Unfolding {
    ConvParameters unfolded;
    ConvParameters rest;
    int64_t terms;
    Shape x; /* these two have the terms as their channels, with padding */
    Shape w;
} Unfolding;

static const ConvParameters pointwise = {{{1, 1}, {1, 1}, {0, 0}}, .groups = 1};

static void move_axis(ConvParameters *to, ConvParameters *from, int axis)
{
    to->window.size[axis] = from->window.size[axis];
    to->window.stride[axis] = from->window.stride[axis];
    to->window.padding[axis] = from->window.padding[axis];
    to->dilation[axis] = from->dilation[axis];
    from->window.size[axis] = from->window.stride[axis] = 1;
    from->window.padding[axis] = from->dilation[axis] = 0;
}

static Unfolding unfolding_of(const Call *call)
{
    const ConvParameters *conv = call->parameters;
    ConvTensors tensors = conv_tensors(call);
    const int64_t *x = tensors.x.shape.dims, *w = tensors.w.shape.dims, *y = tensors.y.shape.dims;
    Unfolding u = {.unfolded = *conv, .rest = pointwise};
    bool is_whole = w[1] * w[2] * w[3] <= SMALL_WINDOW_TERMS || conv->window.stride[0] >= w[1];
    if (!is_whole)
        move_axis(&u.rest, &u.unfolded, 0);
    u.terms = u.unfolded.window.size[0] * w[2] * w[3];
    int64_t channels = round_up(u.terms, is_whole ? ALIGNED_CHANNELS : CUDNN_TILE_CHANNELS);
    u.x = SHAPE(tensors.x.shape.type, x[0], is_whole ? y[1] : x[1], y[2], channels);
    u.w = SHAPE(tensors.w.shape.type, w[0], u.rest.window.size[0], 1, channels);
    return u;
}

bool im2col_takes(const Call *call)
{
    const ConvParameters *conv = call->parameters;
    Shape x = conv_tensors(call).x.shape;
    if (call->kernel == KERNEL_CONV_INPUT_GRADIENT || conv->groups > 1 ||
        shape_columns(x) >= ALIGNED_CHANNELS)
        return false;
    Shape unfolded = unfolding_of(call).x;
    return shape_bytes(unfolded) <= larger(CONV_WORKSPACE_LIMIT, 2 * shape_bytes(x)) &&
           shape_elements(unfolded) <= INT32_MAX;
}

static bool unfold(LaunchContext *context, Tensor y, Tensor x, const ConvParameters *conv,
                   int64_t terms, Error *err)
{
    Im2colArguments a = {
        .y = y.data,
        .x = x.data,
        .conv = *conv,
        .input = plane_of(x.shape),
        .output = plane_of(y.shape),
        .channels = shape_columns(x.shape),
        .terms = terms,
        .tiling = tiling_choose(context->gpu->processors, 1, y.shape),
    };
    return launch_tiles(context, "im2col", a.tiling, &a, err);
}

Call im2col_remainder(ConvParameters *parameters, const Call *call)
{
    Unfolding u = unfolding_of(call);
    *parameters = u.rest;
    Call rest = *call;
    rest.parameters = parameters;
    bool is_forward = call->kernel == KERNEL_CONV;
    rest.in[is_forward ? 0 : 1] = (Tensor){.shape = u.x};
    *(is_forward ? &rest.in[1] : &rest.out[0]) = (Tensor){.shape = u.w};
    return rest;
}

bool conv_by_im2col(LaunchContext *context, const Call *call, Error *err)
{
    Unfolding u = unfolding_of(call);
    ConvTensors given = conv_tensors(call);
    Call rest = im2col_remainder(&u.rest, call);
    bool is_forward = call->kernel == KERNEL_CONV;
    Tensor *x = &rest.in[is_forward ? 0 : 1];
    x->data = launch_scratch(context, shape_bytes(u.x));
    if (!unfold(context, *x, given.x, &u.unfolded, u.terms, err))
        return false;

    /* Unfolding by a window of one cell pads the weights' rows, or cuts their padding off. */
    Tensor w = {.data = given.w.data, .shape = u.w};
    w.shape.dims[3] = u.terms;
    bool pads = u.terms != shape_columns(u.w);
    Tensor *padded = is_forward ? &rest.in[1] : &rest.out[0];
    padded->data = pads ? launch_scratch(context, shape_bytes(u.w)) : w.data;
    if (pads && is_forward && !unfold(context, *padded, w, &pointwise, u.terms, err))
        return false;
    if (!cuda_conv_kernel(context, &rest, err))
        return false;
    return !pads || is_forward || unfold(context, w, *padded, &pointwise, u.terms, err);
}
