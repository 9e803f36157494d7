/* y[n, k, p, q] = sum over c, r, s of w[k, c, r, s] * x[n, group(k) * C / groups + c, h, w], where
 * h = p * stride + r * dilation - padding and w likewise; and its two gradients.
 *
 * Tensors are gathered through their strides into dense copies. Each filter tap and row of y is
 * then a small matrix product, and a plain 1x1 convolution is a single one. */
#include "tests/simulator/libraries/convolution.h"

#include "tests/simulator/libraries/gemm.h"

#include <stdlib.h>

/* Pixels of one row of y, and those of x that one tap joins them to. */
typedef struct Run {
    float *x, *w, *y;
    int64_t pixels;
    int64_t x_step, y_step;
    int64_t groups, inputs, outputs; /* channels, in a group */
} Run;

Role convolution_output(const Convolution *convolution)
{
    static const Role outputs[] = {[FORWARD] = Y, [DATA_GRADIENT] = X, [FILTER_GRADIENT] = W};
    return outputs[convolution->direction];
}

static int64_t group_count(const Convolution *convolution)
{
    return convolution->views[X].sizes[1] / convolution->views[W].sizes[1];
}

/* Where the dense copy holds element [i, j, 0, 0]. Images are [N, H, W, C]. Filters are
 * [R, S, groups, inputs, outputs], with the last two swapped for the data gradient. */
static int64_t dense_start(const Convolution *convolution, Role role, int64_t i, int64_t j)
{
    const int64_t *sizes = convolution->views[role].sizes;
    if (role != W)
        return i * sizes[1] * sizes[2] * sizes[3] + j;
    if (convolution->direction == DATA_GRADIENT)
        return i * sizes[1] + j;
    int64_t outputs = sizes[0] / group_count(convolution);
    return (i / outputs * sizes[1] + j) * outputs + i % outputs;
}

static void store_sum(void *tensor, const View *view, int64_t at, float sum,
                      const ConvolutionTask *task)
{
    Element element = view_element(view);
    sum = task->convolution.alpha * (task->jitters ? view_jitter(view, sum) : sum);
    if (task->convolution.beta != 0)
        sum += task->convolution.beta * element_read(tensor, element, at);
    element_write(tensor, element, at, sum);
}

/* Fills the dense copy of an input, or stores the output from its own. Channels go fastest, since
 * they are usually neighbours on both sides. */
static void transfer(float *dense, const ConvolutionTask *task, Role role)
{
    const Convolution *convolution = &task->convolution;
    const View view = convolution->views[role];
    const int64_t *sizes = view.sizes;
    const int64_t *strides = view.strides;
    int64_t cell = role == W ? sizes[0] * sizes[1] : sizes[1];
    int64_t step = dense_start(convolution, role, 0, 1);
    bool is_output = role == convolution_output(convolution);
    void *tensor = span_resolve(task->spans[role]);
    for (int64_t i = 0; i < sizes[0]; i++) {
        float *copy = dense + dense_start(convolution, role, i, 0);
        for (int64_t pixel = 0; pixel < sizes[2] * sizes[3]; pixel++, copy += cell) {
            int64_t at =
                i * strides[0] + pixel / sizes[3] * strides[2] + pixel % sizes[3] * strides[3];
            for (int64_t j = 0; j < sizes[1]; j++, at += strides[1]) {
                if (is_output)
                    store_sum(tensor, &view, at, copy[j * step], task);
                else
                    copy[j * step] = element_round(element_read(tensor, view_element(&view), at),
                                                   task->input_bits);
            }
        }
    }
}

static void multiply_add(float *restrict sum, const float *a, const float *b, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        sum[i] += a[i] * b[i];
}

static void add_depthwise(Direction direction, const Run *run)
{
    for (int64_t q = 0; q < run->pixels; q++) {
        float *x = run->x + q * run->x_step;
        float *y = run->y + q * run->y_step;
        if (direction == FORWARD)
            multiply_add(y, x, run->w, run->groups);
        else if (direction == DATA_GRADIENT)
            multiply_add(x, y, run->w, run->groups);
        else
            multiply_add(run->w, x, y, run->groups);
    }
}

static void add_run(Direction direction, const Run *run)
{
    int64_t in = run->inputs;
    int64_t out = run->outputs;
    if (in == 1 && out == 1) {
        add_depthwise(direction, run);
        return;
    }
    for (int64_t group = 0; group < run->groups; group++) {
        float *x = run->x + group * in;
        float *w = run->w + group * in * out;
        float *y = run->y + group * out;
        if (direction == FORWARD)
            gemm_add(&(Gemm){run->pixels, out, in, x, run->x_step, 1, w, out, y, run->y_step});
        else if (direction == DATA_GRADIENT)
            gemm_add(&(Gemm){run->pixels, in, out, y, run->y_step, 1, w, in, x, run->x_step});
        else
            gemm_add(&(Gemm){in, out, run->pixels, x, 1, run->x_step, y, run->y_step, w, out});
    }
}

/* The place in x that a tap joins to place 0 of y, along the height (0) or width (1). */
static int64_t tap_offset(const Convolution *convolution, int axis, int64_t tap)
{
    int64_t taps = convolution->views[W].sizes[2 + axis];
    return (convolution->flipped ? taps - 1 - tap : tap) * convolution->dilation[axis] -
           convolution->before[axis];
}

static bool is_pointwise(const Convolution *convolution)
{
    for (int axis = 0; axis < 2; axis++)
        if (convolution->views[W].sizes[2 + axis] != 1 || convolution->stride[axis] != 1 ||
            convolution->before[axis] || convolution->after[axis])
            return false;
    return true;
}

static void add_tap(float *dense[ROLES], const Convolution *convolution, int64_t r, int64_t s)
{
    const int64_t *x = convolution->views[X].sizes;
    const int64_t *w = convolution->views[W].sizes;
    const int64_t *y = convolution->views[Y].sizes;
    const int64_t *stride = convolution->stride;
    int64_t left = tap_offset(convolution, 1, s);
    int64_t first = (sim_max(0, -left) + stride[1] - 1) / stride[1];
    int64_t end = sim_min(y[3], (sim_max(0, x[3] - left) + stride[1] - 1) / stride[1]);
    int64_t groups = group_count(convolution);
    Run run = {.w = dense[W] + (r * w[3] + s) * w[0] * w[1],
               .pixels = end - first,
               .x_step = stride[1] * x[1],
               .y_step = y[1],
               .groups = groups,
               .inputs = w[1],
               .outputs = w[0] / groups};
    if (is_pointwise(convolution)) {
        run.x = dense[X];
        run.y = dense[Y];
        run.pixels = y[0] * y[2] * y[3];
        add_run(convolution->direction, &run);
        return;
    }
    for (int64_t n = 0; n < x[0] && first < end; n++)
        for (int64_t p = 0; p < y[2]; p++) {
            int64_t h = p * stride[0] + tap_offset(convolution, 0, r);
            if (h < 0 || h >= x[2])
                continue;
            run.x = dense[X] + ((n * x[2] + h) * x[3] + first * stride[1] + left) * x[1];
            run.y = dense[Y] + ((n * y[2] + p) * y[3] + first) * y[1];
            add_run(convolution->direction, &run);
        }
}

bool convolution_run(void *arguments)
{
    const ConvolutionTask *task = arguments;
    const Convolution *convolution = &task->convolution;
    Role output = convolution_output(convolution);
    sim_poison(span_resolve(task->workspace), task->workspace.bytes);
    float *dense[ROLES];
    for (Role role = X; role < ROLES; role++) {
        dense[role] =
            sim_allocate((size_t)view_elements(&convolution->views[role]) * sizeof(float));
        if (role != output)
            transfer(dense[role], task, role);
    }
    for (int64_t r = 0; r < convolution->views[W].sizes[2]; r++)
        for (int64_t s = 0; s < convolution->views[W].sizes[3]; s++) {
            add_tap(dense, convolution, r, s);
            if (task->partial_bits != FLOAT_BITS)
                for (int64_t i = 0; i < view_elements(&convolution->views[output]); i++)
                    dense[output][i] = element_round(dense[output][i], task->partial_bits);
        }
    transfer(dense[output], task, output);
    for (Role role = X; role < ROLES; role++)
        free(dense[role]);
    return true;
}
