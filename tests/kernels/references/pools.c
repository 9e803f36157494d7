/* Sliding windows, and the pools. */
#include "tests/kernels/references/references.h"

static int64_t window_places(Shape image, Window window, int axis)
{
    int64_t padded = image.dims[1 + axis] + 2 * (int64_t)window.padding[axis];
    return (padded - window.size[axis]) / window.stride[axis] + 1;
}

Shape window_output(Shape image, Window window, int64_t channels)
{
    return SHAPE(image.type, image.dims[0], window_places(image, window, 0),
                 window_places(image, window, 1), channels);
}

int64_t window_source(Shape image, Window window, int64_t pixel, int cell)
{
    int64_t rows = window_places(image, window, 0), columns = window_places(image, window, 1);
    int64_t n = pixel / columns / rows, p = pixel / columns % rows, q = pixel % columns;
    int64_t h = p * window.stride[0] - window.padding[0] + cell / window.size[1];
    int64_t w = q * window.stride[1] - window.padding[1] + cell % window.size[1];
    if (h < 0 || h >= image.dims[1] || w < 0 || w >= image.dims[2])
        return -1;
    return (n * image.dims[1] + h) * image.dims[2] + w;
}

/* The element of the image under one cell of an output element's window, or -1. */
static int64_t source_element(Shape image, Window window, int64_t output, int cell)
{
    int64_t channels = image.dims[3];
    int64_t pixel = window_source(image, window, output / channels, cell);
    return pixel < 0 ? -1 : pixel * channels + output % channels;
}

static int window_cells(Window window)
{
    return window.size[0] * window.size[1];
}

/* Equal values come from equal inputs and stay equal, unless a ReLU has only just clamped one. */
static bool could_win(const Operand *x, int64_t rival, int64_t winner)
{
    double gap = x->values[winner] - x->values[rival];
    bool clamped = x->values[rival] == 0 || x->values[rival] == 6;
    bool close = gap < x->slack[winner] + x->slack[rival] && (gap > 0 || clamped);
    return close || isnan(x->values[rival]);
}

void max_pool_reference(Operand *y, Operand *argmax, const Operand *x, Window window)
{
    for (int64_t i = 0; i < y->count; i++) {
        int64_t winner = -1;
        for (int cell = 0; cell < window_cells(window); cell++) {
            int64_t at = source_element(x->shape, window, i, cell);
            if (at >= 0 && (winner < 0 || x->values[at] > y->values[i] || isnan(x->values[at]))) {
                winner = at;
                y->values[i] = x->values[at];
                argmax->values[i] = cell;
            }
        }
        for (int cell = 0; cell < window_cells(window); cell++) {
            int64_t at = source_element(x->shape, window, i, cell);
            if (at < 0)
                continue;
            y->slack[i] = fmax(y->slack[i], x->slack[at]);
            if (at != winner && could_win(x, at, winner))
                argmax->slack[i] = window_cells(window);
        }
    }
}

void max_pool_gradient_reference(Operand *dx, const Operand *dy, const Operand *argmax,
                                 Window window)
{
    bool overlaps = window.stride[0] < window.size[0] || window.stride[1] < window.size[1];
    for (int64_t i = 0; i < dy->count; i++) {
        int64_t at = source_element(dx->shape, window, i, (int)argmax->values[i]);
        dx->values[at] += dy->values[i];
        dx->slack[at] += overlaps ? sum_slack(window_cells(window), fabs(dy->values[i])) : 0;
    }
}

static void pose_pool(Problem *problem)
{
    Shape shape = case_shape(problem->row);
    problem->parameters = &problem->row->window;
    problem->in[0] = operand_filled(problem, shape);
    problem->out[0] =
        operand_zeros(problem, window_output(shape, problem->row->window, shape.dims[3]));
}

static void pose_pool_gradient(Problem *problem)
{
    const Problem *forward = problem->forward;
    problem->parameters = forward->parameters;
    problem->in[0] = operand_plain(problem, forward->out[0].shape);
    problem->in[1] = forward->out[1];
    problem->out[0] = operand_zeros(problem, forward->in[0].shape);
}

static void pose_max_pool(Problem *problem)
{
    pose_pool(problem);
    Shape choices = problem->out[0].shape;
    choices.type = TYPE_U8;
    problem->out[1] = operand_zeros(problem, choices);
}

static void solve_max_pool(Problem *problem)
{
    max_pool_reference(&problem->out[0], &problem->out[1], &problem->in[0], problem->row->window);
}

static void solve_max_pool_gradient(Problem *problem)
{
    Operand *dx = &problem->out[0];
    max_pool_gradient_reference(dx, &problem->in[0], &problem->in[1], problem->row->window);
    problem_check_gradient(dx, problem->forward, solve_max_pool, 0, &problem->in[0]);
}

const Reference max_pool_family[] = {
    {KERNEL_MAX_POOL, .pose = pose_max_pool, .solve = solve_max_pool, .optional_outputs = 1 << 1,
     .takes_bf16 = true},
    {KERNEL_MAX_POOL_GRADIENT, .pose = pose_pool_gradient, .solve = solve_max_pool_gradient},
    {0},
};

static void add_share(Operand *sums, int64_t at, double value, int cells)
{
    sums->values[at] += value / cells;
    sums->slack[at] += sum_slack(cells, fabs(value) / cells);
}

static void solve_avg_pool(Problem *problem)
{
    Window window = problem->row->window;
    const Operand *x = &problem->in[0];
    for (int64_t i = 0; i < problem->out[0].count; i++) {
        for (int cell = 0; cell < window_cells(window); cell++) {
            int64_t at = source_element(x->shape, window, i, cell);
            if (at >= 0)
                add_share(&problem->out[0], i, x->values[at], window_cells(window));
        }
    }
}

static void solve_avg_pool_gradient(Problem *problem)
{
    Window window = problem->row->window;
    Operand *dx = &problem->out[0];
    const Operand *dy = &problem->in[0];
    for (int64_t i = 0; i < dy->count; i++) {
        for (int cell = 0; cell < window_cells(window); cell++) {
            int64_t at = source_element(dx->shape, window, i, cell);
            if (at >= 0)
                add_share(dx, at, dy->values[i], window_cells(window));
        }
    }
    problem_check_gradient(dx, problem->forward, solve_avg_pool, 0, dy);
}

const Reference avg_pool_family[] = {
    {KERNEL_AVG_POOL, .pose = pose_pool, .solve = solve_avg_pool, .takes_bf16 = true},
    {KERNEL_AVG_POOL_GRADIENT, .pose = pose_pool_gradient, .solve = solve_avg_pool_gradient},
    {0},
};
