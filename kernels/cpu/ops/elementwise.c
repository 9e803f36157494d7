/* Kernels whose every output element comes from the same place in the inputs. */
#include "kernels/cpu/ops/activation.h"

enum { NARROW_CHANNELS = 64, WIDE_ROWS = 4 };

static ActivationSpec activation_of(const Call *call)
{
    return activation_spec(((const ActivationParameters *)call->parameters)->activation);
}

INLINE Vector load_stored(const Tensor *x, int64_t at, int64_t remaining)
{
    if (x->shape.type == TYPE_F32)
        return vector_load((const float *)x->data + at, remaining);
    if (x->shape.type == TYPE_U8)
        return CONVERT(Vector, bytes_load((const uint8_t *)x->data + at, remaining));
    return CONVERT(Vector, shorts_load((const uint16_t *)x->data + at, remaining));
}

/* Pixels have few channels, so scale and shift are repeated to a period of whole vectors. */
typedef struct Normalization {
    const Call *call;
    int64_t period;
    float *scale, *shift;
} Normalization;

static void normalize_periods(const void *context, Range periods)
{
    const Normalization plan = *(const Normalization *)context;
    const Tensor x = plan.call->in[0];
    TypedPointer y = typed_of(&plan.call->out[0]);
    int64_t end = smaller((periods.first + periods.count) * plan.period, shape_elements(x.shape));
    for (int64_t first = periods.first * plan.period; first < end; first += plan.period) {
        int64_t length = smaller(plan.period, end - first);
        for (int64_t i = 0; i < length; i += LANES) {
            int64_t left = length - i;
            typed_store(y, first + i,
                        vector_fma(load_stored(&x, first + i, left),
                                   vector_load(plan.scale + i, left),
                                   vector_load(plan.shift + i, left)),
                        left);
        }
    }
}

void CPU_KERNEL(normalize)(const Call *call, CpuLaunch *launch)
{
    const Shape x = call->in[0].shape;
    const int64_t channels = shape_columns(x);
    Normalization plan = {call, .period = channels * smaller(LANES, shape_rows(x))};
    plan.scale = SCRATCH_NEW(&launch->shared, float, plan.period);
    plan.shift = SCRATCH_NEW(&launch->shared, float, plan.period);
    for (int64_t i = 0; !launch->sizing && i < plan.period; i += channels) {
        memcpy(plan.scale + i, call->in[1].data, channels * sizeof(float));
        memcpy(plan.shift + i, call->in[2].data, channels * sizeof(float));
    }
    for_each_range(launch, divide_up(shape_elements(x), plan.period), plan.period,
                   normalize_periods, &plan);
}

static void activate_elements(const void *context, Range range)
{
    const Call *call = context;
    ActivationSpec act = activation_of(call);
    TypedPointer x = typed_of(&call->in[0]);
    TypedPointer y = typed_of(&call->out[0]);
    for (int64_t i = range.first, end = i + range.count; i < end; i += LANES)
        typed_store(y, i, activate(act, typed_load(x, i, end - i)), end - i);
}

void CPU_KERNEL(activation)(const Call *call, CpuLaunch *launch)
{
    for_each_range(launch, shape_elements(call->in[0].shape), 1, activate_elements, call);
}

static void differentiate_elements(const void *context, Range range)
{
    const Call *call = context;
    ActivationSpec act = activation_of(call);
    TypedPointer dy = typed_of(&call->in[0]);
    TypedPointer x = typed_of(&call->in[1]);
    TypedPointer dx = typed_of(&call->out[0]);
    for (int64_t i = range.first, end = i + range.count; i < end; i += LANES) {
        int64_t left = end - i;
        typed_store(
            dx, i, activation_gradient(act, typed_load(dy, i, left), typed_load(x, i, left)), left);
    }
}

void CPU_KERNEL(activation_gradient)(const Call *call, CpuLaunch *launch)
{
    for_each_range(launch, shape_elements(call->in[0].shape), 1, differentiate_elements, call);
}

/* For a copy of a loop that has no call in it. */
INLINE ActivationSpec clamp_of(ActivationSpec act)
{
    return (ActivationSpec){ACTIVATION_NONE, act.low, act.high};
}

/* To these elements of the first input, the second from `addend` on. */
INLINE void add(const Call *call, Range range, int64_t addend, ActivationSpec act)
{
    TypedPointer a = typed_from(typed_of(&call->in[0]), range.first);
    TypedPointer b = typed_from(typed_of(&call->in[1]), addend);
    TypedPointer y = typed_from(typed_of(&call->out[0]), range.first);
    for (int64_t i = 0; i < range.count; i += LANES) {
        int64_t left = range.count - i;
        typed_store(y, i, activate(act, typed_load(a, i, left) + typed_load(b, i, left)), left);
    }
}

static void add_elements(const void *context, Range range)
{
    add(context, range, range.first, clamp_of(activation_of(context)));
}

void CPU_KERNEL(add)(const Call *call, CpuLaunch *launch)
{
    for_each_range(launch, shape_elements(call->in[0].shape), 1, add_elements, call);
}

static void add_bias(const void *context, Range rows)
{
    const Call call = *(const Call *)context; /* a copy, which no store can change */
    ActivationSpec act = activation_of(&call);
    int64_t columns = shape_columns(call.in[0].shape);
    if (act.gated)
        gated_bias(&call, rows);
    else
        for (int64_t row = rows.first; row < rows.first + rows.count; row++)
            add(&call, (Range){row * columns, columns}, 0, clamp_of(act));
}

void CPU_KERNEL(bias)(const Call *call, CpuLaunch *launch)
{
    const Shape x = call->in[0].shape;
    for_each_range(launch, shape_rows(x), shape_columns(x), add_bias, call);
}

INLINE void bias_gradient(const Call *call, Range rows, ColumnSums sums, ActivationSpec act)
{
    TypedPointer dy = typed_of(&call->in[0]);
    TypedPointer at = typed_of(&call->in[1]);
    TypedPointer dx = typed_of(&call->out[1]);
    int64_t channels = sums.columns;
    /* A sum stays in a register down some rows. Many wide ones would evict each other. */
    int64_t height = channels <= NARROW_CHANNELS ? TERMS_PER_SUM : WIDE_ROWS;
    for (int64_t first = rows.first; first < rows.first + rows.count; first += height) {
        int64_t end = smaller(first + height, rows.first + rows.count);
        for (int64_t c = 0; c < channels; c += LANES) {
            int64_t left = channels - c;
            Vector sum = sums.recent[c / LANES];
            for (int64_t i = first * channels + c; i < end * channels; i += channels) {
                Vector gradient = typed_load(dy, i, left);
                if (at.data) {
                    gradient = activation_gradient(act, gradient, typed_load(at, i, left));
                    typed_store(dx, i, gradient, left);
                }
                sum += gradient;
            }
            sums.recent[c / LANES] = sum;
        }
        column_sums_end_row(sums, end - 1);
    }
}

static void differentiate_bias(const Call *call, Range rows, const ColumnSums sums[], void *own)
{
    (void)own;
    ActivationSpec act = activation_of(call);
    if (act.gated)
        gated_bias_gradient(call, rows, sums[0]);
    else
        bias_gradient(call, rows, sums[0], clamp_of(act));
}

void CPU_KERNEL(bias_gradient)(const Call *call, CpuLaunch *launch)
{
    sum_columns(launch, &(ColumnLoop){call, differentiate_bias, .totals = {&call->out[0]}});
}
