#include "train/profile/timer.h"

#include <math.h>

/* The host may be this many switches ahead of the device. */
enum { EVENTS = 512 };

const char *const time_use_names[] = {"input",   "compute", "communication",
                                      "waiting", "update",  "between steps"};

struct Timer {
    Communicator *comm;
    struct Switch {
        DeviceEvent *event;
        TimeUse use;
        int64_t step;
        int account;
        bool continues; /* the trace span before it, under another account */
    } switches[EVENTS];
    int64_t made,
        passed; /* switches; one is passed once the trace span that it begins is counted */

    int64_t now; /* in nanoseconds */
    Times steps[READBACK_SLOTS];
    Times total;
    double *accounts; /* NULL unless profiling */
    int64_t first_accounted_step;

    int64_t trace_span_capacity; /* 0 unless tracing */
    int64_t trace_span_count;
    TraceSpan *trace_spans;
    char *gathered;  /* a slice for each rank, on the host */
    void *exchanged; /* the same on the device */
};

bool timer_new(Timer **timer, Arena *arena, Communicator *comm, bool tracing, Error *err)
{
    Timer *made = *timer = ARENA_NEW(arena, Timer, 1);
    made->comm = comm;
    for (int i = 0; i < EVENTS; i++)
        if (!comm->device->backend->new_event(&made->switches[i].event, comm->device, err))
            return false;
    made->trace_span_capacity = tracing ? MAX_TRACE_SPANS / comm->group->size : 0;
    made->trace_spans = ARENA_NEW(arena, TraceSpan, made->trace_span_capacity);
    size_t bytes =
        comm->group->size * (sizeof(Times) + made->trace_span_capacity * sizeof(TraceSpan));
    made->gathered = arena_allocate(arena, bytes);
    return comm->transport->allocate(&made->exchanged, comm, bytes, err);
}

static bool count_oldest_trace_span(Timer *timer, Error *err)
{
    Device *device = timer->comm->device;
    const struct Switch *from = &timer->switches[timer->passed % EVENTS];
    const struct Switch *to = &timer->switches[(timer->passed + 1) % EVENTS];
    double seconds;
    if (!device->backend->interval(&seconds, device, from->event, to->event, err))
        return false;
    if (from->use != TIME_BETWEEN_STEPS)
        timer->steps[from->step % READBACK_SLOTS].seconds[from->use] += seconds;
    if (from->use != TIME_BETWEEN_STEPS && timer->accounts &&
        from->step >= timer->first_accounted_step)
        timer->accounts[from->account] += seconds;
    int64_t nanoseconds = llround(seconds * 1e9);
    if (timer->trace_span_capacity && from->continues)
        timer->trace_spans[(timer->trace_span_count - 1) % timer->trace_span_capacity]
            .nanoseconds += nanoseconds;
    else if (timer->trace_span_capacity)
        timer->trace_spans[timer->trace_span_count++ % timer->trace_span_capacity] =
            (TraceSpan){timer->now, nanoseconds, from->use, from->step};
    timer->now += nanoseconds;
    timer->passed++;
    return true;
}

static bool make_switch(Timer *timer, struct Switch wanted, const char *name, Error *err)
{
    if (timer->made - timer->passed == EVENTS && !count_oldest_trace_span(timer, err))
        return false;
    struct Switch *next = &timer->switches[timer->made++ % EVENTS];
    wanted.event = next->event;
    *next = wanted;
    Device *device = timer->comm->device;
    return device->backend->event(device, next->event, name, err);
}

bool timer_switch(Timer *timer, TimeUse use, int64_t step, Error *err)
{
    return make_switch(timer, (struct Switch){.use = use, .step = step, .account = (int)use},
                       use == TIME_BETWEEN_STEPS ? NULL : time_use_names[use], err);
}

static struct Switch *latest_switch(Timer *timer)
{
    return &timer->switches[(timer->made - 1) % EVENTS];
}

TimeUse timer_use(Timer *timer)
{
    return latest_switch(timer)->use;
}

void timer_keep_accounts(Timer *timer, double *accounts, int64_t first_step)
{
    timer->accounts = accounts;
    timer->first_accounted_step = first_step;
}

bool timer_charge(Timer *timer, int account, const char *name, Error *err)
{
    struct Switch charged = *latest_switch(timer);
    charged.account = account;
    charged.continues = true;
    return make_switch(timer, charged, name, err);
}

bool timer_end_charge(Timer *timer, Error *err)
{
    TimeUse use = timer_use(timer);
    return timer_charge(timer, (int)use, time_use_names[use], err);
}

bool timer_pause(Timer *timer, Error *err)
{
    struct Switch *latest = latest_switch(timer);
    latest->use = TIME_BETWEEN_STEPS;
    return timer_switch(timer, latest->use, latest->step, err);
}

void timer_rewind(Timer *timer, int64_t step)
{
    for (int64_t i = timer->passed; i < timer->made; i++)
        timer->switches[i % EVENTS].step = step;
}

bool timer_read(Times *times, Timer *timer, int64_t step, Error *err)
{
    while (timer->switches[timer->passed % EVENTS].step <= step)
        if (!count_oldest_trace_span(timer, err))
            return false;
    *times = timer->steps[step % READBACK_SLOTS];
    timer->steps[step % READBACK_SLOTS] = (Times){0};
    for (int use = 0; use < TIME_USES; use++)
        timer->total.seconds[use] += times->seconds[use];
    return true;
}

bool timer_gather(const void **each, Timer *timer, const void *own, int64_t bytes, Error *err)
{
    *each = timer->gathered;
    Communicator *comm = timer->comm;
    const Backend *backend = comm->device->backend;
    return backend->upload(comm->device, (char *)timer->exchanged + comm->group->rank * bytes, own,
                           bytes, err) &&
           comm->transport->all_gather(comm, timer->exchanged, bytes, err) &&
           backend->download(comm->device, timer->gathered, timer->exchanged,
                             comm->group->size * bytes, err);
}

Times times_mean(const Times *each, int devices)
{
    Times mean = {0};
    double least = INFINITY;
    for (int rank = 0; rank < devices; rank++) {
        least = fmin(least, each[rank].seconds[TIME_COMMUNICATION]);
        for (int use = 0; use < TIME_USES; use++)
            mean.seconds[use] += each[rank].seconds[use] / devices;
    }
    mean.seconds[TIME_WAITING] += fmax(mean.seconds[TIME_COMMUNICATION] - least, 0);
    mean.seconds[TIME_COMMUNICATION] = least;
    return mean;
}

bool timer_gather_times(Times *mean, Timer *timer, Error *err)
{
    const void *each;
    if (!timer_gather(&each, timer, &timer->total, sizeof(Times), err))
        return false;
    *mean = times_mean(each, timer->comm->group->size);
    return true;
}

bool timer_gather_trace_spans(const TraceSpan **trace_spans, int64_t *count, Timer *timer,
                              Error *err)
{
    *count = timer->trace_span_capacity;
    return timer_gather((const void **)trace_spans, timer, timer->trace_spans,
                        timer->trace_span_capacity * (int64_t)sizeof(TraceSpan), err);
}
