/* The kernels that move weights and running statistics. */
#include "kernels/cpu/simd/row_sum.h"
#include "kernels/cpu/simd/typed_pointer.h"
#include "kernels/update.h"

typedef struct OptimizerWeights {
    float *values;
    void *low_precision;
    int64_t fp32_count; /* the weights before the first that has a bf16 copy */
} OptimizerWeights;

static OptimizerWeights weights_of(const Call *call)
{
    const Tensor *low_precision = &call->out[OPTIMIZER_LOW_PRECISION];
    int64_t bf16_count = shape_elements(low_precision->shape);
    return (OptimizerWeights){call->out[0].data, low_precision->data,
                              shape_elements(call->out[0].shape) - bf16_count};
}

INLINE void store_weights(OptimizerWeights weights, int64_t at, Vector value)
{
    vector_store(weights.values + at, value, LANES);
    if (weights.low_precision && at >= weights.fp32_count)
        typed_store((TypedPointer){weights.low_precision, true}, at - weights.fp32_count, value,
                    LANES);
}

static void sgd_chunks(const void *context, Range chunks)
{
    const Call *call = context;
    SgdParameters parameters = *(const SgdParameters *)call->parameters;
    const float *gradient = call->in[0].data;
    const ChunkRates *rates = call->in[1].data;
    const StepState *state = call->in[2].data;
    const float *trust = call->in[3].data;
    const OptimizerWeights weights = weights_of(call);
    float *velocity = call->out[1].data;
    if (!state->apply)
        return;
    int64_t end = (chunks.first + chunks.count) * CHUNK;
    Vector momentum = vector_of(parameters.momentum);
    for (int64_t first = chunks.first * CHUNK; first < end; first += CHUNK) {
        ChunkRates own = rates[first / CHUNK];
        Vector step = vector_of((float)(-state->learning_rate * own.lr_factor));
        Vector decay = vector_of(trust ? 0 : (float)own.weight_decay);
        float scale = trust ? trust[first / CHUNK] : state->clip_factor;
        for (int64_t i = first; i < first + CHUNK; i += LANES) {
            Vector w = vector_load(weights.values + i, LANES);
            Vector g = vector_multiply_add(decay, w, vector_load(gradient + i, LANES) * scale);
            if (velocity) {
                Vector v = vector_multiply_add(momentum, vector_load(velocity + i, LANES), g);
                vector_store(velocity + i, v, LANES);
                g = parameters.nesterov ? vector_multiply_add(momentum, v, g) : v;
            }
            store_weights(weights, i, vector_multiply_add(step, g, w));
        }
    }
}

void CPU_KERNEL(sgd)(const Call *call, CpuLaunch *launch)
{
    for_each_range(launch, shape_elements(call->in[0].shape) / CHUNK, CHUNK, sgd_chunks, call);
}

/* Moves a decaying average towards `value`, and returns it. */
INLINE Vector update_average(float *average, Vector value, double beta)
{
    Vector moved = vector_multiply_add(vector_of((float)beta), vector_load(average, LANES),
                                       (float)(1 - beta) * value);
    vector_store(average, moved, LANES);
    return moved;
}

typedef struct Adam {
    AdamWParameters parameters;
    float *means;
    float *mean_squares;
    float root_correction;
} Adam;

static Adam adam_of(const Call *call, const Tensor *moments, const StepState *state)
{
    AdamWParameters parameters = *(const AdamWParameters *)call->parameters;
    return (Adam){parameters, moments[0].data, moments[1].data,
                  (float)(1 / sqrt(bias_correction(parameters.beta2, state->updates)))};
}

/* Moves the moments, and returns mean / (sqrt(corrected square) + epsilon). */
INLINE Vector adam_quotient(const Adam *adam, int64_t i, Vector g)
{
    Vector mean = update_average(adam->means + i, g, adam->parameters.beta1);
    Vector square = update_average(adam->mean_squares + i, g * g, adam->parameters.beta2);
    return mean / (vector_sqrt(square) * adam->root_correction + (float)adam->parameters.epsilon);
}

static void adamw_chunks(const void *context, Range chunks)
{
    const Call *call = context;
    const float *gradient = call->in[0].data;
    const ChunkRates *rates = call->in[1].data;
    const StepState *state = call->in[2].data;
    const OptimizerWeights weights = weights_of(call);
    if (!state->apply)
        return;
    const Adam adam = adam_of(call, &call->out[1], state);
    int64_t end = (chunks.first + chunks.count) * CHUNK;
    float clip = state->clip_factor;
    double step_size =
        state->learning_rate / bias_correction(adam.parameters.beta1, state->updates);
    for (int64_t first = chunks.first * CHUNK; first < end; first += CHUNK) {
        ChunkRates own = rates[first / CHUNK];
        float step = (float)(step_size * own.lr_factor);
        float kept = (float)(1 - state->learning_rate * own.lr_factor * own.weight_decay);
        for (int64_t i = first; i < first + CHUNK; i += LANES) {
            Vector quotient = adam_quotient(&adam, i, vector_load(gradient + i, LANES) * clip);
            store_weights(weights, i,
                          vector_load(weights.values + i, LANES) * kept - step * quotient);
        }
    }
}

void CPU_KERNEL(adamw)(const Call *call, CpuLaunch *launch)
{
    for_each_range(launch, shape_elements(call->in[0].shape) / CHUNK, CHUNK, adamw_chunks, call);
}

static void direction_chunks(const void *context, Range chunks)
{
    const Call *call = context;
    const ChunkRates *rates = call->in[0].data;
    const StepState *state = call->in[1].data;
    const float *weights = call->in[2].data;
    float *gradient = call->out[0].data;
    double *squared_norms = call->out[1].data;
    if (!state->apply)
        return;
    const Adam adam = adam_of(call, &call->out[2], state);
    float clip = state->clip_factor;
    float mean_correction = (float)(1 / bias_correction(adam.parameters.beta1, state->updates));
    for (int64_t chunk = chunks.first; chunk < chunks.first + chunks.count; chunk++) {
        Vector decay = vector_of((float)rates[chunk].weight_decay);
        RowSum of_weights = {0};
        RowSum of_steps = {0};
        for (int64_t i = chunk * CHUNK; i < (chunk + 1) * CHUNK; i += LANES) {
            Vector w = vector_load(weights + i, LANES);
            Vector g = vector_load(gradient + i, LANES) * clip;
            Vector d = vector_multiply_add(
                decay, w, adam.means ? adam_quotient(&adam, i, g) * mean_correction : g);
            vector_store(gradient + i, d, LANES);
            row_sum_add_squares(&of_weights, i, w);
            row_sum_add_squares(&of_steps, i, adam.means ? d : g);
        }
        squared_norms[2 * chunk] = row_sum_total(of_weights);
        squared_norms[2 * chunk + 1] = row_sum_total(of_steps);
    }
}

void CPU_KERNEL(direction)(const Call *call, CpuLaunch *launch)
{
    for_each_range(launch, call->in[0].shape.dims[0], CHUNK, direction_chunks, call);
}

static void trust_tensors(const void *context, Range tensors)
{
    const Call *call = context;
    const double *squared_norms = call->in[0].data;
    const int32_t *spans = call->in[1].data;
    const ChunkRates *rates = call->in[2].data;
    float *trust = call->out[0].data;
    for (int64_t tensor = tensors.first; tensor < tensors.first + tensors.count; tensor++) {
        int64_t first = spans[2 * tensor];
        int64_t end = first + spans[2 * tensor + 1];
        double of_weights = 0;
        double of_steps = 0;
        for (int64_t chunk = first; chunk < end; chunk++) {
            of_weights += squared_norms[2 * chunk];
            of_steps += squared_norms[2 * chunk + 1];
        }
        float ratio = trust_ratio(of_weights, of_steps, rates ? rates[first].weight_decay : 0,
                                  *(const TrustParameters *)call->parameters);
        for (int64_t chunk = first; chunk < end; chunk++)
            trust[chunk] = ratio;
    }
}

void CPU_KERNEL(trust)(const Call *call, CpuLaunch *launch)
{
    int64_t tensors = call->in[1].shape.dims[0];
    for_each_range(launch, tensors, shape_elements(call->in[0].shape) / larger(1, tensors),
                   trust_tensors, call);
}

static void ema_vectors(const void *context, Range vectors)
{
    const Call *call = context;
    const float *values = call->in[0].data;
    const StepState *state = call->in[1].data;
    float *average = call->out[0].data;
    if (!state->apply)
        return;
    Vector rate = vector_of(state->ema_rate);
    int64_t end =
        smaller((vectors.first + vectors.count) * LANES, shape_elements(call->in[0].shape));
    for (int64_t i = vectors.first * LANES; i < end; i += LANES) {
        Vector before = vector_load(average + i, end - i);
        Vector distance = vector_load(values + i, end - i) - before;
        vector_store(average + i, vector_multiply_add(rate, distance, before), end - i);
    }
}

void CPU_KERNEL(ema)(const Call *call, CpuLaunch *launch)
{
    for_each_range(launch, divide_up(shape_elements(call->in[0].shape), LANES), LANES, ema_vectors,
                   call);
}

static void move_statistics(const void *context, Range range)
{
    const Call *call = context;
    double groups = ((const RunningStatisticsParameters *)call->parameters)->groups;
    const ExactSum *sums = step_stats_sums(call->in[0].data);
    const float *momentum = call->in[1].data;
    const StepState *state = call->in[2].data;
    float *running = call->out[0].data;
    if (!state->apply)
        return;
    for (int64_t i = range.first; i < range.first + range.count; i++)
        if (momentum[i] != 0)
            running[i] = running_average(running[i], momentum[i], exact_value(&sums[i]) / groups);
}

void CPU_KERNEL(running_statistics)(const Call *call, CpuLaunch *launch)
{
    for_each_range(launch, shape_elements(call->out[0].shape), sizeof(ExactSum), move_statistics,
                   call);
}
