/* The kernels that move weights and running statistics, by PyTorch's formulas. Their outputs hold
 * the old values when solving starts. The first dimension of a row counts chunks or measures. */
#include "tests/kernels/references/references.h"

/* The first chunk has the row's rates, and its neighbours have others. */
static Operand rates_operand(Problem *problem)
{
    static const double lr_factors[] = {1, 0.3, 2, 0};
    static const double decay_factors[] = {1, 0, 3};
    int64_t chunks = problem->row->dims[0];
    Operand rates = operand_zeros(problem, SHAPE(TYPE_F64, chunks, 2));
    rates.unaligned = true;
    for (int64_t i = 0; i < chunks; i++) {
        rates.values[2 * i] = lr_factors[i % COUNT_OF(lr_factors)];
        rates.values[2 * i + 1] =
            problem->row->weight_decay * decay_factors[i % COUNT_OF(decay_factors)];
    }
    return rates;
}

static ChunkRates rates_at(const Operand *rates, int64_t chunk)
{
    return (ChunkRates){rates->values[2 * chunk], rates->values[2 * chunk + 1]};
}

static void pose_optimizer(Problem *problem)
{
    int64_t chunks = problem->row->dims[0];
    problem->in[0] = operand_filled(problem, SHAPE(TYPE_F32, chunks * CHUNK));
    problem->in[1] = rates_operand(problem);
    problem->in[2] = step_state_operand(problem);
    problem->out[0] = operand_updated(problem, operand_plain(problem, problem->in[0].shape));
    Shape narrow = SHAPE(case_type(problem->row), (chunks - problem->row->wide) * CHUNK);
    if (type_is_low_precision(narrow.type))
        problem->out[OPTIMIZER_LOW_PRECISION] =
            operand_updated(problem, operand_plain(problem, narrow));
}

/* The working copy is exactly the rounding of the weights as they were stored. */
static void revise_optimizer(Problem *problem, const uint8_t *const results[MAX_OUTPUTS])
{
    const StepState *state = problem->in[2].record;
    Operand *low_precision = &problem->out[OPTIMIZER_LOW_PRECISION];
    int64_t wide = (int64_t)problem->row->wide * CHUNK;
    for (int64_t i = 0; state->apply && i < low_precision->count; i++)
        low_precision->values[i] = element_stored(element_decode(results[0], TYPE_F32, wide + i),
                                                  low_precision->shape.type);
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
    if (problem->row->trusted) {
        problem->in[3] = operand_uniform(problem, SHAPE(TYPE_F32, problem->row->dims[0]), 0, 2);
        problem->in[3].unaligned = true;
    }
}

static void solve_sgd(Problem *problem)
{
    const SgdParameters *sgd = problem->parameters;
    const StepState *state = problem->in[2].record;
    Operand *weights = &problem->out[0], *velocity = &problem->out[1];
    for (int64_t i = 0; state->apply && i < weights->count; i++) {
        const double *trust = problem->in[3].values;
        double g = problem->in[0].values[i] * (trust ? trust[i / CHUNK] : state->clip_factor);
        ChunkRates rates = rates_at(&problem->in[1], i / CHUNK);
        double rate = state->learning_rate * rates.lr_factor;
        double decay = trust ? 0 : rates.weight_decay * weights->values[i];
        double step = g + decay, magnitude = fabs(g) + fabs(decay);
        if (velocity->values) {
            double carried = sgd->momentum * velocity->values[i];
            magnitude += fabs(carried);
            velocity->values[i] = carried + step;
            velocity->slack[i] = rounding_slack(magnitude);
            step = sgd->nesterov ? step + sgd->momentum * velocity->values[i] : velocity->values[i];
        }
        weights->slack[i] = rounding_slack(fabs(weights->values[i]) + 2 * rate * magnitude);
        weights->values[i] -= rate * step;
    }
}

const Reference sgd_family[] = {
    {KERNEL_SGD, .pose = pose_sgd, .solve = solve_sgd, .revise = revise_optimizer,
     .takes_bf16 = true},
    {0},
};

static void pose_adamw(Problem *problem)
{
    pose_optimizer(problem);
    problem->parameters = &problem->row->adamw;
    problem->out[1] = optimizer_state(problem, -1, 1);
    problem->out[2] = optimizer_state(problem, 0, 1);
}

/* Moves element i of the moments, and gives corrected mean / (sqrt(corrected square) + epsilon). */
static Estimate adam_direction(Operand moments[2], int64_t i, double g,
                               const AdamWParameters *adamw, const StepState *state)
{
    Operand *mean = &moments[0], *square = &moments[1];
    mean->slack[i] = rounding_slack(fabs(mean->values[i]) + (1 - adamw->beta1) * fabs(g));
    mean->values[i] = adamw->beta1 * mean->values[i] + (1 - adamw->beta1) * g;
    square->values[i] = adamw->beta2 * square->values[i] + (1 - adamw->beta2) * g * g;
    square->slack[i] = rounding_slack(square->values[i]);
    double correction1 = 1 - pow(adamw->beta1, (double)state->updates);
    double correction2 = 1 - pow(adamw->beta2, (double)state->updates);
    double rate = 1 / correction1 / (sqrt(square->values[i] / correction2) + adamw->epsilon);
    double value = rate * mean->values[i];
    return (Estimate){value, rounding_slack(fabs(value)) + rate * mean->slack[i]};
}

static void solve_adamw(Problem *problem)
{
    const AdamWParameters *adamw = problem->parameters;
    const StepState *state = problem->in[2].record;
    Operand *weights = &problem->out[0];
    for (int64_t i = 0; state->apply && i < weights->count; i++) {
        double g = problem->in[0].values[i] * state->clip_factor;
        Estimate direction = adam_direction(&problem->out[1], i, g, adamw, state);
        ChunkRates rates = rates_at(&problem->in[1], i / CHUNK);
        double rate = state->learning_rate * rates.lr_factor;
        double decayed = weights->values[i] * (1 - rate * rates.weight_decay);
        weights->values[i] = decayed - rate * direction.value;
        weights->slack[i] = rounding_slack(fabs(decayed)) + rate * direction.slack;
    }
}

const Reference adamw_family[] = {
    {KERNEL_ADAMW, .pose = pose_adamw, .solve = solve_adamw, .revise = revise_optimizer,
     .takes_bf16 = true},
    {0},
};

/* Posed as adamw is, with the tensors then moved to their places. A beta2 of 0 stands for LARS. */
static void pose_direction(Problem *problem)
{
    pose_adamw(problem);
    Operand gradient = problem->in[0];
    problem->in[0] = problem->in[1];
    problem->in[1] = problem->in[2];
    problem->in[2] = operand_plain(problem, gradient.shape);
    problem->out[3] = problem->row->adamw.beta2 != 0 ? problem->out[2] : (Operand){0};
    problem->out[2] = problem->row->adamw.beta2 != 0 ? problem->out[1] : (Operand){0};
    problem->out[0] = operand_updated(problem, gradient);
    Shape squared_norms = SHAPE(TYPE_F64, problem->row->dims[0], 2);
    problem->out[1] = operand_updated(problem, operand_zeros(problem, squared_norms));
    problem->out[1].unaligned = true;
}

static void add_square(Operand *squared_norms, int64_t at, Estimate term)
{
    squared_norms->values[at] += term.value * term.value;
    squared_norms->slack[at] += (2 * fabs(term.value) + term.slack) * term.slack +
                                CHUNK * DBL_EPSILON * term.value * term.value;
}

static void solve_direction(Problem *problem)
{
    const AdamWParameters *adamw = problem->parameters;
    const StepState *state = problem->in[1].record;
    Operand *gradient = &problem->out[0];
    bool is_lamb = operand_is_present(&problem->out[2]);
    for (int64_t i = 0; state->apply && i < gradient->count; i++) {
        double w = problem->in[2].values[i];
        double g = gradient->values[i] * state->clip_factor;
        Estimate plain = is_lamb ? adam_direction(&problem->out[2], i, g, adamw, state)
                                 : (Estimate){g, rounding_slack(fabs(g))};
        double decay = rates_at(&problem->in[0], i / CHUNK).weight_decay * w;
        Estimate d = {plain.value + decay, plain.slack + rounding_slack(fabs(decay))};
        operand_set(gradient, i, d);
        add_square(&problem->out[1], i / CHUNK * 2, (Estimate){w, 0});
        add_square(&problem->out[1], i / CHUNK * 2 + 1, is_lamb ? d : plain);
    }
}

const Reference direction_family[] = {
    {KERNEL_DIRECTION, .pose = pose_direction, .solve = solve_direction},
    {0},
};

/* Chunk 0 has no weight and chunk 1 no step; chunk 2 and the last are in no span. */
static void pose_trust(Problem *problem)
{
    int64_t chunks = problem->row->dims[0];
    SET_PARAMETERS(problem, TrustParameters, .coefficient = 0.01, .epsilon = 0.1);
    if (problem->row->weight_decay != 0)
        problem->in[2] = rates_operand(problem);
    problem->in[0] = operand_uniform(problem, SHAPE(TYPE_F64, chunks, 2), 0, 4);
    problem->in[0].values[0] = problem->in[0].values[3] = 0;
    const double spans[] = {0, 1, 1, 1, 3, 1, 4, (double)chunks - 5};
    problem->in[1] = operand_zeros(problem, SHAPE(TYPE_I32, COUNT_OF(spans) / 2, 2));
    for (int i = 0; i < COUNT_OF(spans); i++)
        problem->in[1].values[i] = spans[i];
    problem->out[0] = operand_updated(problem, operand_plain(problem, SHAPE(TYPE_F32, chunks)));
}

static void solve_trust(Problem *problem)
{
    const TrustParameters *trust = problem->parameters;
    for (int64_t span = 0; span < problem->in[1].count; span += 2) {
        int64_t first = (int64_t)problem->in[1].values[span];
        int64_t end = first + (int64_t)problem->in[1].values[span + 1];
        double squared_norms[2] = {0};
        for (int64_t i = 2 * first; i < 2 * end; i++)
            squared_norms[i % 2] += problem->in[0].values[i];
        double w = sqrt(squared_norms[0]), step = sqrt(squared_norms[1]);
        double decay = problem->in[2].values ? rates_at(&problem->in[2], first).weight_decay : 0;
        double ratio = trust->coefficient * w / (step + decay * w + trust->epsilon);
        for (int64_t chunk = first; chunk < end; chunk++) {
            problem->out[0].values[chunk] = w > 0 && step > 0 ? ratio : 1;
            problem->out[0].slack[chunk] = FLT_EPSILON * ratio;
        }
    }
}

const Reference trust_family[] = {
    {KERNEL_TRUST, .pose = pose_trust, .solve = solve_trust},
    {0},
};

static void pose_ema(Problem *problem)
{
    problem->in[0] = operand_filled(problem, case_shape(problem->row));
    problem->in[1] = step_state_operand(problem);
    problem->out[0] = operand_updated(problem, operand_plain(problem, problem->in[0].shape));
}

static void solve_ema(Problem *problem)
{
    const StepState *state = problem->in[1].record;
    double decay = 1 - (double)state->ema_rate;
    Operand *average = &problem->out[0];
    for (int64_t i = 0; state->apply && i < average->count; i++) {
        double value = problem->in[0].values[i];
        average->slack[i] = FLT_EPSILON * (fabs(average->values[i]) + fabs(value));
        average->values[i] = decay * average->values[i] + (1 - decay) * value;
    }
}

const Reference ema_family[] = {
    {KERNEL_EMA, .pose = pose_ema, .solve = solve_ema},
    {0},
};

static void pose_running_statistics(Problem *problem)
{
    Shape shape = case_shape(problem->row);
    SET_PARAMETERS(problem, RunningStatisticsParameters, .groups = 3);
    problem->in[0] = step_stats_operand(problem, shape.dims[0]);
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
    const ExactSum *sums = step_stats_sums(problem->in[0].record);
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
