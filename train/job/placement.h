/* The recipe's `parallel` section: where a run executes. None of it changes the result but the back
 * end. */
#pragma once

#include "parallel/transport.h"
#include "train/job/batching.h"

typedef struct ParallelSettings {
    Origin origin;
    Choice backend;
    Choice mode;
    Ordinals devices;
    Choice transport;
    double timeout;
} ParallelSettings;

extern const Section parallel_section;

typedef struct Placement {
    const Backend *backend;
    const char *reason; /* why that back end */
    const Transport *transport;
    Support bf16;
    Support tf32;
    int64_t call_bytes; /* as in a DeviceProbe */
    bool processes;
    bool shares_devices; /* two ranks have one GPU */
    bool is_resizable;   /* the devices are threads, and no launcher has fixed their number */
    int devices;
    const int64_t *ordinals; /* by rank on a host; NULL for 0, 1, 2... */
    int host_devices;        /* the ranks on this host */
    int host_cores;          /* that they may use between them */
    int present;             /* devices of that back end on this host */
} Placement;

/* With `planning`, what this machine lacks is a warning instead of an error. Under mpirun or srun,
 * all ranks call this together. */
bool placement_choose(Placement *placement, const ParallelSettings *settings,
                      const BatchSettings *batch, bool planning, Warnings *warnings, Error *err);

/* When `planning`, turns something that this machine lacks into a warning, and returns true. */
bool placement_warn_if_planning(bool planning, Warnings *warnings, const Error *lack);

/* Changes the settings to one device, the first of those that they name, and one thread. */
void placement_confine(ParallelSettings *settings);

/* Whether some devices take turns on one core or GPU. */
bool placement_is_crowded(const Placement *placement);

const char *placement_mode(const Placement *placement);
int placement_ordinal(const Placement *placement, const ProcessGroup *group);
