/* A model's state on the host, laid out as on a device but belonging to none. */
#pragma once

#include "kernels/update.h"
#include "model/model.h"

enum { MAX_OPTIMIZER_STATES = 2 };

typedef struct Snapshot {
    StepState state;
    float *weights;
    float *frozen;
    float *running;
    float *optimizer_state[MAX_OPTIMIZER_STATES]; /* the optimizer's, laid out as the weights; NULL
                                                     where not held */
    size_t bytes; /* of the one block, from `weights` on, that holds them all */
} Snapshot;

/* All zeros, as before the first step. */
bool snapshot_new(Snapshot *snapshot, const Model *model, int slots, Error *err);
void snapshot_free(Snapshot *snapshot);

/* Of the weights and slots; and of all. */
int64_t snapshot_trained_bytes(const Model *model, int slots);
int64_t snapshot_bytes(const Model *model, int slots);

/* The weights and slots become undefined, and take no memory until they are written again. */
void snapshot_discard(Snapshot *snapshot);

/* Gives these of the model's weights their starting values. */
void snapshot_initialize(Snapshot *snapshot, const Model *model, Range weights, uint64_t seed);

/* Where a parameter's or statistic's values lie. */
float *snapshot_values(const Snapshot *snapshot, const Weight *weight);

/* The first weight that holds a NaN or an infinity, or NULL. */
const Weight *snapshot_find_not_finite(const Snapshot *snapshot, const Model *model);
