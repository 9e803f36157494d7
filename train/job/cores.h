/* How to divide a host's cores into CPU devices and their threads. It goes by counts and never by
 * timing, so that a plan says what a run will do. */
#pragma once

#include "base/common.h"

/* What a step has to compute. */
typedef struct Workload {
    int64_t micro_batches;
    double kernel_flops; /* the mean of a micro-batch's kernels; INFINITY while it is unknown */
} Workload;

typedef struct CoreBudget {
    int cores;
    int threads; /* of each device; 0 for an equal share of the cores */
    int most_devices;
} CoreBudget;

/* How many threads each of these devices has. */
int cores_threads(CoreBudget budget, int devices);

/* The count of devices, from 1, with which a step should be shortest. */
int cores_fastest_devices(CoreBudget budget, Workload workload);
