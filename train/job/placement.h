/* The recipe's `parallel` section: where a run executes. None of it changes the result but the back
 * end. */
#pragma once

#include "parallel/transport.h"
#include "train/job/batching.h"
#include "train/job/cores.h"

enum {
    MAX_DEVICE_THREADS = 1024,
    MAX_STREAMS = MAX_DEVICE_STREAMS - 1, /* for micro-batches; one more may carry collectives */
};

typedef struct ParallelSettings {
    Origin origin;
    Choice backend;
    Choice mode;
    Ordinals devices;
    int64_t threads;
    int64_t streams;
    Choice transport;
    double timeout;
} ParallelSettings;

extern const Section parallel_section;

typedef struct Placement {
    const Backend *backend;
    const char *reason; /* why that back end */
    const Transport *transport;
    Support bf16;
    Support fp16;
    Support tf32;
    int64_t call_bytes;   /* as in a DeviceProbe */
    int64_t device_bytes; /* likewise */
    bool processes;
    bool shares_devices; /* two ranks have one GPU */
    bool is_resizable;   /* the devices are threads, and no launcher has fixed their number */
    bool is_adaptive;    /* and `auto` may still change it, once the model is known */
    int devices;
    int threads;        /* of this process's devices, each; 1 for a GPU */
    int streams;        /* the most that a GPU uses; `auto` is 1 until the model is known */
    int idle_devices;   /* the last ranks, as processes that have no micro-batch and one thread */
    int stated_threads; /* 0 for auto */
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

/* Gives a placement on one host another count of devices, and with `auto` their share of threads.
 */
void placement_resize(Placement *placement, int devices);

/* Gives an adaptive placement the count of devices, up to `most_devices`, that is fastest. */
void placement_adapt(Placement *placement, Workload workload, int most_devices);

/* Drops the devices that would have no micro-batch. Processes have been started by then, and stay
 * for their slices of the update. */
void placement_leave_out_idle(Placement *placement, const ParallelSettings *settings,
                              int64_t micro_batches);

/* The part of placement_choose for a process that mpirun or srun started. */
void placement_follow_launcher(Placement *placement);

/* Belongs after the count of devices is final. */
void placement_warn_of_shared_cores(const Placement *placement, Warnings *warnings);

/* Opens a rank's device, with its threads. */
bool placement_open_device(Device **device, const Placement *placement, const ProcessGroup *group,
                           Error *err);

/* Changes the settings to one device in this process, the first of those that they name. */
void placement_confine(ParallelSettings *settings);

/* Whether some threads or devices take turns on one core or GPU. */
bool placement_is_crowded(const Placement *placement);

const char *placement_mode(const Placement *placement);
int placement_ordinal(const Placement *placement, const ProcessGroup *group);
