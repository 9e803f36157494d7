/* The files that a sweep's trials read. Trials that read different contents do not compare. */
#pragma once

#include "train/job/job.h"

#include <jansson.h>

/* A zeroed one is empty. */
typedef struct SweepInputs {
    Arena arena;
    json_t *paths; /* a set */
    DataFile *files;
    int64_t count;
} SweepInputs;

/* Both note files as they are now: those of the data, and the starting weights and tokenizer. */
void sweep_inputs_add_data(SweepInputs *inputs, const Dataset *dataset);
void sweep_inputs_add_model(SweepInputs *inputs, const Recipe *recipe);

/* Refuses a file that has changed since, and names it. */
bool sweep_inputs_check(const SweepInputs *inputs, Error *err);
void sweep_inputs_free(SweepInputs *inputs);
