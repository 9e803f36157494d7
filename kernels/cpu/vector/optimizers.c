/* The kernels that move weights and running statistics. */
#include "kernels/cpu/vector/vector.h"
#include "kernels/update.h"

static void run_sgd(const Call *call, void *scratch)
{
    (void)scratch;
    SgdParameters parameters = *(const SgdParameters *)call->parameters;
    const float *gradient = call->in[0].data;
    const uint8_t *decays = call->in[1].data;
    const StepState *state = call->in[2].data;
    float *weights = call->out[0].data;
    float *velocity = call->out[1].data;
    if (!state->apply)
        return;
    int64_t count = shape_elements(call->in[0].shape);
    float clip = state->clip_factor;
    Vector step = vector_of((float)-state->learning_rate);
    Vector momentum = vector_of(parameters.momentum);
    for (int64_t first = 0; first < count; first += CHUNK) {
        Vector decay = vector_of(decays[first / CHUNK] ? parameters.weight_decay : 0);
        for (int64_t i = first; i < first + CHUNK; i += LANES) {
            Vector w = vector_load(weights + i, LANES);
            Vector g = vector_multiply_add(decay, w, vector_load(gradient + i, LANES) * clip);
            if (velocity) {
                Vector v = vector_multiply_add(momentum, vector_load(velocity + i, LANES), g);
                vector_store(velocity + i, v, LANES);
                g = parameters.nesterov ? vector_multiply_add(momentum, v, g) : v;
            }
            vector_store(weights + i, vector_multiply_add(step, g, w), LANES);
        }
    }
}

/* Moves a decaying average towards `value`, and returns it. */
INLINE Vector update_average(float *average, Vector value, double beta)
{
    Vector moved = vector_multiply_add(vector_of((float)beta), vector_load(average, LANES),
                                       (float)(1 - beta) * value);
    vector_store(average, moved, LANES);
    return moved;
}

static void run_adamw(const Call *call, void *scratch)
{
    (void)scratch;
    AdamWParameters parameters = *(const AdamWParameters *)call->parameters;
    const float *gradient = call->in[0].data;
    const uint8_t *decays = call->in[1].data;
    const StepState *state = call->in[2].data;
    float *weights = call->out[0].data;
    float *means = call->out[1].data;
    float *squares = call->out[2].data;
    if (!state->apply)
        return;
    int64_t count = shape_elements(call->in[0].shape);
    float clip = state->clip_factor;
    float step = (float)(state->learning_rate / bias_correction(parameters.beta1, state->updates));
    float correction = (float)(1 / sqrt(bias_correction(parameters.beta2, state->updates)));
    float decayed = (float)(1 - state->learning_rate * parameters.weight_decay);
    for (int64_t first = 0; first < count; first += CHUNK) {
        float kept = decays[first / CHUNK] ? decayed : 1;
        for (int64_t i = first; i < first + CHUNK; i += LANES) {
            Vector g = vector_load(gradient + i, LANES) * clip;
            Vector mean = update_average(means + i, g, parameters.beta1);
            Vector square = update_average(squares + i, g * g, parameters.beta2);
            Vector divisor = vector_sqrt(square) * correction + (float)parameters.epsilon;
            vector_store(weights + i,
                         vector_load(weights + i, LANES) * kept - step * (mean / divisor), LANES);
        }
    }
}

static void run_running_statistics(const Call *call, void *scratch)
{
    (void)scratch;
    double groups = ((const RunningStatisticsParameters *)call->parameters)->groups;
    const ExactSum *sums = tally_sums(call->in[0].data);
    const float *momentum = call->in[1].data;
    const StepState *state = call->in[2].data;
    float *running = call->out[0].data;
    if (!state->apply)
        return;
    int64_t count = shape_elements(call->out[0].shape);
    for (int64_t i = 0; i < count; i++)
        if (momentum[i] != 0)
            running[i] = running_average(running[i], momentum[i], exact_value(&sums[i]) / groups);
}

CPU_KERNEL(sgd) = {.run = run_sgd};
CPU_KERNEL(adamw) = {.run = run_adamw};
CPU_KERNEL(running_statistics) = {.run = run_running_statistics};
