/* Where a device's time goes. The clock is the device's own and is read late, so timing a GPU
 * never makes the host wait for it. */
#pragma once

#include "base/arena.h"
#include "parallel/transport.h"

typedef enum TimeUse {
    TIME_INPUT,
    TIME_COMPUTE,
    TIME_COMMUNICATION,
    TIME_WAITING, /* for other devices */
    TIME_UPDATE,
    TIME_USES,
    TIME_BETWEEN_STEPS = TIME_USES, /* validating and saving, which count for nothing */
} TimeUse;

extern const char *const time_use_names[TIME_USES + 1];

typedef struct Times {
    double seconds[TIME_USES];
} Times;

/* A collective also lasts until its last rank arrives. So the device that spent least in them shows
 * what communication costs, and what the others spent beyond that counts as waiting. */
Times times_mean(const Times *each, int devices);

/* A stretch of one use, from the start of training. Whole numbers, so that no two overlap. */
typedef struct TraceSpan {
    int64_t start;
    int64_t nanoseconds; /* 0 where there is no span */
    int64_t use;
    int64_t step; /* from 0 */
} TraceSpan;

enum { MAX_TRACE_SPANS = 1 << 17 }; /* of all devices together; the latest are kept */

typedef struct Timer Timer;

/* It lasts as long as `arena` and the communicator. All ranks call this and the last three
 * together. */
bool timer_new(Timer **timer, Arena *arena, Communicator *comm, bool tracing, Error *err);

/* Work that is queued from now on counts for `use`, in `step`. */
bool timer_switch(Timer *timer, TimeUse use, int64_t step, Error *err);

/* That of the latest switch. */
TimeUse timer_use(Timer *timer);

/* A switch, where the step of the latest switch does not follow at once after all. */
bool timer_pause(Timer *timer, Error *err);

/* After a pause, and once all steps are read: the next step is this earlier one. */
void timer_rewind(Timer *timer, int64_t step);

/* From `first_step` on, each moment of a step is also added to one of `accounts`: that of its use,
 * unless it is charged to another. A charge lasts until it is ended, or until a switch. */
void timer_keep_accounts(Timer *timer, double *accounts, int64_t first_step);
bool timer_charge(Timer *timer, int account, const char *name, Error *err);
bool timer_end_charge(Timer *timer, Error *err);

/* This device's times in `step`, after a switch to a later one. Steps are read in order, and fewer
 * than READBACK_SLOTS late. */
bool timer_read(Times *times, Timer *timer, int64_t step, Error *err);

/* All-gathers `own`, which is no larger than Times. The result lasts until the next call. */
bool timer_gather(const void **each, Timer *timer, const void *own, int64_t bytes, Error *err);

/* The mean over all devices of the steps that have been read. */
bool timer_gather_times(Times *mean, Timer *timer, Error *err);

/* `count` trace spans for each rank in turn, in no order. The timer owns them. */
bool timer_gather_trace_spans(const TraceSpan **trace_spans, int64_t *count, Timer *timer,
                              Error *err);
