/* Compiles and runs the programs of a training step. If the job is profiling, it also times each
 * of their calls, and counts its work. */
#pragma once

#include "train/profile/peak.h"
#include "train/profile/timer.h"

/* The parts of a step that exist only to make the result independent of the device count. */
typedef enum Promise {
    PROMISE_NONE,
    PROMISE_ACCUMULATION, /* of micro-batches, in fixed point */
    PROMISE_REDUCTION,    /* of those integers, between devices */
    PROMISE_RESOLUTION,   /* unscaling the sum into floats */
    PROMISE_PARTS,
} Promise;

/* What a device does in one step. */
typedef struct Effort {
    double calls;
    double seconds;
    double flops;
    double bytes;
} Effort;

/* The calls of one operator on the same shapes, or some time that is spent outside calls. */
typedef struct ProfileRow {
    const char *name;
    const char *shapes; /* with length buckets, of the longest; "" outside the model's graph */
    const char **layers;
    int layer_count;
    Promise promise;
    Effort effort;
} ProfileRow;

/* Means over the devices and the steps. The rows' seconds add up to a step. */
typedef struct Profile {
    int64_t steps;
    Peak peak;
    ProfileRow *rows;
    int row_count;
} Profile;

typedef struct Profiler Profiler;

/* A compiled list of kernel calls: one Program, or when profiling one for each call. */
typedef struct ProfiledProgram {
    Program *whole;
    struct ProfilerPiece *pieces;
    int count;
} ProfiledProgram;

/* Calls peak_measure. It lasts as long as `arena`. */
bool profiler_new(Profiler **made, Arena *arena, const Job *job, ProcessGroup *group, Error *err);

/* These two take NULL for no profiler. Calls that come from a graph are those of `length_bucket`.
 */
bool profiled_program_compile(ProfiledProgram *program, Profiler *profiler, Device *device,
                              int length_bucket, const Call *calls, int count, Error *err);
bool profiled_program_run(const ProfiledProgram *program, Profiler *profiler, Device *device,
                          Error *err);

/* Once all is compiled: training is about to go on from `step`. The first steps are left out, as
 * they touch memory for the first time. */
void profiler_begin(Profiler *profiler, Timer *timer, int64_t step);

/* These two take NULL too. The first shows it the micro-batch that programs are about to run on.
 * After the second, time counts as the reduction's until the timer is switched. */
void profiler_see_micro_batch(Profiler *profiler, const void *batch);
bool profiler_begin_reduction(Profiler *profiler, Error *err);

/* All ranks call this together, once the steps before `end` are read. The profiler owns the
 * profile. */
bool profiler_finish(const Profile **profile, Profiler *profiler, int64_t end, Error *err);
