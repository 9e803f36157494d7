/* What this build and this machine have, and what they lack. */
#pragma once

#include "kernels/backend.h"

#include <jansson.h>

typedef struct Machine {
    Facts facts;
    DeviceProbe gpus; /* none, unless they can be used */
    bool is_amiss;    /* there is a GPU, or a driver, that cannot be used */
    Error trouble;    /* why */
} Machine;

/* Other processes ask the drivers and libraries, so this one starts none and outlives any. */
bool machine_examine(Machine **machine, double timeout_seconds, Error *err);

void machine_print(const Machine *machine);
json_t *machine_json(const Machine *machine);
