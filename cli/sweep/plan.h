/* A sweep whose trials have all been checked, as `plan` would, and are ready to run. */
#pragma once

#include "cli/run/disk.h"
#include "cli/sweep/inputs.h"
#include "cli/sweep/manifest.h"
#include "cli/sweep/outcome.h"
#include "cli/sweep/search.h"

/* What running a trial takes. */
typedef struct Demand {
    const char *recipe; /* resolved, as YAML */
    uint64_t data_fingerprint;
    bool keeps_checkpoints; /* once it has ended, as it does only if its recipe says so */
    DiskEstimate disk;
    Workload workload;
    int64_t workers;        /* as data.workers says */
    int workers_per_device; /* that its data can keep busy */
} Demand;

/* The devices that the trials share. */
typedef struct Pool {
    Placement placement;
    int least_width; /* the devices of a trial that has the micro-batches for them */
    int lanes;       /* the most trials at a time */
    int64_t room;    /* for how many devices the host has memory */
    /* `parallel` or data.workers is swept, so each trial runs alone and as its recipe says. */
    bool is_exclusive;
} Pool;

/* Whether a trial may use its CPU devices as threads of fewer ones. */
static inline bool pool_merges_devices(const Pool *pool)
{
    return pool->placement.backend->devices_are_threads && !pool->placement.stated_threads;
}

typedef struct SweepPlan {
    Arena arena;
    Warnings warnings;
    Manifest manifest; /* without its folder and command */
    Demand *demands;
    Pool pool;
    SweepInputs inputs;
    bool has_smoothed_losses; /* from trials of format 1, which validated with label smoothing */
    /* Optional: hears of each trial's end, in place of the lines of progress. */
    void (*listener)(void *context, int trial, const TrialOutcome *outcome);
    void *listener_context;
    /* Optional: data that is open already, and that every trial reads. */
    Dataset *dataset;
} SweepPlan;

/* `sweep_plan` starts zeroed, but for what is optional. `folder`, if not NULL, may hold the sweep
 * already. An error names the trial. */
bool sweep_plan_make(SweepPlan *sweep_plan, const Search *search, const char *folder, Error *err);
void sweep_plan_free(SweepPlan *sweep_plan);

/* Its trials, devices and disk. */
void sweep_plan_print(FILE *out, const SweepPlan *sweep_plan);
json_t *sweep_plan_json(const SweepPlan *sweep_plan);
