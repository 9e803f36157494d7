#include "cli/noise.h"

bool noise_is_measured(int64_t global_batch, int64_t micro_batch)
{
    return global_batch > micro_batch;
}

static void move_towards(double *average, double value)
{
    *average += (value - *average) / NOISE_WINDOW;
}

void noise_observe(Noise *noise, const StepState *state, int64_t global_batch, int64_t micro_batch)
{
    if (!state->apply || !noise_is_measured(global_batch, micro_batch))
        return;
    double batch = (double)global_batch;
    double shard = (double)micro_batch;
    /* The mean gradient of n samples has an expected squared norm of G + S / n. That of a shard is
     * its part of the batch's, times the number of shards. */
    double of_batch = state->gradient_norm * state->gradient_norm;
    double of_shard = state->shard_squares * batch / shard;
    if (!isfinite(of_batch))
        return;
    move_towards(&noise->signal, (batch * of_batch - shard * of_shard) / (batch - shard));
    /* Only rounding can make the difference negative. */
    move_towards(&noise->variance, fmax(of_shard - of_batch, 0) / (1 / shard - 1 / batch));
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
