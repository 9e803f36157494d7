/* The kernels that move weights and running statistics, by PyTorch's formulas. Their outputs hold
 * the old values when solving starts. The first dimension of a row counts chunks or measures. */
#include "tests/kernels/references/references.h"

static void pose_optimizer(Problem *problem)
{
    int64_t chunks = problem->row->dims[0];
    problem->in[0] = operand_filled(problem, SHAPE(TYPE_F32, chunks * CHUNK));
    problem->in[1] = operand_zeros(problem, SHAPE(TYPE_U8, chunks));
    problem->in[1].unaligned = true;
    for (int64_t i = 0; i < chunks; i++)
        problem->in[1].values[i] = i % 3 != 1;
    problem->in[2] = step_state_operand(problem);
    problem->out[0] = operand_updated(problem, operand_plain(problem, problem->in[0].shape));
}

/* Zeros before the first update. */
static Operand optimizer_state(Problem *problem, double low, double high)
{
    Shape shape = problem->in[0].shape;
    return operand_updated(problem, problem->row->updates == 1
                                        ? operand_zeros(problem, shape)
                                        : operand_uniform(problem, shape, low, high));
}

static void pose_sgd(Problem *problem)
{
    pose_optimizer(problem);
    problem->parameters = &problem->row->sgd;
    if (problem->row->sgd.momentum != 0)
        problem->out[1] = optimizer_state(problem, -1, 1);
}

static void solve_sgd(Problem *problem)
{
    const SgdParameters *sgd = problem->parameters;
    const StepState *state = problem->in[2].record;
    Operand *weights = &problem->out[0], *velocity = &problem->out[1];
    for (int64_t i = 0; state->apply && i < weights->count; i++) {
        double g = problem->in[0].values[i] * state->clip_factor;
        double decay = problem->in[1].values[i / CHUNK] * sgd->weight_decay * weights->values[i];
        double step = g + decay, magnitude = fabs(g) + fabs(decay);
        if (velocity->values) {
            double carried = sgd->momentum * velocity->values[i];
            magnitude += fabs(carried);
            velocity->values[i] = carried + step;
            velocity->slack[i] = rounding_slack(magnitude);
            step = sgd->nesterov ? step + sgd->momentum * velocity->values[i] : velocity->values[i];
        }
        weights->slack[i] =
            rounding_slack(fabs(weights->values[i]) + 2 * state->learning_rate * magnitude);
        weights->values[i] -= state->learning_rate * step;
    }
}

const Reference sgd_family[] = {
    {KERNEL_SGD, .pose = pose_sgd, .solve = solve_sgd},
    {0},
};

static void pose_adamw(Problem *problem)
{
    pose_optimizer(problem);
    problem->parameters = &problem->row->adamw;
    problem->out[1] = optimizer_state(problem, -1, 1);
    problem->out[2] = optimizer_state(problem, 0, 1);
}

static void solve_adamw(Problem *problem)
{
    const AdamWParameters *adamw = problem->parameters;
    const StepState *state = problem->in[2].record;
    Operand *weights = &problem->out[0], *mean = &problem->out[1], *square = &problem->out[2];
    double correction1 = 1 - pow(adamw->beta1, (double)state->updates);
    double correction2 = 1 - pow(adamw->beta2, (double)state->updates);
    for (int64_t i = 0; state->apply && i < weights->count; i++) {
        double g = problem->in[0].values[i] * state->clip_factor;
        mean->slack[i] = rounding_slack(fabs(mean->values[i]) + (1 - adamw->beta1) * fabs(g));
        mean->values[i] = adamw->beta1 * mean->values[i] + (1 - adamw->beta1) * g;
        square->values[i] = adamw->beta2 * square->values[i] + (1 - adamw->beta2) * g * g;
        square->slack[i] = rounding_slack(square->values[i]);

        double rate = state->learning_rate / correction1 /
                      (sqrt(square->values[i] / correction2) + adamw->epsilon);
        double decay = problem->in[1].values[i / CHUNK] * adamw->weight_decay;
        double decayed = weights->values[i] * (1 - state->learning_rate * decay);
        weights->values[i] = decayed - rate * mean->values[i];
        weights->slack[i] =
            rounding_slack(fabs(decayed) + rate * fabs(mean->values[i])) + rate * mean->slack[i];
    }
}

const Reference adamw_family[] = {
    {KERNEL_ADAMW, .pose = pose_adamw, .solve = solve_adamw},
    {0},
};

static void pose_running_statistics(Problem *problem)
{
    Shape shape = case_shape(problem->row);
    SET_PARAMETERS(problem, RunningStatisticsParameters, .groups = 3);
    problem->in[0] = tally_operand(problem, shape.dims[0]);
    problem->in[1] = operand_uniform(problem, shape, 0, 1);
    for (int64_t i = 0; i < shape.dims[0]; i++) {
        if (i < METRIC_COUNT || i % 7 == 0)
            problem->in[1].values[i] = 0;
    }
    problem->in[2] = step_state_operand(problem);
    problem->out[0] = operand_updated(problem, operand_plain(problem, shape));
}

static void solve_running_statistics(Problem *problem)
{
    const RunningStatisticsParameters *parameters = problem->parameters;
    const ExactSum *sums = tally_sums(problem->in[0].record);
    const StepState *state = problem->in[2].record;
    Operand *running = &problem->out[0];
    for (int64_t i = 0; state->apply && i < running->count; i++) {
        double momentum = problem->in[1].values[i];
        double target = exact_value(&sums[i]) / parameters->groups;
        running->values[i] += momentum * (target - running->values[i]);
        running->slack[i] = momentum != 0 ? FLT_EPSILON * fabs(running->values[i]) : 0;
    }
}

const Reference running_statistics_family[] = {
    {KERNEL_RUNNING_STATISTICS, .pose = pose_running_statistics, .solve = solve_running_statistics},
    {0},
};
