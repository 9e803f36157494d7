/* The losses, and a classifier's accuracy counts. */
#include "kernels/cpu/ops/loss.h"

#include "base/batch.h"
#include "kernels/cpu/simd/exponential.h"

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
    Totals exps = {0};
    Totals all_weights = {0};
    Totals weighted = {0};
    int64_t c = 0;
    for (; !smoothed && c + INTERLEAVE * LANES <= row.columns; c += INTERLEAVE * LANES) {
        Vector x[INTERLEAVE];
        UNROLL
        for (int v = 0; v < INTERLEAVE; v++)
            x[v] = vector_load(row.logits + c + v * LANES, LANES) - largest;
        exponentials(x, INTERLEAVE);
        Vector sum = {0};
        UNROLL
        for (int v = 0; v < INTERLEAVE; v++) {
            sum += x[v];
            if (row.gradient)
                vector_store(row.gradient + c + v * LANES, x[v], LANES);
        }
        totals_add(&exps, sum);
    }
    for (; c < row.columns; c += LANES) {
        int64_t left = row.columns - c;
        Vector x = load_logits(row.logits + c, left) - largest;
        Vector exp_x = exponential(x);
        totals_add(&exps, exp_x);
        if (smoothed) {
            Vector w = load_weights(weights, c, left);
            totals_add(&all_weights, w);
            totals_add(&weighted, w * vector_first(x, left));
        }
        if (row.gradient)
            vector_store(row.gradient + c, exp_x, left);
    }
    return (SoftmaxTotals){totals_sum(&exps), totals_sum(&all_weights), totals_sum(&weighted)};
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
void cross_entropy_add(double metrics[METRIC_COUNT], const CrossEntropy *loss, LossRow row)
{
    const LossParameters *parameters = loss->parameters;
    const float *weights = loss->weights;
    double kept = 1.0 - parameters->label_smoothing;
    double uniform = parameters->label_smoothing / (double)row.columns;
    MixedLabel targets = mixed_label_of(loss, row);
    float largest = largest_logit(row.logits, row.columns);
    metrics[METRIC_CORRECT] +=
        row.logits[row.label] == largest && label_rank(row.logits, row.columns, row.label) == 0;
    double weight = targets.weight[0] + targets.weight[1];
    metrics[METRIC_TARGETS] += 1;
    metrics[METRIC_WEIGHT] += weight;
    for (int i = 0; i < targets.count; i++)
        metrics[METRIC_LOSS] -=
            kept * targets.weight[i] * ((double)row.logits[targets.label[i]] - largest);

    SoftmaxTotals softmax = softmax_of(row, largest, weights, uniform > 0);
    double mass = kept * weight + uniform * softmax.weights;
    metrics[METRIC_LOSS] += mass * log(softmax.exps) - uniform * softmax.weighted;
    if (!row.gradient)
        return;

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
}

static void add_squared_error(double *metrics, const Call *call, LossRow row)
{
    const LossParameters *parameters = call->parameters;
    const float *values = (const float *)call->in[2].data + row.index * row.columns;
    float factor = (float)(2.0 * parameters->scale / (double)row.columns);
    Totals squares = {0};
    for (int64_t c = 0; c < row.columns; c += LANES) {
        int64_t left = row.columns - c;
        Vector error = vector_load(row.logits + c, left) - vector_load(values + c, left);
        totals_add(&squares, error * error);
        if (row.gradient)
            vector_store(row.gradient + c, error * factor, left);
    }
    metrics[METRIC_LOSS] += totals_sum(&squares) / (double)row.columns;
    metrics[METRIC_TARGETS] += 1;
    metrics[METRIC_WEIGHT] += 1;
}

static void run_loss(const Call *call, void *scratch)
{
    (void)scratch;
    const float *logits = call->in[0].data;
    const int32_t *labels = call->in[1].data;
    float *dlogits = call->out[1].data;
    int64_t columns = shape_columns(call->in[0].shape);
    const CrossEntropy loss = {call->parameters, call->in[2].data, call->in[3].data,
                               call->in[4].data};
    double metrics[METRIC_COUNT] = {0};
    for (int64_t i = 0; i < shape_rows(call->in[0].shape); i++) {
        LossRow row = {i, columns, labels[i], logits + i * columns,
                       dlogits ? dlogits + i * columns : NULL};
        if (row.label == NO_TARGET) {
            if (row.gradient)
                memset(row.gradient, 0, columns * sizeof(float));
            continue;
        }
        if (call->kernel == KERNEL_CROSS_ENTROPY)
            cross_entropy_add(metrics, &loss, row);
        else
            add_squared_error(metrics, call, row);
    }
    metrics_store(&call->out[0], metrics);
}

static void run_class_scores(const Call *call, void *scratch)
{
    (void)scratch;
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

CPU_KERNEL(cross_entropy) = {.run = run_loss};
CPU_KERNEL(squared_error) = {.run = run_loss};
CPU_KERNEL(class_scores) = {.run = run_class_scores};
