/* The gradient noise scale of McCandlish et al. (2018), from the norms of each step's gradient and
 * of its micro-batches'. */
#pragma once

#include "kernels/update.h"

#include <jansson.h>

/* A step's part in the averages falls by 1 / NOISE_WINDOW with each later one. */
enum { NOISE_WINDOW = 100 };

/* Moving averages that start from zero, as `weight` does on its way to 1. Zeroed for a new run. */
typedef struct Noise {
    double signal;
    double variance;
    double weight;
} Noise;

/* Each is NaN where it is not known. */
typedef struct NoiseEstimate {
    double signal;   /* G: the squared norm of the true gradient */
    double variance; /* S: of one sample's gradient, summed over the weights */
    double scale;    /* S / G, in samples; unknown unless G > 0 */
} NoiseEstimate;

/* One micro-batch's norm is the batch's, and tells nothing more. */
bool noise_is_measured(int64_t global_batch, int64_t micro_batch_size);

/* Takes in the latest step, if it was applied and has several micro-batches. */
void noise_observe(Noise *noise, const StepState *state, int64_t global_batch,
                   int64_t micro_batch_size);

NoiseEstimate noise_estimate(const Noise *noise);

/* For a checkpoint. Where there are no notes, the averages start afresh. */
json_t *noise_notes(const Noise *noise);
Noise noise_from_notes(const json_t *notes);
