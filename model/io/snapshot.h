/* A model's state on the host, laid out as on a device but belonging to none. */
#pragma once

#include "kernels/update.h"
#include "model/model.h"

enum { MAX_OPTIMIZER_STATES = 3 };

/* With train.ema a snapshot's weights and running statistics are the averages, so whatever scores
 * or saves them need not know. Those that training goes on from are the state of this name. */
#define CURRENT_WEIGHTS "current"

typedef struct Snapshot {
    StepState state;
    float *weights;
    float *running;
    float *current_running;                       /* that goes with CURRENT_WEIGHTS */
    float *optimizer_state[MAX_OPTIMIZER_STATES]; /* laid out as the weights, or NULL */
    size_t bytes; /* of the one block, from `weights` on, that holds them all */

    /* LoRA's base is held only in the types that the graphs read, as on a device. Other frozen
     * weights are saved with the rest, so they are all fp32. */
    float *frozen;
    uint16_t *frozen_low_precision;
    size_t frozen_bytes, frozen_low_precision_bytes;
} Snapshot;

/* All zeros, as before the first step. */
bool snapshot_new(Snapshot *snapshot, const Model *model, int states, Error *err);
/* The same with no room for LoRA's base, whose values are then dropped as they are stored. */
bool snapshot_new_without_base(Snapshot *snapshot, const Model *model, Error *err);
void snapshot_free(Snapshot *snapshot);

void snapshot_free_frozen(Snapshot *snapshot);
bool snapshot_has_frozen(const Snapshot *snapshot);

/* The bytes of the trained weights with their optimizer state, of the frozen ones, and of the whole
 * snapshot. */
int64_t snapshot_trained_bytes(const Model *model, int states);
int64_t snapshot_frozen_bytes(const Model *model);
int64_t snapshot_bytes(const Model *model, int states);

/* The weights and optimizer state become undefined, and take no memory until they are written
 * again. */
void snapshot_discard(Snapshot *snapshot);

/* Gives these of the model's weights their initial values. */
void snapshot_initialize(Snapshot *snapshot, const Model *model, Range weights, uint64_t seed);

/* The same for those that train. */
void snapshot_initialize_trained(Snapshot *snapshot, const Model *model, uint64_t seed);

/* Where a parameter's or statistic's values lie, if they are fp32. */
float *snapshot_values(const Snapshot *snapshot, const Weight *weight);
/* Gives these elements of any weight their values. */
void snapshot_store(Snapshot *snapshot, const Model *model, const Weight *weight, Range elements,
                    const float *values);

bool floats_are_finite(const float *values, int64_t count);

/* The first weight that holds a NaN or an infinity, or NULL. LoRA's base is checked as it is read.
 */
const Weight *snapshot_find_not_finite(const Snapshot *snapshot, const Model *model);
