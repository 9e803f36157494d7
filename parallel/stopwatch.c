#include "parallel/stopwatch.h"

#include <math.h>

/* The host may be this many switches ahead of the device. */
enum { STAMPS = 512 };

const char *const time_use_names[] = {"input",   "compute", "communication",
                                      "waiting", "update",  "between steps"};

struct Stopwatch {
    Link *link;
    struct Switch {
        Stamp *stamp;
        TimeUse use;
        int64_t step;
        int account;
        bool continues; /* the lap before it, under another account */
    } switches[STAMPS];
    int64_t made, passed; /* switches; one is passed once the lap that it begins is counted */

    int64_t now; /* in nanoseconds */
    Times steps[MAIL_SLOTS];
    Times total;
    double *accounts; /* NULL unless profiling */
    int64_t first_accounted_step;

    int64_t lap_capacity; /* 0 unless tracing */
    int64_t lap_count;
    Lap *laps;
    char *gathered;  /* a slice for each rank, on the host */
    void *exchanged; /* the same on the device */
};

bool stopwatch_new(Stopwatch **watch, Arena *arena, Link *link, bool tracing, Error *err)
{
    Stopwatch *made = *watch = ARENA_NEW(arena, Stopwatch, 1);
    made->link = link;
    for (int i = 0; i < STAMPS; i++)
        if (!link->device->backend->new_stamp(&made->switches[i].stamp, link->device, err))
            return false;
    made->lap_capacity = tracing ? TRACE_LAPS / link->team->size : 0;
    made->laps = ARENA_NEW(arena, Lap, made->lap_capacity);
    size_t bytes = link->team->size * (sizeof(Times) + made->lap_capacity * sizeof(Lap));
    made->gathered = arena_allocate(arena, bytes);
    return link->transport->allocate(&made->exchanged, link, bytes, err);
}

static bool count_oldest_lap(Stopwatch *watch, Error *err)
{
    Device *device = watch->link->device;
    const struct Switch *from = &watch->switches[watch->passed % STAMPS];
    const struct Switch *to = &watch->switches[(watch->passed + 1) % STAMPS];
    double seconds;
    if (!device->backend->interval(&seconds, device, from->stamp, to->stamp, err))
        return false;
    if (from->use != TIME_BETWEEN_STEPS)
        watch->steps[from->step % MAIL_SLOTS].seconds[from->use] += seconds;
    if (from->use != TIME_BETWEEN_STEPS && watch->accounts &&
        from->step >= watch->first_accounted_step)
        watch->accounts[from->account] += seconds;
    int64_t nanoseconds = llround(seconds * 1e9);
    if (watch->lap_capacity && from->continues)
        watch->laps[(watch->lap_count - 1) % watch->lap_capacity].nanoseconds += nanoseconds;
    else if (watch->lap_capacity)
        watch->laps[watch->lap_count++ % watch->lap_capacity] =
            (Lap){watch->now, nanoseconds, from->use, from->step};
    watch->now += nanoseconds;
    watch->passed++;
    return true;
}

static bool make_switch(Stopwatch *watch, struct Switch wanted, const char *name, Error *err)
{
    if (watch->made - watch->passed == STAMPS && !count_oldest_lap(watch, err))
        return false;
    struct Switch *next = &watch->switches[watch->made++ % STAMPS];
    wanted.stamp = next->stamp;
    *next = wanted;
    Device *device = watch->link->device;
    return device->backend->stamp(device, next->stamp, name, err);
}

bool stopwatch_switch(Stopwatch *watch, TimeUse use, int64_t step, Error *err)
{
    return make_switch(watch, (struct Switch){.use = use, .step = step, .account = (int)use},
                       use == TIME_BETWEEN_STEPS ? NULL : time_use_names[use], err);
}

static struct Switch *latest_switch(Stopwatch *watch)
{
    return &watch->switches[(watch->made - 1) % STAMPS];
}

void stopwatch_keep_accounts(Stopwatch *watch, double *accounts, int64_t first_step)
{
    watch->accounts = accounts;
    watch->first_accounted_step = first_step;
}

bool stopwatch_charge(Stopwatch *watch, int account, const char *name, Error *err)
{
    struct Switch charged = *latest_switch(watch);
    charged.account = account;
    charged.continues = true;
    return make_switch(watch, charged, name, err);
}

bool stopwatch_end_charge(Stopwatch *watch, Error *err)
{
    TimeUse use = latest_switch(watch)->use;
    return stopwatch_charge(watch, (int)use, time_use_names[use], err);
}

bool stopwatch_pause(Stopwatch *watch, Error *err)
{
    struct Switch *latest = latest_switch(watch);
    latest->use = TIME_BETWEEN_STEPS;
    return stopwatch_switch(watch, latest->use, latest->step, err);
}

void stopwatch_rewind(Stopwatch *watch, int64_t step)
{
    for (int64_t i = watch->passed; i < watch->made; i++)
        watch->switches[i % STAMPS].step = step;
}

bool stopwatch_read(Times *times, Stopwatch *watch, int64_t step, Error *err)
{
    while (watch->switches[watch->passed % STAMPS].step <= step)
        if (!count_oldest_lap(watch, err))
            return false;
    *times = watch->steps[step % MAIL_SLOTS];
    watch->steps[step % MAIL_SLOTS] = (Times){0};
    for (int use = 0; use < TIME_USES; use++)
        watch->total.seconds[use] += times->seconds[use];
    return true;
}

bool stopwatch_gather(const void **each, Stopwatch *watch, const void *own, int64_t bytes,
                      Error *err)
{
    *each = watch->gathered;
    Link *link = watch->link;
    const Backend *backend = link->device->backend;
    return backend->upload(link->device, (char *)watch->exchanged + link->team->rank * bytes, own,
                           bytes, err) &&
           link->transport->all_gather(link, watch->exchanged, bytes,
                                       (Range){0, bytes * link->team->size}, err) &&
           backend->download(link->device, watch->gathered, watch->exchanged,
                             link->team->size * bytes, err);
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

bool stopwatch_gather_times(Times *mean, Stopwatch *watch, Error *err)
{
    const void *each;
    if (!stopwatch_gather(&each, watch, &watch->total, sizeof(Times), err))
        return false;
    *mean = times_mean(each, watch->link->team->size);
    return true;
}

bool stopwatch_gather_laps(const Lap **laps, int64_t *count, Stopwatch *watch, Error *err)
{
    *count = watch->lap_capacity;
    return stopwatch_gather((const void **)laps, watch, watch->laps,
                            watch->lap_capacity * (int64_t)sizeof(Lap), err);
}
