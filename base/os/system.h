/* What the operating system says about this machine. */
#pragma once

#include "base/common.h"

/* A bit for each core. */
typedef struct CoreSet {
    uint64_t words[16];
} CoreSet;

/* This process's CPU affinity. */
CoreSet system_affinity(void);
int core_set_count(const CoreSet *cores);

/* The cores that this process may keep busy, under its CPU affinity and cgroup quota. */
int system_cores(void);

/* The memory that this process may fill, under its cgroup and address-space limits. */
int64_t system_memory_bytes(void);

/* What this process holds now that no file backs, and that the system so cannot take back. */
int64_t system_held_bytes(void);

/* Seconds on a clock that never steps, and that all processes of a host share. */
double system_seconds(void);

void system_sleep(double seconds);

/* Times how long a counter has stood still. Time in which the observer did not run is left out, so
 * suspending a whole job is no stall. A zeroed one is ready. */
typedef struct StallClock {
    uint64_t count;
    double checked;
    double seconds;
} StallClock;

double stall_seconds(StallClock *clock, uint64_t count);
