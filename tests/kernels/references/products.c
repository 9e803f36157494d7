/* Convolutions and matrix products. */
#include "tests/kernels/references/references.h"

/* A Winograd or Fourier transform mixes neighbours, so an output's error follows the size of all
 * outputs and not its own terms. F(4x4, 3x3) reaches about 100 epsilons of that; TF32, thousands.
 */
#define CONV_EPSILONS 256

typedef enum Role { IMAGE, FILTER, RESULT } Role;

/* Both factors of a term may lose all but 10 fraction bits, and tensor cores round towards zero. */
static double tf32_slack(const Case *row, double magnitude)
{
    return row->precision == TF32 ? 2 * 0x1p-10 * magnitude : 0;
}

static void pose_conv(Problem *problem)
{
    const Case *row = problem->row;
    Shape shape = case_shape(row);
    int32_t groups = case_groups(row);
    SET_PARAMETERS(problem, ConvParameters, row->window, groups,
                   {row->dilation[0], row->dilation[1]});
    problem->in[0] = operand_filled(problem, shape);
    problem->in[1] = operand_plain(problem, SHAPE(shape.type, row->filters, row->window.size[0],
                                                  row->window.size[1], shape.dims[3] / groups));
    problem->out[0] =
        operand_zeros(problem, window_output(shape, case_dilated_window(row), row->filters));
    problem->nan_spreads = true;
}

/* Every term of a convolution ties one element each of x, w and y. Each of the three kernels adds
 * the product of two of them to the third. */
static void convolve(Problem *problem, Role out, Role first, Role second)
{
    const ConvParameters *parameters = problem->parameters;
    Shape shape[3];
    shape[out] = problem->out[0].shape;
    shape[first] = problem->in[0].shape;
    shape[second] = problem->in[1].shape;
    int64_t channels = shape[IMAGE].dims[3], filters = shape[FILTER].dims[0];
    int64_t group_channels = channels / parameters->groups;
    int64_t group_filters = filters / parameters->groups;
    int width = parameters->window.size[1], cells = parameters->window.size[0] * width;
    const Window dilated = case_dilated_window(problem->row);

    Operand *sums = &problem->out[0];
    const int64_t step[] = {[IMAGE] = 1, [FILTER] = 1, [RESULT] = 0}; /* to the next channel */
    double squares = 0, rounding = tf32_slack(problem->row, 1);
    for (int64_t pixel = 0, pixels = shape_rows(shape[RESULT]); pixel < pixels; pixel++) {
        for (int cell = 0; cell < cells; cell++) {
            int64_t down = cell / width * larger(1, problem->row->dilation[0]);
            int64_t across = cell % width * larger(1, problem->row->dilation[1]);
            int64_t source =
                window_source(shape[IMAGE], dilated, pixel, (int)(down * dilated.size[1] + across));
            for (int64_t k = 0; source >= 0 && k < filters; k++) {
                const int64_t at[] = {
                    [IMAGE] = source * channels + k / group_filters * group_channels,
                    [FILTER] = (k * cells + cell) * group_channels,
                    [RESULT] = pixel * filters + k,
                };
                const double *a = problem->in[0].values + at[first];
                const double *b = problem->in[1].values + at[second];
                double *values = sums->values + at[out], *slack = sums->slack + at[out];
                for (int64_t c = 0; c < group_channels; c++) {
                    double term = a[c * step[first]] * b[c * step[second]];
                    values[c * step[out]] += term;
                    slack[c * step[out]] += rounding * fabs(term);
                    squares += isnan(term) ? 0 : term * term;
                }
            }
        }
    }
    double typical = sqrt(squares / (double)sums->count);
    for (int64_t i = 0; i < sums->count; i++)
        sums->slack[i] += CONV_EPSILONS * FLT_EPSILON * typical;
}

static void solve_conv(Problem *problem)
{
    convolve(problem, RESULT, IMAGE, FILTER);
}

/* dy and the other input -> the gradient of forward input `input`. */
static void pose_conv_gradient(Problem *problem, int input)
{
    const Problem *forward = problem->forward;
    problem->parameters = forward->parameters;
    problem->in[0] = operand_plain(problem, forward->out[0].shape);
    problem->in[1] = forward->in[1 - input];
    problem->out[0] = operand_zeros(problem, forward->in[input].shape);
    problem->nan_spreads = true;
}

static void pose_input_gradient(Problem *problem)
{
    pose_conv_gradient(problem, 0);
    if (problem->row->residual)
        problem->in[2] = operand_plain(problem, problem->out[0].shape);
}

static void solve_input_gradient(Problem *problem)
{
    convolve(problem, IMAGE, RESULT, FILTER);
    problem_check_gradient(&problem->out[0], problem->forward, solve_conv, 0, &problem->in[0]);
    const Operand *addend = &problem->in[2];
    Operand *dx = &problem->out[0];
    for (int64_t i = 0; i < addend->count; i++) {
        dx->slack[i] += low_precision_slack(problem->row, fabs(dx->values[i])) +
                        rounding_slack(fabs(addend->values[i]));
        dx->values[i] += addend->values[i];
    }
}

static void pose_weight_gradient(Problem *problem)
{
    pose_conv_gradient(problem, 1);
}

static void solve_weight_gradient(Problem *problem)
{
    convolve(problem, FILTER, RESULT, IMAGE);
    problem_check_gradient(&problem->out[0], problem->forward, solve_conv, 1, &problem->in[0]);
}

const Reference conv_family[] = {
    {KERNEL_CONV, .pose = pose_conv, .solve = solve_conv, .takes_bf16 = true},
    {KERNEL_CONV_INPUT_GRADIENT, .pose = pose_input_gradient, .solve = solve_input_gradient,
     .aliasing = {0, 1 << 2}},
    {KERNEL_CONV_WEIGHT_GRADIENT, .pose = pose_weight_gradient, .solve = solve_weight_gradient},
    {0},
};

static void pose_matmul(Problem *problem)
{
    const Case *row = problem->row;
    int64_t m = row->dims[0], k = row->dims[1], n = row->dims[2];
    DataType type = case_type(row);
    problem->parameters = &row->matmul;
    problem->in[0] =
        operand_filled(problem, row->matmul.transpose_a ? SHAPE(type, k, m) : SHAPE(type, m, k));
    problem->in[1] =
        operand_plain(problem, row->matmul.transpose_b ? SHAPE(type, n, k) : SHAPE(type, k, n));
    Shape y = SHAPE(row->widened ? TYPE_F32 : type, m, n);
    if (row->biased || row->residual)
        problem->in[2] = operand_plain(problem, row->biased ? SHAPE(TYPE_F32, n) : y);
    problem->out[0] = operand_zeros(problem, y);
}

static double matrix_at(const Operand *matrix, bool transposed, int64_t row, int64_t column)
{
    int64_t width = matrix->shape.dims[1];
    return matrix->values[transposed ? column * width + row : row * width + column];
}

static void solve_matmul(Problem *problem)
{
    const Case *row = problem->row;
    int64_t depth = row->dims[1], columns = row->dims[2];
    const Operand *addend = &problem->in[2];
    Operand *y = &problem->out[0];
    double alpha = row->matmul.alpha != 0 ? row->matmul.alpha : 1;
    for (int64_t i = 0; i < y->count; i++) {
        double added = addend->values ? addend->values[i % addend->count] : 0;
        double magnitude = fabs(added);
        y->values[i] = added;
        for (int64_t k = 0; k < depth; k++) {
            double term = alpha *
                          matrix_at(&problem->in[0], row->matmul.transpose_a, i / columns, k) *
                          matrix_at(&problem->in[1], row->matmul.transpose_b, k, i % columns);
            y->values[i] += term;
            magnitude += fabs(term);
        }
        y->slack[i] = sum_slack(depth, magnitude) + tf32_slack(row, magnitude) +
                      fabs(added - element_stored(added, y->shape.type));
    }
}

const Reference matmul_family[] = {
    {KERNEL_MATMUL, .pose = pose_matmul, .solve = solve_matmul, .aliasing = {0, 1 << 2},
     .takes_bf16 = true},
    {0},
};
