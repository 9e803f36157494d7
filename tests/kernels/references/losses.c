#include "base/batch.h"
#include "base/random.h"
#include "tests/kernels/references/references.h"

/* A vector exp() may clamp its argument, or flush its result, at the bottom of float's range. */
#define UNDERFLOW_SLACK (4 * FLT_MIN)

static int64_t first_largest(const double *logits, int64_t classes)
{
    int64_t best = 0;
    for (int64_t c = 1; c < classes; c++)
        best = logits[c] > logits[best] ? c : best;
    return best;
}

/* The first largest logit, the last, or any: with ties, only the first is correct. */
static int64_t draw_label(Problem *problem, const double *logits, int64_t classes)
{
    int64_t first = first_largest(logits, classes), last = classes - 1;
    while (logits[last] != logits[first])
        last--;
    int64_t labels[] = {first, last, random_below(draw_word(problem), classes)};
    return labels[random_below(draw_word(problem), COUNT_OF(labels))];
}

static void pose_cross_entropy(Problem *problem)
{
    const Case *row = problem->row;
    int64_t rows = row->dims[0], classes = row->dims[1];
    SET_PARAMETERS(problem, LossParameters, row->smoothing, .scale = 0.3F);
    problem->in[0] = operand_filled(problem, case_shape(row));
    problem->in[1] = operand_zeros(problem, SHAPE(TYPE_I32, rows));
    for (int64_t n = 0; n < rows; n++) {
        double *logits = problem->in[0].values + n * classes;
        bool ignored = row->ignore_every && n % row->ignore_every == 0;
        problem->in[1].values[n] =
            ignored ? NO_TARGET : (double)draw_label(problem, logits, classes);
        for (int64_t c = 0; ignored && c < classes; c++)
            logits[c] = NAN;
    }
    problem->out[0] = operand_zeros(problem, SHAPE(TYPE_F32, METRIC_COUNT));
    problem->out[1] = operand_zeros(problem, problem->in[0].shape);
}

/* loss = -sum(target * log(softmax)), with target = (1 - smoothing) * one-hot + smoothing / C. */
static void solve_row(Problem *problem, int64_t n, int64_t label)
{
    const LossParameters *parameters = problem->parameters;
    int64_t rows = problem->row->dims[0], classes = problem->row->dims[1];
    Operand *metrics = &problem->out[0], *dlogits = &problem->out[1];
    const double *logits = problem->in[0].values + n * classes;
    int64_t best = first_largest(logits, classes);
    double total = 0;
    for (int64_t c = 0; c < classes; c++)
        total += exp(logits[c] - logits[best]);

    double loss = 0, smoothing = parameters->label_smoothing;
    for (int64_t c = 0; c < classes; c++) {
        double target = (1 - smoothing) * (c == label) + smoothing / (double)classes;
        double gap = logits[best] - logits[c], softmax = exp(-gap) / total;
        loss += target * (gap + log(total));
        dlogits->values[n * classes + c] = parameters->scale * (softmax - target);
        /* exp() turns the rounding of its argument into a relative error. */
        dlogits->slack[n * classes + c] =
            parameters->scale *
                (sum_slack(classes, softmax) + rounding_slack(softmax * gap + softmax + target)) +
            UNDERFLOW_SLACK;
    }
    metrics->values[METRIC_LOSS] += loss;
    /* And log() turns the total's relative error into an absolute one. */
    metrics->slack[METRIC_LOSS] += sum_slack(classes, 1 + loss) + sum_slack(rows, loss);
    metrics->values[METRIC_CORRECT] += best == label;
    metrics->slack[METRIC_CORRECT] += isnan(total) ? 1 : 0;
    metrics->values[METRIC_TARGETS]++;
}

static void solve_rows(Problem *problem)
{
    const Operand *labels = &problem->in[1];
    for (int64_t n = 0; n < labels->count; n++) {
        if (labels->values[n] != NO_TARGET)
            solve_row(problem, n, (int64_t)labels->values[n]);
    }
}

static void solve_cross_entropy(Problem *problem)
{
    const LossParameters *parameters = problem->parameters;
    solve_rows(problem);
    Operand dmetrics = operand_zeros(problem, problem->out[0].shape);
    dmetrics.values[METRIC_LOSS] = parameters->scale;
    problem_check_gradient(&problem->out[1], problem, solve_rows, 0, &dmetrics);
}

const Reference cross_entropy_family[] = {
    {KERNEL_CROSS_ENTROPY, .pose = pose_cross_entropy, .solve = solve_cross_entropy,
     .aliasing = {1, 1 << 0}, .optional_output = 1},
    {0},
};
