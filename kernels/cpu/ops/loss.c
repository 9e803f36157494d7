/* The losses, and a classifier's accuracy counts. */
#include "kernels/cpu/ops/loss.h"

#include "base/batch.h"
#include "base/portable_math.h"
#include "kernels/cpu/simd/exponential.h"
#include "kernels/cpu/simd/row_sum.h"

INLINE Vector load_logits(const float *logits, int64_t left)
{
    Vector x = vector_load(logits, left);
    return left < LANES ? vector_select(first_lanes(left), x, vector_of(-INFINITY)) : x;
}

/* Of the logits that are not NaN. */
static float largest_logit(const float *logits, int64_t classes)
{
    Vector lanes = vector_of(-INFINITY);
    for (int64_t c = 0; c < classes; c += LANES)
        lanes = vector_max(load_logits(logits + c, classes - c), lanes);
    float largest = lanes[0];
    for (int i = 1; i < LANES; i++)
        largest = lanes[i] > largest ? lanes[i] : largest;
    return largest;
}

/* How many logits come before the label's. */
static int64_t label_rank(const float *logits, int64_t classes, int64_t label)
{
    Integers counts = {0};
    for (int64_t c = 0; c < classes; c += LANES) {
        Vector x = load_logits(logits + c, classes - c);
        counts -=
            (x > logits[label]) | ((x == logits[label]) & (lane_numbers() < (int32_t)(label - c)));
    }
    int64_t rank = 0;
    for (int i = 0; i < LANES; i++)
        rank += counts[i];
    return rank;
}

/* Without class weights, each is one. */
INLINE Vector load_weights(const float *weights, int64_t c, int64_t left)
{
    return weights ? vector_load(weights + c, left) : vector_first(vector_of(1), left);
}

/* Sums over the classes, where x is a logit minus the largest. */
typedef struct SoftmaxTotals {
    double exps;     /* e^x, which also goes into the gradient */
    double weights;  /* w, with smoothing */
    double weighted; /* w x, with smoothing: without it, a logit may be minus infinity */
} SoftmaxTotals;

static SoftmaxTotals softmax_of(LossRow row, float largest, const float *weights, bool smoothed)
{
    const int64_t block = INTERLEAVE * LINE_FLOATS;
    RowSum exps = {0};
    RowSum all_weights = {0};
    RowSum weighted = {0};
    int64_t c = 0;
    for (; !smoothed && c + block <= row.columns; c += block) {
        UNROLL
        for (int64_t lane = 0; lane < LINE_FLOATS; lane += LANES) {
            Vector x[INTERLEAVE];
            UNROLL
            for (int v = 0; v < INTERLEAVE; v++)
                x[v] = vector_load(row.logits + c + lane + v * LINE_FLOATS, LANES) - largest;
            exponentials(x, INTERLEAVE);
            Vector sum = {0};
            UNROLL
            for (int v = 0; v < INTERLEAVE; v++) {
                sum += x[v];
                if (row.gradient)
                    vector_store(row.gradient + c + lane + v * LINE_FLOATS, x[v], LANES);
            }
            row_sum_add(&exps, lane, sum);
        }
    }
    for (; c < row.columns; c += LANES) {
        int64_t left = row.columns - c;
        Vector x = load_logits(row.logits + c, left) - largest;
        Vector exp_x = exponential(x);
        row_sum_add(&exps, c, exp_x);
        if (smoothed) {
            Vector w = load_weights(weights, c, left);
            row_sum_add(&all_weights, c, w);
            row_sum_add(&weighted, c, w * vector_first(x, left));
        }
        if (row.gradient)
            vector_store(row.gradient + c, exp_x, left);
    }
    return (SoftmaxTotals){row_sum_total(exps), row_sum_total(all_weights),
                           row_sum_total(weighted)};
}

/* The label and, under mixup or CutMix, its partner if that is another class, each with its share
 * times its class weight. */
typedef struct MixedLabel {
    int count;
    int64_t label[2];
    double weight[2];
} MixedLabel;

static MixedLabel mixed_label_of(const CrossEntropy *loss, LossRow row)
{
    const float *weights = loss->weights;
    const int32_t *labels_b = loss->labels_b;
    const float *lambdas = loss->lambdas;
    MixedLabel targets = {1, {row.label}, {1}};
    if (labels_b && labels_b[row.index] != row.label)
        targets = (MixedLabel){
            2, {row.label, labels_b[row.index]}, {lambdas[row.index], 1.0 - lambdas[row.index]}};
    for (int i = 0; weights && i < targets.count; i++)
        targets.weight[i] *= weights[targets.label[i]];
    return targets;
}

/* The loss is the sum of -t log p over the classes, for masses t. Its gradient is p sum(t) - t. */
RowMetrics cross_entropy_row(const CrossEntropy *loss, LossRow row)
{
    RowMetrics metrics = {0};
    const LossParameters *parameters = loss->parameters;
    const float *weights = loss->weights;
    double kept = 1.0 - parameters->label_smoothing;
    double uniform = parameters->label_smoothing / (double)row.columns;
    MixedLabel targets = mixed_label_of(loss, row);
    float largest = largest_logit(row.logits, row.columns);
    metrics.of[METRIC_CORRECT] =
        row.logits[row.label] == largest && label_rank(row.logits, row.columns, row.label) == 0;
    double weight = targets.weight[0] + targets.weight[1];
    metrics.of[METRIC_TARGETS] = 1;
    metrics.of[METRIC_WEIGHT] = weight;
    for (int i = 0; i < targets.count; i++)
        metrics.of[METRIC_LOSS] -=
            kept * targets.weight[i] * ((double)row.logits[targets.label[i]] - largest);

    SoftmaxTotals softmax = softmax_of(row, largest, weights, uniform > 0);
    double mass = kept * weight + uniform * softmax.weights;
    metrics.of[METRIC_LOSS] += mass * portable_log(softmax.exps) - uniform * softmax.weighted;
    if (!row.gradient)
        return metrics;

    /* At a target, the two terms may nearly cancel. */
    float at_target[2];
    for (int i = 0; i < targets.count; i++) {
        int64_t c = targets.label[i];
        double own = kept * targets.weight[i] + uniform * (weights ? weights[c] : 1);
        at_target[i] = (float)(parameters->scale * (row.gradient[c] * mass / softmax.exps - own));
    }
    Vector factor = vector_of((float)(parameters->scale * mass / softmax.exps));
    float offset = (float)(-parameters->scale * uniform);
    for (int64_t c = 0; c < row.columns; c += LANES) {
        int64_t left = row.columns - c;
        vector_store(row.gradient + c,
                     vector_multiply_add(vector_load(row.gradient + c, left), factor,
                                         offset * load_weights(weights, c, left)),
                     left);
    }
    for (int i = 0; i < targets.count; i++)
        row.gradient[targets.label[i]] = at_target[i];
    return metrics;
}

static RowMetrics squared_error_row(const Call *call, LossRow row)
{
    const LossParameters *parameters = call->parameters;
    const float *values = (const float *)call->in[2].data + row.index * row.columns;
    float factor = (float)(2.0 * parameters->scale / (double)row.columns);
    RowSum squares = {0};
    for (int64_t c = 0; c < row.columns; c += LANES) {
        int64_t left = row.columns - c;
        Vector error = vector_load(row.logits + c, left) - vector_load(values + c, left);
        row_sum_add(&squares, c, error * error);
        if (row.gradient)
            vector_store(row.gradient + c, error * factor, left);
    }
    return (RowMetrics){{[METRIC_LOSS] = row_sum_total(squares) / (double)row.columns,
                         [METRIC_TARGETS] = 1,
                         [METRIC_WEIGHT] = 1}};
}

/* log(1 + x) for x in 0..1, as 2 atanh(s) with s = x / (2 + x), which is at most a third. */
INLINE Vector log_of_one_plus(Vector x)
{
    static const float series[] = {2.0F / 15, 2.0F / 13, 2.0F / 11, 2.0F / 9,
                                   2.0F / 7,  2.0F / 5,  2.0F / 3,  2};
    Vector s = x / (x + 2);
    Vector sum = s * s;
    polynomials(&sum, 1, series, COUNT_OF(series));
    return sum * s;
}

/* With z the logit, negated where the value is 1, the loss is softplus(z). */
static RowMetrics binary_cross_entropy_row(const Call *call, LossRow row)
{
    const LossParameters *parameters = call->parameters;
    const float *values = (const float *)call->in[2].data + row.index * row.columns;
    float factor = (float)(parameters->scale / (double)row.columns);
    RowSum losses = {0};
    Integers wrong = {0};
    for (int64_t c = 0; c < row.columns; c += LANES) {
        int64_t left = row.columns - c;
        Vector x = vector_load(row.logits + c, left);
        Integers is_member = vector_load(values + c, left) != 0;
        Vector weight =
            vector_select(is_member, load_weights(call->in[3].data, c, left), vector_of(1));
        Vector z = vector_select(is_member, -x, x);
        Vector e = exponential(vector_select(z > 0, -z, z));
        Vector softplus = vector_where(z > 0, z) + log_of_one_plus(e);
        row_sum_add(&losses, c, vector_first(weight * softplus, left));
        wrong |= (x > 0) ^ is_member;
        if (!row.gradient)
            continue;
        Vector sigmoid = vector_select(z > 0, vector_of(1), e) / (e + 1);
        Vector signed_weight = vector_select(is_member, -weight, weight);
        vector_store(row.gradient + c, sigmoid * signed_weight * factor, left);
    }
    bool is_correct = true;
    for (int i = 0; i < LANES; i++)
        is_correct = is_correct && !wrong[i];
    return (RowMetrics){{[METRIC_LOSS] = row_sum_total(losses) / (double)row.columns,
                         [METRIC_CORRECT] = is_correct,
                         [METRIC_TARGETS] = 1,
                         [METRIC_WEIGHT] = 1}};
}

typedef struct LossPlan {
    const Call *call;
    RowMetrics *metrics;
} LossPlan;

static void score_rows(const void *context, Range rows)
{
    const LossPlan *plan = context;
    const LossParameters parameters = loss_parameters_of(plan->call);
    Call scaled = *plan->call;
    scaled.parameters = &parameters;
    const Call *call = &scaled;
    const float *logits = call->in[0].data;
    const int32_t *labels = call->in[1].data;
    float *dlogits = call->out[1].data;
    int64_t columns = shape_columns(call->in[0].shape);
    const CrossEntropy loss = {call->parameters, call->in[2].data, call->in[3].data,
                               call->in[4].data};
    for (int64_t i = rows.first; i < rows.first + rows.count; i++) {
        LossRow row = {i, columns, labels[i], logits + i * columns,
                       dlogits ? dlogits + i * columns : NULL};
        if (row.label == NO_TARGET) {
            plan->metrics[i] = (RowMetrics){0};
            if (row.gradient)
                memset(row.gradient, 0, columns * sizeof(float));
        } else if (call->kernel == KERNEL_CROSS_ENTROPY) {
            plan->metrics[i] = cross_entropy_row(&loss, row);
        } else if (call->kernel == KERNEL_BINARY_CROSS_ENTROPY) {
            plan->metrics[i] = binary_cross_entropy_row(call, row);
        } else {
            plan->metrics[i] = squared_error_row(call, row);
        }
    }
}

void CPU_KERNEL(cross_entropy)(const Call *call, CpuLaunch *launch)
{
    const Shape logits = call->in[0].shape;
    const LossPlan plan = {call, SCRATCH_NEW(&launch->shared, RowMetrics, shape_rows(logits))};
    for_each_range(launch, shape_rows(logits), shape_columns(logits), score_rows, &plan);
    if (!launch->sizing)
        metrics_store(&call->out[0], plan.metrics, shape_rows(logits));
}

void CPU_KERNEL(squared_error)(const Call *call, CpuLaunch *launch)
{
    CPU_KERNEL(cross_entropy)(call, launch);
}

void CPU_KERNEL(binary_cross_entropy)(const Call *call, CpuLaunch *launch)
{
    CPU_KERNEL(cross_entropy)(call, launch);
}

void CPU_KERNEL(class_scores)(const Call *call, CpuLaunch *launch)
{
    if (launch->sizing)
        return;
    const float *logits = call->in[0].data;
    const int32_t *labels = call->in[1].data;
    int64_t classes = shape_columns(call->in[0].shape);
    float *among_top = memset(call->out[0].data, 0, shape_bytes(call->out[0].shape));
    float *first = among_top + 1;
    float *all = first + classes;
    for (int64_t i = 0; i < shape_rows(call->in[0].shape); i++) {
        if (labels[i] == NO_TARGET)
            continue;
        int64_t rank = label_rank(logits + i * classes, classes, labels[i]);
        *among_top += (float)(rank < TOP_CLASSES);
        first[labels[i]] += (float)(rank == 0);
        all[labels[i]] += 1;
    }
}
