#include "cli/run/noise.h"

bool noise_is_measured(int64_t global_batch, int64_t micro_batch_size)
{
    return global_batch > micro_batch_size;
}

static void move_towards(double *average, double value)
{
    *average += (value - *average) / NOISE_WINDOW;
}

void noise_observe(Noise *noise, const StepState *state, int64_t global_batch,
                   int64_t micro_batch_size)
{
    if (!state->apply || !noise_is_measured(global_batch, micro_batch_size))
        return;
    double batch = (double)global_batch;
    double micro_batch = (double)micro_batch_size;
    /* The mean gradient of n samples has an expected squared norm of G + S / n. That of a
     * micro-batch is its part of the batch's, times the number of micro-batches. */
    double of_batch = state->gradient_norm * state->gradient_norm;
    double of_micro_batch = state->micro_batch_squared_norms * batch / micro_batch;
    if (!isfinite(of_batch))
        return;
    move_towards(&noise->signal,
                 (batch * of_batch - micro_batch * of_micro_batch) / (batch - micro_batch));
    /* Only rounding can make the difference negative. */
    move_towards(&noise->variance,
                 fmax(of_micro_batch - of_batch, 0) / (1 / micro_batch - 1 / batch));
    move_towards(&noise->weight, 1);
}

NoiseEstimate noise_estimate(const Noise *noise)
{
    if (noise->weight == 0)
        return (NoiseEstimate){NAN, NAN, NAN};
    return (NoiseEstimate){noise->signal / noise->weight, noise->variance / noise->weight,
                           noise->signal > 0 ? noise->variance / noise->signal : NAN};
}

json_t *noise_notes(const Noise *noise)
{
    return json_pack("{s:f, s:f, s:f}", "signal", noise->signal, "variance", noise->variance,
                     "weight", noise->weight);
}

Noise noise_from_notes(const json_t *notes)
{
    return (Noise){json_number_value(json_object_get(notes, "signal")),
                   json_number_value(json_object_get(notes, "variance")),
                   json_number_value(json_object_get(notes, "weight"))};
}
