/* Kernels that treat each element alone. A sum or product of two floats, taken in double and
 * rounded to float, is the float result, so most of these are exact. */
#include "base/batch.h"
#include "base/random.h"
#include "tests/kernels/references/references.h"

static Shape column_shape(const Operand *x)
{
    return SHAPE(TYPE_F32, shape_columns(x->shape));
}

static Shape source_shape(const Case *row)
{
    Shape shape = case_shape(row);
    shape.type = row->type;
    return shape;
}

static void pose_normalize(Problem *problem)
{
    Shape shape = source_shape(problem->row);
    problem->in[0] = shape.type == TYPE_F32
                         ? operand_filled(problem, shape)
                         : operand_uniform(problem, shape, 0, shape.type == TYPE_U8 ? 256 : 65536);
    problem->in[1] = operand_plain(problem, column_shape(&problem->in[0]));
    problem->in[2] = operand_plain(problem, column_shape(&problem->in[0]));
    problem->out[0] = operand_zeros(problem, case_shape(problem->row));
}

static void solve_normalize(Problem *problem)
{
    const Operand *x = &problem->in[0], *scale = &problem->in[1], *shift = &problem->in[2];
    for (int64_t i = 0; i < x->count; i++) {
        int64_t c = i % scale->count;
        problem->out[0].values[i] =
            fmaf((float)x->values[i], (float)scale->values[c], (float)shift->values[c]);
    }
}

const Reference normalize_family[] = {
    {KERNEL_NORMALIZE, .pose = pose_normalize, .solve = solve_normalize, .takes_bf16 = true},
    {0},
};

static void pose_cast(Problem *problem)
{
    problem->in[0] = operand_filled(problem, source_shape(problem->row));
    problem->out[0] = operand_zeros(problem, case_shape(problem->row));
}

static void solve_cast(Problem *problem)
{
    memcpy(problem->out[0].values, problem->in[0].values, sizeof(double) * problem->in[0].count);
}

const Reference cast_family[] = {
    {KERNEL_CAST, .pose = pose_cast, .solve = solve_cast, .takes_bf16 = true},
    {0},
};

static void pose_activation(Problem *problem)
{
    SET_PARAMETERS(problem, ActivationParameters, problem->row->activation);
    problem->in[0] = operand_filled(problem, case_shape(problem->row));
    problem->out[0] = operand_zeros(problem, problem->in[0].shape);
}

/* y = f(x + addend), where the addend, if there is one, repeats. */
static void solve_activation(Problem *problem)
{
    const Operand *x = &problem->in[0], *addend = &problem->in[1];
    for (int64_t i = 0; i < x->count; i++) {
        double sum = x->values[i] + (addend->values ? addend->values[i % addend->count] : 0);
        operand_set(&problem->out[0], i, activate(problem->row->activation, (Estimate){sum, 0}));
    }
}

static void pose_activation_gradient(Problem *problem)
{
    const Operand *x = &problem->forward->in[0];
    problem->parameters = problem->forward->parameters;
    problem->in[0] = operand_plain(problem, x->shape);
    problem->in[1] = *x;
    problem->out[0] = operand_zeros(problem, x->shape);
}

/* dy * f'(in[1] + in[2]), where in[2], if there is one, repeats. */
static Estimate input_gradient(const Problem *problem, int64_t i)
{
    const Operand *bias = &problem->in[2];
    Estimate at = {problem->in[1].values[i] + (bias->values ? bias->values[i % bias->count] : 0),
                   0};
    return chain_derivative(problem->row->activation, problem->in[0].values[i], at);
}

static void solve_activation_gradient(Problem *problem)
{
    Operand *dx = &problem->out[0];
    const Operand *dy = &problem->in[0];
    for (int64_t i = 0; i < dx->count; i++)
        operand_set(dx, i, input_gradient(problem, i));
    problem_check_gradient(dx, problem->forward, solve_activation, 0, dy);
}

const Reference activation_family[] = {
    {KERNEL_ACTIVATION, .pose = pose_activation, .solve = solve_activation, .aliasing = {0, 1 << 0},
     .takes_bf16 = true},
    {KERNEL_ACTIVATION_GRADIENT, .pose = pose_activation_gradient,
     .solve = solve_activation_gradient, .aliasing = {0, 1 << 0}},
    {0},
};

static void pose_add(Problem *problem)
{
    pose_activation(problem);
    problem->in[1] =
        problem->row->doubled ? problem->in[0] : operand_filled(problem, problem->in[0].shape);
}

const Reference add_family[] = {
    {KERNEL_ADD, .pose = pose_add, .solve = solve_activation, .aliasing = {0, 1 << 0 | 1 << 1},
     .takes_bf16 = true},
    {0},
};

static void pose_bias(Problem *problem)
{
    pose_activation(problem);
    problem->in[1] = operand_filled(problem, column_shape(&problem->in[0]));
}

static void pose_bias_gradient(Problem *problem)
{
    const Operand *y = &problem->forward->out[0];
    problem->parameters = problem->forward->parameters;
    problem->in[0] = operand_plain(problem, y->shape);
    problem->out[0] = operand_zeros(problem, column_shape(y));
    Activation activation = problem->row->activation;
    if (activation == ACTIVATION_NONE)
        return;
    problem->out[1] = operand_zeros(problem, y->shape);
    if (activation == ACTIVATION_RELU || activation == ACTIVATION_RELU6) {
        problem->in[1] = operand_stored(problem, y);
    } else {
        problem->in[1] = problem->forward->in[0];
        problem->in[2] = problem->forward->in[1];
    }
}

static void solve_bias_gradient(Problem *problem)
{
    Operand *dbias = &problem->out[0], *dx = &problem->out[1];
    const Operand *dy = &problem->in[0], *at = &problem->in[1];
    for (int64_t i = 0; i < dy->count; i++) {
        Estimate term = {dy->values[i], 0};
        if (at->values) {
            term = input_gradient(problem, i);
            operand_set(dx, i, term);
        }
        dbias->values[i % dbias->count] += term.value;
        dbias->slack[i % dbias->count] +=
            sum_slack(shape_rows(dy->shape), fabs(term.value)) + term.slack;
    }
    if (at->values)
        problem_check_gradient(dx, problem->forward, solve_activation, 0, dy);
    problem_check_gradient(dbias, problem->forward, solve_activation, 1, dy);
}

const Reference bias_family[] = {
    {KERNEL_BIAS, .pose = pose_bias, .solve = solve_activation, .aliasing = {0, 1 << 0},
     .takes_bf16 = true},
    {KERNEL_BIAS_GRADIENT, .pose = pose_bias_gradient, .solve = solve_bias_gradient,
     .aliasing = {1, 1 << 0}},
    {0},
};

DropoutParameters dropout_for(const Case *row)
{
    return (DropoutParameters){.seed = 0x0123456789abcdef,
                               .stream = random_stream(PURPOSE_DROPOUT, 2),
                               .threshold = row->threshold,
                               .scale = 65536.0F / (float)larger(1, 65536 - row->threshold)};
}

Operand place_operand(Problem *problem)
{
    Operand place =
        operand_record(problem, SHAPE(TYPE_I32, sizeof(MicroBatchHeader) / sizeof(int32_t)));
    *(MicroBatchHeader *)place.record =
        (MicroBatchHeader){.step = 70001, .first_sample = 96, .damaged = 5};
    return place;
}

Operand seats_operand(Problem *problem, int64_t rows)
{
    return operand_uniform(problem, SHAPE(TYPE_I32, rows), INT32_MIN, INT32_MAX);
}

double dropout_factor(const DropoutParameters *parameters, const Operand *place,
                      const Operand *token_indices, int64_t n, int64_t e)
{
    const MicroBatchHeader *micro_batch = place->record;
    int64_t token_index =
        token_indices->values ? (int64_t)token_indices->values[n] : micro_batch->first_sample + n;
    RandomWords words = random_words(parameters->seed, parameters->stream, micro_batch->step,
                                     (uint32_t)token_index, (uint32_t)(e / 8));
    uint32_t word = words.word[e % 8 / 2];
    uint32_t bits = e % 2 == 0 ? word & 0xffff : word >> 16;
    return bits >= parameters->threshold ? parameters->scale : 0;
}

static void pose_dropout(Problem *problem)
{
    const Case *row = problem->row;
    DropoutParameters parameters = dropout_for(row);
    parameters.scale = 1.3F; /* this kernel takes any */
    problem->parameters = arena_copy(problem->arena, &parameters, sizeof parameters);
    if (!row->bare)
        problem->in[0] = operand_filled(problem, case_shape(row));
    problem->in[1] = place_operand(problem);
    if (row->seated)
        problem->in[2] = seats_operand(problem, row->dims[0]);
    problem->out[0] = operand_zeros(problem, case_shape(row));
}

static void solve_dropout(Problem *problem)
{
    const Operand *x = &problem->in[0], *place = &problem->in[1], *token_indices = &problem->in[2];
    Operand *y = &problem->out[0];
    int64_t size = y->count / y->shape.dims[0];
    for (int64_t i = 0; i < y->count; i++)
        y->values[i] =
            (x->values ? x->values[i] : 1) *
            dropout_factor(problem->parameters, place, token_indices, i / size, i % size);
}

const Reference dropout_family[] = {
    {KERNEL_DROPOUT, .pose = pose_dropout, .solve = solve_dropout, .aliasing = {0, 1 << 0},
     .takes_bf16 = true},
    {0},
};

/* As `flatten` uses it: samples of any rank in, vectors out. */
static void pose_transpose(Problem *problem)
{
    Shape shape = case_shape(problem->row);
    int64_t samples = shape.dims[0], rows = shape_rows(shape) / samples;
    SET_PARAMETERS(problem, TransposeParameters, (int32_t)rows, (int32_t)shape_columns(shape));
    problem->in[0] = operand_filled(problem, shape);
    problem->out[0] =
        operand_zeros(problem, SHAPE(shape.type, samples, rows * shape_columns(shape)));
}

static void solve_transpose(Problem *problem)
{
    const TransposeParameters *parameters = problem->parameters;
    int64_t rows = parameters->rows, columns = parameters->columns;
    for (int64_t i = 0; i < problem->in[0].count; i++) {
        int64_t n = i / columns / rows, r = i / columns % rows, c = i % columns;
        problem->out[0].values[(n * columns + c) * rows + r] = problem->in[0].values[i];
    }
}

const Reference transpose_family[] = {
    {KERNEL_TRANSPOSE, .pose = pose_transpose, .solve = solve_transpose, .takes_bf16 = true},
    {0},
};
