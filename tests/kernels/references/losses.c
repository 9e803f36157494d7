/* The losses, and the counts that score a classifier. */
#include "base/batch.h"
#include "base/random.h"
#include "tests/kernels/references/references.h"

enum { LOGITS, LABELS, CLASS_WEIGHTS, LABELS_B, LAMBDAS, VALUES = CLASS_WEIGHTS, POSITIVE_WEIGHTS };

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

/* Rows without a target may hold anything. */
static void spoil_ignored_rows(Operand *operand, const Operand *labels, double value)
{
    for (int64_t i = 0; i < operand->count; i++) {
        if (labels->values[i / (operand->count / labels->count)] == NO_TARGET)
            operand->values[i] = value;
    }
}

/* Every label is 0 unless there is a way to draw it. */
static void pose_rows(Problem *problem, int64_t (*draw)(Problem *, const double *, int64_t))
{
    const Case *row = problem->row;
    int64_t rows = row->dims[0], classes = row->dims[1];
    Operand *logits = &problem->in[LOGITS], *labels = &problem->in[LABELS];
    *logits = operand_filled(problem, case_shape(row));
    *labels = operand_zeros(problem, SHAPE(TYPE_I32, rows));
    for (int64_t n = 0; n < rows; n++) {
        if (row->ignore_every && n % row->ignore_every == 0)
            labels->values[n] = NO_TARGET;
        else if (draw)
            labels->values[n] = (double)draw(problem, logits->values + n * classes, classes);
    }
    spoil_ignored_rows(logits, labels, NAN);
}

static void solve_rows(Problem *problem, void (*solve_row)(Problem *, int64_t))
{
    const Operand *labels = &problem->in[LABELS];
    for (int64_t n = 0; n < labels->count; n++) {
        if (labels->values[n] != NO_TARGET)
            solve_row(problem, n);
    }
}

static void pose_loss(Problem *problem)
{
    SET_PARAMETERS(problem, LossParameters, problem->row->smoothing, .scale = 0.3F);
    problem->out[0] = operand_zeros(problem, SHAPE(TYPE_F32, METRIC_COUNT));
    problem->out[1] = operand_zeros(problem, problem->in[LOGITS].shape);
}

static void solve_loss(Problem *problem, void (*solve)(Problem *))
{
    const LossParameters *parameters = problem->parameters;
    solve(problem);
    Operand dmetrics = operand_zeros(problem, problem->out[0].shape);
    dmetrics.values[METRIC_LOSS] = parameters->scale;
    problem_check_gradient(&problem->out[1], problem, solve, LOGITS, &dmetrics);
}

/* Among the lambdas are 0 and 1, and among the labels_b the label itself. */
static void pose_mixing(Problem *problem)
{
    const Operand *labels = &problem->in[LABELS];
    Operand *labels_b = &problem->in[LABELS_B], *lambdas = &problem->in[LAMBDAS];
    *labels_b = operand_uniform(problem, labels->shape, 0, (double)problem->row->dims[1]);
    *lambdas = operand_uniform(problem, SHAPE(TYPE_F32, labels->count), 0, 1);
    for (int64_t n = 0; n < labels->count; n++) {
        if (n % 5 == 1)
            labels_b->values[n] = labels->values[n];
        if (n % 5 == 2)
            lambdas->values[n] = (double)(n % 2);
    }
    spoil_ignored_rows(labels_b, labels, NO_TARGET);
    spoil_ignored_rows(lambdas, labels, NAN);
}

static Operand draw_class_weights(Problem *problem)
{
    Operand weights = operand_uniform(problem, SHAPE(TYPE_F32, problem->row->dims[1]), 0, 4);
    for (int64_t c = 0; c < weights.count; c += 3)
        weights.values[c] = 0;
    return weights;
}

static void pose_cross_entropy(Problem *problem)
{
    const Case *row = problem->row;
    pose_rows(problem, draw_label);
    pose_loss(problem);
    if (row->weighted)
        problem->in[CLASS_WEIGHTS] = draw_class_weights(problem);
    if (row->mixed)
        pose_mixing(problem);
}

static double class_weight(const Problem *problem, int64_t c)
{
    return problem->row->weighted ? problem->in[CLASS_WEIGHTS].values[c] : 1;
}

/* The part of row n that is of class c. */
static double class_share(const Problem *problem, int64_t n, int64_t c)
{
    bool is_label = problem->in[LABELS].values[n] == (double)c;
    if (!problem->row->mixed)
        return is_label;
    double share = problem->in[LAMBDAS].values[n];
    return share * is_label + (1 - share) * (problem->in[LABELS_B].values[n] == (double)c);
}

/* A row's loss is -sum(target * log(softmax)). */
static double class_target(const Problem *problem, int64_t n, int64_t c)
{
    double smoothing = problem->row->smoothing, classes = (double)problem->row->dims[1];
    return class_weight(problem, c) *
           ((1 - smoothing) * class_share(problem, n, c) + smoothing / classes);
}

static void solve_cross_entropy_row(Problem *problem, int64_t n)
{
    const Case *row = problem->row;
    const LossParameters *parameters = problem->parameters;
    int64_t rows = row->dims[0], classes = row->dims[1];
    Operand *metrics = &problem->out[0], *dlogits = &problem->out[1];
    const double *logits = problem->in[LOGITS].values + n * classes;
    int64_t best = first_largest(logits, classes);
    double total = 0, targets = 0, weight = 0, loss = 0;
    for (int64_t c = 0; c < classes; c++) {
        total += exp(logits[c] - logits[best]);
        targets += class_target(problem, n, c);
        weight += class_weight(problem, c) * class_share(problem, n, c);
    }
    for (int64_t c = 0; c < classes; c++) {
        double target = class_target(problem, n, c);
        double gap = logits[best] - logits[c], claim = targets * exp(-gap) / total;
        loss += target * (gap + log(total));
        dlogits->values[n * classes + c] = parameters->scale * (claim - target);
        /* exp() turns the rounding of its argument into a relative error. */
        dlogits->slack[n * classes + c] =
            parameters->scale *
                (sum_slack(classes, claim) + rounding_slack(claim * gap + claim + target)) +
            UNDERFLOW_SLACK;
    }
    metrics->values[METRIC_LOSS] += loss;
    /* And log() turns the total's relative error into an absolute one. */
    metrics->slack[METRIC_LOSS] += sum_slack(classes, targets + loss) + sum_slack(rows, loss);
    metrics->values[METRIC_CORRECT] += (double)best == problem->in[LABELS].values[n];
    metrics->slack[METRIC_CORRECT] += isnan(total) ? 1 : 0;
    metrics->values[METRIC_TARGETS]++;
    metrics->values[METRIC_WEIGHT] += weight;
    metrics->slack[METRIC_WEIGHT] += row->weighted || row->mixed ? sum_slack(rows, weight) : 0;
}

static void solve_cross_entropy_rows(Problem *problem)
{
    solve_rows(problem, solve_cross_entropy_row);
}

static void solve_cross_entropy(Problem *problem)
{
    solve_loss(problem, solve_cross_entropy_rows);
}

const Reference cross_entropy_family[] = {
    {KERNEL_CROSS_ENTROPY, .pose = pose_cross_entropy, .solve = solve_cross_entropy,
     .aliasing = {1, 1 << LOGITS}, .optional_outputs = 1 << 1},
    {0},
};

static void pose_squared_error(Problem *problem)
{
    pose_rows(problem, NULL);
    pose_loss(problem);
    problem->in[VALUES] = operand_filled(problem, problem->in[LOGITS].shape);
    spoil_ignored_rows(&problem->in[VALUES], &problem->in[LABELS], NAN);
}

static void solve_squared_error_row(Problem *problem, int64_t n)
{
    const LossParameters *parameters = problem->parameters;
    int64_t rows = problem->row->dims[0], columns = problem->row->dims[1];
    Operand *metrics = &problem->out[0];
    for (int64_t i = n * columns; i < (n + 1) * columns; i++) {
        double error = problem->in[LOGITS].values[i] - problem->in[VALUES].values[i];
        double loss = error * error / (double)columns;
        double gradient = 2 * error / (double)columns * parameters->scale;
        operand_set(&problem->out[1], i, (Estimate){gradient, rounding_slack(fabs(gradient))});
        metrics->values[METRIC_LOSS] += loss;
        metrics->slack[METRIC_LOSS] += sum_slack(rows * columns, loss);
    }
    metrics->values[METRIC_TARGETS]++;
    metrics->values[METRIC_WEIGHT]++;
}

static void solve_squared_error_rows(Problem *problem)
{
    solve_rows(problem, solve_squared_error_row);
}

static void solve_squared_error(Problem *problem)
{
    solve_loss(problem, solve_squared_error_rows);
}

const Reference squared_error_family[] = {
    {KERNEL_SQUARED_ERROR, .pose = pose_squared_error, .solve = solve_squared_error,
     .aliasing = {1, 1 << LOGITS}, .optional_outputs = 1 << 1},
    {0},
};

/* Rows are right throughout, wrong in one class, or drawn at random. */
static void pose_binary_cross_entropy(Problem *problem)
{
    pose_rows(problem, NULL);
    pose_loss(problem);
    const Operand *logits = &problem->in[LOGITS];
    Operand *values = &problem->in[VALUES];
    *values = operand_zeros(problem, logits->shape);
    int64_t classes = problem->row->dims[1];
    for (int64_t n = 0; n < problem->row->dims[0]; n++) {
        int64_t wrong = n % 3 == 2 ? random_below(draw_word(problem), classes) : classes;
        for (int64_t c = 0; c < classes; c++) {
            bool is_predicted = logits->values[n * classes + c] > 0;
            bool is_wrong = n % 3 ? c == wrong : draw_word(problem) % 2;
            values->values[n * classes + c] = is_predicted != is_wrong;
        }
    }
    spoil_ignored_rows(values, &problem->in[LABELS], NAN);
    if (problem->row->weighted)
        problem->in[POSITIVE_WEIGHTS] = draw_class_weights(problem);
}

static double log_sigmoid(double x)
{
    return x > 0 ? -log1p(exp(-x)) : x - log1p(exp(x));
}

static void solve_binary_cross_entropy_row(Problem *problem, int64_t n)
{
    const LossParameters *parameters = problem->parameters;
    int64_t rows = problem->row->dims[0], classes = problem->row->dims[1];
    Operand *metrics = &problem->out[0];
    bool is_correct = true;
    for (int64_t c = 0; c < classes; c++) {
        int64_t i = n * classes + c;
        double x = problem->in[LOGITS].values[i], y = problem->in[VALUES].values[i];
        double weight = problem->row->weighted ? problem->in[POSITIVE_WEIGHTS].values[c] : 1;
        double loss = -(weight * y * log_sigmoid(x) + (1 - y) * log_sigmoid(-x)) / (double)classes;
        double slope = (1 - y) * exp(log_sigmoid(x)) - weight * y * exp(log_sigmoid(-x));
        double gradient = slope / (double)classes * parameters->scale;
        operand_set(&problem->out[1], i,
                    (Estimate){gradient, rounding_slack(fabs(gradient)) + UNDERFLOW_SLACK});
        metrics->values[METRIC_LOSS] += loss;
        metrics->slack[METRIC_LOSS] += sum_slack(rows * classes, loss) + UNDERFLOW_SLACK;
        is_correct = is_correct && (x > 0) == (y == 1);
    }
    metrics->values[METRIC_CORRECT] += is_correct;
    metrics->values[METRIC_TARGETS]++;
    metrics->values[METRIC_WEIGHT]++;
}

static void solve_binary_cross_entropy_rows(Problem *problem)
{
    solve_rows(problem, solve_binary_cross_entropy_row);
}

static void solve_binary_cross_entropy(Problem *problem)
{
    solve_loss(problem, solve_binary_cross_entropy_rows);
}

const Reference binary_cross_entropy_family[] = {
    {KERNEL_BINARY_CROSS_ENTROPY, .pose = pose_binary_cross_entropy,
     .solve = solve_binary_cross_entropy, .aliasing = {1, 1 << LOGITS}, .optional_outputs = 1 << 1},
    {0},
};

/* How many classes come before this one. */
static int64_t class_rank(const double *logits, int64_t classes, int64_t label)
{
    int64_t rank = 0;
    for (int64_t c = 0; c < classes; c++)
        rank += logits[c] > logits[label] || (logits[c] == logits[label] && c < label);
    return rank;
}

/* Mostly on either side of a boundary that counts, which chance would seldom hit. */
static int64_t draw_ranked_label(Problem *problem, const double *logits, int64_t classes)
{
    int64_t ranks[] = {0, 1, TOP_CLASSES - 1, TOP_CLASSES, draw_word(problem)};
    int64_t rank = ranks[random_below(draw_word(problem), COUNT_OF(ranks))] % classes, label = 0;
    while (class_rank(logits, classes, label) != rank)
        label++;
    return label;
}

static void pose_class_scores(Problem *problem)
{
    pose_rows(problem, draw_ranked_label);
    problem->out[0] = operand_zeros(problem, SHAPE(TYPE_F32, 1 + 2 * problem->row->dims[1]));
}

static void solve_class_scores_row(Problem *problem, int64_t n)
{
    int64_t classes = problem->row->dims[1], label = (int64_t)problem->in[LABELS].values[n];
    const double *logits = problem->in[LOGITS].values + n * classes;
    int64_t rank = class_rank(logits, classes, label);
    bool has_nan = false;
    for (int64_t c = 0; c < classes; c++)
        has_nan |= isnan(logits[c]) != 0;
    Operand *scores = &problem->out[0];
    scores->values[0] += rank < TOP_CLASSES;
    scores->slack[0] += has_nan;
    scores->values[1 + label] += rank == 0;
    scores->slack[1 + label] += has_nan;
    scores->values[1 + classes + label]++;
}

static void solve_class_scores(Problem *problem)
{
    solve_rows(problem, solve_class_scores_row);
}

const Reference class_scores_family[] = {
    {KERNEL_CLASS_SCORES, .pose = pose_class_scores, .solve = solve_class_scores},
    {0},
};
