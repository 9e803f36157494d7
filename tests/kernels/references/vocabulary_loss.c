/* Cross-entropy over logits that are themselves uncertain, being products with a table. */
#include "base/random.h"
#include "tests/kernels/references/references.h"

/* The gradient of each of the first three is the output one place later. */
enum { X, TABLE, BIAS, LABELS };

/* bf16 may round a logit before its bias and after. */
static void solve_logits(Estimate *logits, const Problem *problem, int64_t m)
{
    const Case *row = problem->row;
    int64_t columns = row->dims[1];
    const double *x = problem->in[X].values + m * columns;
    for (int64_t v = 0; v < row->vocabulary; v++) {
        const double *entry = problem->in[TABLE].values + v * columns;
        double bias = row->biased ? problem->in[BIAS].values[v] : 0;
        double product = 0, magnitude = fabs(bias);
        for (int64_t c = 0; c < columns; c++) {
            product += x[c] * entry[c];
            magnitude += fabs(x[c] * entry[c]);
        }
        double rounded = fabs(product) + (row->biased ? fabs(product + bias) : 0);
        logits[v] = (Estimate){product + bias,
                               sum_slack(columns, magnitude) + low_precision_slack(row, rounded)};
    }
}

/* The first largest logit, the last class, or any. */
static int64_t draw_label(Problem *problem, const Estimate *logits, int64_t classes)
{
    int64_t best = 0;
    for (int64_t v = 1; v < classes; v++)
        best = logits[v].value > logits[best].value ? v : best;
    int64_t labels[] = {best, classes - 1, random_below(draw_word(problem), classes)};
    return labels[random_below(draw_word(problem), COUNT_OF(labels))];
}

/* The logits have a deviation near the row's scale. In bf16 the table holds numbers that rounding
 * keeps, or the slack for it would hide too much. */
static void pose_vocabulary_loss(Problem *problem)
{
    const Case *row = problem->row;
    int64_t rows = row->dims[0], columns = row->dims[1], classes = row->vocabulary;
    double bound = sqrt(3.0 / (double)columns);
    SET_PARAMETERS(problem, LossParameters, row->smoothing, .scale = 0.3F);
    problem->in[X] = operand_filled(problem, case_shape(row));
    problem->in[TABLE] =
        operand_uniform(problem, SHAPE(case_type(row), classes, columns), -bound, bound);
    if (!row->fixed)
        problem->in[TABLE].shape.type = TYPE_F32;
    if (row->biased)
        problem->in[BIAS] = operand_plain(problem, SHAPE(TYPE_F32, classes));
    problem->in[LABELS] = operand_zeros(problem, SHAPE(TYPE_I32, rows));
    Estimate *logits = ARENA_NEW(problem->arena, Estimate, classes);
    for (int64_t m = 0; m < rows; m++) {
        solve_logits(logits, problem, m);
        bool ignored = row->ignore_every && m % row->ignore_every == 0;
        problem->in[LABELS].values[m] =
            ignored ? NO_TARGET : (double)draw_label(problem, logits, classes);
    }
    problem->out[0] = operand_zeros(problem, SHAPE(TYPE_F32, METRIC_COUNT));
    for (int i = X; i <= (row->biased ? BIAS : TABLE); i++)
        problem->out[1 + i] = operand_zeros(problem, problem->in[i].shape);
    problem->out[1 + TABLE].shape.type = TYPE_F32;
}

/* Of the logits, each moved by `lean` times its slack. */
static double log_sum(const Estimate *logits, int64_t classes, double lean)
{
    double largest = -INFINITY, total = 0;
    for (int64_t v = 0; v < classes; v++)
        largest = fmax(largest, logits[v].value + lean * logits[v].slack);
    for (int64_t v = 0; v < classes; v++)
        total += exp(logits[v].value + lean * logits[v].slack - largest);
    return largest + log(total);
}

/* Whether the label is the first largest when every slack leans for it (1) or against it (-1). */
static bool is_correct(const Estimate *logits, int64_t classes, int64_t label, double lean)
{
    double own = logits[label].value + lean * logits[label].slack;
    for (int64_t v = 0; v < classes; v++) {
        double other = logits[v].value - lean * logits[v].slack;
        if (isnan(other))
            return lean > 0;
        if (v < label ? other >= own : v > label && other > own)
            return false;
    }
    return true;
}

static void add_term(Operand *sums, int64_t at, Estimate dlogit, double factor)
{
    sums->values[at] += dlogit.value * factor;
    sums->slack[at] += dlogit.slack * fabs(factor) + UNDERFLOW_SLACK;
}

static void add_gradients(Problem *problem, int64_t m, int64_t v, Estimate dlogit)
{
    const Case *row = problem->row;
    int64_t columns = row->dims[1];
    double size = fabs(dlogit.value),
           slack = dlogit.slack + low_precision_slack(row, size + dlogit.slack);
    Estimate over_classes = {dlogit.value, slack + sum_slack(row->vocabulary, size)};
    Estimate over_rows = {dlogit.value, slack + sum_slack(row->dims[0], size)};
    for (int64_t c = 0; c < columns; c++) {
        int64_t in_x = m * columns + c, in_table = v * columns + c;
        add_term(&problem->out[1 + X], in_x, over_classes, problem->in[TABLE].values[in_table]);
        add_term(&problem->out[1 + TABLE], in_table, over_rows, problem->in[X].values[in_x]);
    }
    if (row->biased)
        add_term(&problem->out[1 + BIAS], v, over_rows, 1);
}

static void solve_row(Problem *problem, const Estimate *logits, int64_t m, bool with_gradients)
{
    const LossParameters *parameters = problem->parameters;
    int64_t classes = problem->row->vocabulary, label = (int64_t)problem->in[LABELS].values[m];
    double smoothing = parameters->label_smoothing, scale = parameters->scale;
    double normalizer = log_sum(logits, classes, 0);
    double blur = log_sum(logits, classes, 1) - normalizer + sum_slack(classes, 1);
    Estimate loss = {0, blur};
    for (int64_t v = 0; v < classes; v++) {
        double target = (1 - smoothing) * (v == label) + smoothing / (double)classes;
        double gap = normalizer - logits[v].value, p = exp(-gap);
        loss.value += target * gap;
        loss.slack += target * (logits[v].slack + sum_slack(classes, gap));
        double highest = exp(fmin(0, logits[v].slack + blur + rounding_slack(gap) - gap));
        double lowest = exp(-logits[v].slack - blur - rounding_slack(gap) - gap);
        double slack = fmax(highest - p, p - lowest) + rounding_slack(p + target) + UNDERFLOW_SLACK;
        if (with_gradients)
            add_gradients(problem, m, v, (Estimate){scale * (p - target), scale * slack});
    }
    Operand *metrics = &problem->out[0];
    metrics->values[METRIC_LOSS] += loss.value;
    metrics->slack[METRIC_LOSS] += loss.slack + sum_slack(problem->row->dims[0], loss.value);
    int surely = is_correct(logits, classes, label, -1);
    int perhaps = is_correct(logits, classes, label, 1);
    metrics->values[METRIC_CORRECT] += (perhaps + surely) / 2.0;
    metrics->slack[METRIC_CORRECT] += (perhaps - surely) / 2.0;
    metrics->values[METRIC_TARGETS]++;
    metrics->values[METRIC_WEIGHT]++;
}

static void solve_rows(Problem *problem, bool with_gradients)
{
    Estimate *logits = ARENA_NEW(problem->arena, Estimate, problem->row->vocabulary);
    for (int64_t m = 0; m < problem->row->dims[0]; m++) {
        if (problem->in[LABELS].values[m] == NO_TARGET)
            continue;
        solve_logits(logits, problem, m);
        solve_row(problem, logits, m, with_gradients);
    }
}

static void solve_metrics(Problem *problem)
{
    solve_rows(problem, false);
}

static void solve_vocabulary_loss(Problem *problem)
{
    const LossParameters *parameters = problem->parameters;
    solve_rows(problem, true);
    Operand dmetrics = operand_zeros(problem, problem->out[0].shape);
    dmetrics.values[METRIC_LOSS] = parameters->scale;
    for (int i = X; i <= (problem->row->biased ? BIAS : TABLE); i++)
        problem_check_gradient(&problem->out[1 + i], problem, solve_metrics, i, &dmetrics);
}

const Reference vocabulary_loss_family[] = {
    {KERNEL_VOCABULARY_LOSS, .pose = pose_vocabulary_loss, .solve = solve_vocabulary_loss,
     .optional_outputs = 2 << X | 2 << TABLE | 2 << BIAS, .takes_bf16 = true},
    {0},
};
