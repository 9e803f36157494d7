/* Kernels whose every output element comes from the same place in the inputs. */
#include "kernels/cpu/ops/activation.h"
#include "kernels/cpu/simd/columns.h"

enum { NARROW_CHANNELS = 64, WIDE_ROWS = 4 };

static ActivationSpec activation_of(const Call *call)
{
    return activation_spec(((const ActivationParameters *)call->parameters)->activation);
}

/* Pixels have few channels, so scale and shift are repeated to a length of whole vectors. */
static int64_t normalize_period(const Call *call)
{
    return shape_columns(call->in[0].shape) * smaller(LANES, shape_rows(call->in[0].shape));
}

static int64_t normalize_scratch_bytes(const Call *call)
{
    return 2 * normalize_period(call) * (int64_t)sizeof(float);
}

INLINE Vector load_stored(const Tensor *x, int64_t at, int64_t remaining)
{
    if (x->shape.type == TYPE_F32)
        return vector_load((const float *)x->data + at, remaining);
    if (x->shape.type == TYPE_U8)
        return CONVERT(Vector, bytes_load((const uint8_t *)x->data + at, remaining));
    return CONVERT(Vector, shorts_load((const uint16_t *)x->data + at, remaining));
}

static void run_normalize(const Call *call, void *scratch)
{
    int64_t count = shape_elements(call->in[0].shape);
    int64_t channels = shape_columns(call->in[0].shape);
    int64_t period = normalize_period(call);
    float *scale = scratch;
    float *shift = scale + period;
    TypedPointer y = typed_of(&call->out[0]);
    for (int64_t i = 0; i < period; i += channels) {
        memcpy(scale + i, call->in[1].data, channels * sizeof(float));
        memcpy(shift + i, call->in[2].data, channels * sizeof(float));
    }
    for (int64_t first = 0; first < count; first += period) {
        int64_t length = smaller(period, count - first);
        for (int64_t i = 0; i < length; i += LANES) {
            int64_t left = length - i;
            Vector x = load_stored(&call->in[0], first + i, left);
            typed_store(y, first + i,
                        vector_fma(x, vector_load(scale + i, left), vector_load(shift + i, left)),
                        left);
        }
    }
}

static void run_activation(const Call *call, void *scratch)
{
    (void)scratch;
    ActivationSpec act = activation_of(call);
    TypedPointer x = typed_of(&call->in[0]);
    TypedPointer y = typed_of(&call->out[0]);
    int64_t count = shape_elements(call->in[0].shape);
    for (int64_t i = 0; i < count; i += LANES)
        typed_store(y, i, activate(act, typed_load(x, i, count - i)), count - i);
}

static void run_activation_gradient(const Call *call, void *scratch)
{
    (void)scratch;
    ActivationSpec act = activation_of(call);
    TypedPointer dy = typed_of(&call->in[0]);
    TypedPointer x = typed_of(&call->in[1]);
    TypedPointer dx = typed_of(&call->out[0]);
    int64_t count = shape_elements(call->in[0].shape);
    for (int64_t i = 0; i < count; i += LANES) {
        int64_t left = count - i;
        typed_store(
            dx, i, activation_gradient(act, typed_load(dy, i, left), typed_load(x, i, left)), left);
    }
}

/* For a copy of a loop that has no call in it. */
INLINE ActivationSpec clamp_of(ActivationSpec act)
{
    return (ActivationSpec){ACTIVATION_NONE, act.low, act.high};
}

/* The second input repeats every `period` elements. */
INLINE void add(const Call *call, int64_t period, ActivationSpec act)
{
    TypedPointer a = typed_of(&call->in[0]);
    TypedPointer b = typed_of(&call->in[1]);
    TypedPointer y = typed_of(&call->out[0]);
    int64_t count = shape_elements(call->in[0].shape);
    for (int64_t first = 0; first < count; first += period) {
        for (int64_t i = 0; i < period; i += LANES) {
            int64_t left = period - i;
            Vector sum = typed_load(a, first + i, left) + typed_load(b, i, left);
            typed_store(y, first + i, activate(act, sum), left);
        }
    }
}

/* A bias is an addend that is shorter. */
static void run_add(const Call *call, void *scratch)
{
    (void)scratch;
    ActivationSpec act = activation_of(call);
    int64_t period = shape_elements(call->in[1].shape);
    if (act.gated)
        gated_bias(call);
    else
        add(call, period, clamp_of(act));
}

static int64_t bias_gradient_scratch_bytes(const Call *call)
{
    Scratch scratch = {0};
    column_sums_new(&scratch, shape_columns(call->in[0].shape));
    return scratch.bytes;
}

INLINE void bias_gradient(const Call *call, void *scratch, ActivationSpec act)
{
    TypedPointer dy = typed_of(&call->in[0]);
    TypedPointer at = typed_of(&call->in[1]);
    TypedPointer dx = typed_of(&call->out[1]);
    int64_t rows = shape_rows(call->in[0].shape);
    int64_t channels = shape_columns(call->in[0].shape);
    ColumnSums sums = column_sums_new(&(Scratch){scratch, 0}, channels);
    /* A sum stays in a register down some rows. Many wide ones would evict each other. */
    int64_t height = channels <= NARROW_CHANNELS ? TERMS_PER_SUM : WIDE_ROWS;
    for (int64_t first = 0; first < rows; first += height) {
        int64_t end = smaller(first + height, rows);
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
    column_sums_finish(typed_of(&call->out[0]), sums);
}

__attribute__((nonnull)) static void run_bias_gradient(const Call *call, void *scratch)
{
    ActivationSpec act = activation_of(call);
    if (act.gated)
        gated_bias_gradient(call, scratch);
    else
        bias_gradient(call, scratch, clamp_of(act));
}

CPU_KERNEL(normalize) = {.run = run_normalize, .scratch_bytes = normalize_scratch_bytes};
CPU_KERNEL(activation) = {.run = run_activation};
CPU_KERNEL(activation_gradient) = {.run = run_activation_gradient};
CPU_KERNEL(add) = {.run = run_add};
CPU_KERNEL(bias) = {.run = run_add};
CPU_KERNEL(bias_gradient) = {.run = run_bias_gradient,
                             .scratch_bytes = bias_gradient_scratch_bytes};
