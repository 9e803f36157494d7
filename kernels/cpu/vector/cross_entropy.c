#include "base/batch.h"
#include "kernels/cpu/vector/vector.h"

/* e^x for x <= 0, as 2^n e^r with |r| <= ln(2) / 2. Zero where it would be denormal. */
INLINE Vector exponential(Vector x)
{
    const float rounder = 0x1.8p23F;     /* adding it leaves a whole number in the lowest bits */
    const float ln2_high = 0x1.62e4p-1F; /* short, so that n times it is exact */
    const float ln2_low = (float)(M_LN2 - ln2_high);
    Vector rounded = vector_multiply_add(x, vector_of((float)M_LOG2E), vector_of(rounder));
    Vector n = rounded - rounder;
    Vector r = x - n * ln2_high - n * ln2_low;
    static const float taylor[] = {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 1.0F / 2, 1, 1};
    Vector series = vector_of(1.0F / 5040);
    UNROLL
    for (int i = 0; i < COUNT_OF(taylor); i++)
        series = vector_multiply_add(series, r, vector_of(taylor[i]));
    Vector power = (Vector)((((Integers)rounded + 127) & 0xff) << 23);
    return vector_where(~(x < -87), series * power);
}

INLINE Vector load_logits(const float *logits, int64_t left)
{
    return vector_select(first_lanes(left), vector_load(logits, left), vector_of(-INFINITY));
}

/* Of the logits that are not NaN. */
static float largest_logit(const float *logits, int64_t classes)
{
    Vector lanes = vector_of(-INFINITY);
    for (int64_t c = 0; c < classes; c += LANES)
        lanes = vector_larger(load_logits(logits + c, classes - c), lanes);
    float largest = lanes[0];
    for (int i = 1; i < LANES; i++)
        largest = lanes[i] > largest ? lanes[i] : largest;
    return largest;
}

static bool is_first_largest(const float *logits, int64_t label, float largest)
{
    if (logits[label] != largest)
        return false;
    int64_t first = 0;
    while (logits[first] != largest)
        first++;
    return first == label;
}

/* Adds one row to the metrics, and writes its gradient unless that is NULL. */
static void score_row(double *metrics, float *gradient, const float *logits, int64_t classes,
                      int64_t label, LossParameters parameters)
{
    float largest = largest_logit(logits, classes);
    double target = (double)logits[label] - largest;
    metrics[METRIC_CORRECT] += is_first_largest(logits, label, largest);
    metrics[METRIC_TARGETS] += 1;

    Totals powers = {0};
    Totals shifted = {0};
    for (int64_t c = 0; c < classes; c += LANES) {
        Vector x = load_logits(logits + c, classes - c) - largest;
        Vector power = exponential(x);
        totals_add(&powers, power);
        totals_add(&shifted, vector_where(first_lanes(classes - c), x));
        if (gradient)
            vector_store(gradient + c, power, classes - c);
    }
    double sum = totals_sum(&powers);
    double smoothing = parameters.label_smoothing;
    double spread = smoothing / (double)classes;
    metrics[METRIC_LOSS] += log(sum) - (1 - smoothing) * target;
    if (smoothing > 0) /* without it, a logit may be minus infinity */
        metrics[METRIC_LOSS] -= spread * totals_sum(&shifted);
    if (!gradient)
        return;

    float at_label = (float)(parameters.scale * (gradient[label] / sum - spread - (1 - smoothing)));
    Vector factor = vector_of((float)(parameters.scale / sum));
    Vector offset = vector_of((float)(-parameters.scale * spread));
    for (int64_t c = 0; c < classes; c += LANES)
        vector_store(gradient + c,
                     vector_multiply_add(vector_load(gradient + c, classes - c), factor, offset),
                     classes - c);
    gradient[label] = at_label;
}

static void run_cross_entropy(const Call *call, void *scratch)
{
    (void)scratch;
    const LossParameters *parameters = call->parameters;
    const float *logits = call->in[0].data;
    const int32_t *labels = call->in[1].data;
    float *dlogits = call->out[1].data;
    int64_t rows = shape_rows(call->in[0].shape);
    int64_t classes = shape_columns(call->in[0].shape);
    double metrics[METRIC_COUNT] = {0};
    for (int64_t row = 0; row < rows; row++) {
        float *gradient = dlogits ? dlogits + row * classes : NULL;
        if (labels[row] != NO_TARGET)
            score_row(metrics, gradient, logits + row * classes, classes, labels[row], *parameters);
        else if (gradient)
            memset(gradient, 0, classes * sizeof(float));
    }
    for (int i = 0; i < METRIC_COUNT; i++)
        ((float *)call->out[0].data)[i] = (float)metrics[i];
}

CPU_KERNEL(cross_entropy) = {.run = run_cross_entropy};
