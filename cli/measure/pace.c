#include "cli/measure/pace.h"

#include "cli/run/folder.h"
#include "cli/show/timing.h"

#include <math.h>
#include <string.h>

typedef struct StepSpan {
    int device;
    TimeUse use;
    int64_t step; /* from 1 */
    double seconds;
} StepSpan;

/* Whether the trace event is a span within a step. */
static bool read_event(StepSpan *event, json_t *json)
{
    const char *name;
    json_int_t step;
    double microseconds;
    int thread;
    if (json_unpack(json, "{s:s, s:i, s:F, s:{s:I}}", "name", &name, "tid", &thread, "dur",
                    &microseconds, "args", "step", &step))
        return false;
    *event = (StepSpan){thread - 1, 0, step, microseconds / 1e6};
    while (event->use < TIME_USES && strcmp(time_use_names[event->use], name) != 0)
        event->use++;
    return event->use < TIME_USES;
}

/* A long trace has lost its beginning, and each device's first step there may be cut. */
static int64_t first_settled_step(Arena *arena, const json_t *events, int devices, int64_t steps)
{
    int64_t *firsts = ARENA_NEW(arena, int64_t, devices);
    StepSpan event;
    for (size_t i = 0; i < json_array_size(events); i++)
        if (read_event(&event, json_array_get(events, i)) &&
            (!firsts[event.device] || event.step < firsts[event.device]))
            firsts[event.device] = event.step;
    int64_t unsettled = steps / 3;
    for (int device = 0; device < devices; device++)
        unsettled = larger(unsettled, firsts[device]);
    return unsettled + 1;
}

static double excess_over_mean(const double *values, int count)
{
    double most = 0, sum = 0;
    for (int i = 0; i < count; i++) {
        most = fmax(most, values[i]);
        sum += values[i];
    }
    return most - sum / count;
}

static Pace measure(Arena *arena, const json_t *events, int devices, Range steps)
{
    Times *each = ARENA_NEW(arena, Times, devices);
    double *computes = ARENA_NEW(arena, double, steps.count *devices);
    StepSpan event;
    for (size_t i = 0; i < json_array_size(events); i++) {
        if (!read_event(&event, json_array_get(events, i)) || event.step < steps.first)
            continue;
        double part = event.seconds / (double)steps.count;
        each[event.device].seconds[event.use] += part;
        if (event.use == TIME_COMPUTE)
            computes[(event.step - steps.first) * devices + event.device] += part;
    }
    Pace pace = {.times = times_mean(each, devices)};
    pace.seconds = times_total(&pace.times);
    for (int64_t step = 0; step < steps.count; step++)
        pace.excess += excess_over_mean(computes + step * devices, devices);
    for (int device = 0; device < devices; device++) {
        pace.most_input = fmax(pace.most_input, each[device].seconds[TIME_INPUT]);
        computes[device] = each[device].seconds[TIME_COMPUTE];
    }
    pace.steady_excess = excess_over_mean(computes, devices);
    return pace;
}

bool pace_read(Pace *pace, const char *folder, int devices, int64_t steps, Error *err)
{
    json_t *trace = folder_read_json(folder, FILE_TRACE);
    if (!trace)
        return fail(err, "a trial could not write its trace in %s; set TMPDIR to a place with room",
                    folder);
    ScratchArena arena = {0};
    const json_t *events = json_object_get(trace, "traceEvents");
    int64_t first = first_settled_step(&arena, events, devices, steps);
    if (first <= steps)
        *pace = measure(&arena, events, devices, (Range){first, steps - first + 1});
    json_decref(trace);
    return first <= steps ||
           refuse(err, "a step has too many micro-batches to trace; raise batch.micro");
}

Pace pace_mean(const Pace *paces, int count)
{
    Pace mean = paces[0];
    for (int i = 1; i < count; i++)
        for (int use = 0; use < TIME_USES; use++)
            mean.times.seconds[use] +=
                (paces[i].times.seconds[use] - mean.times.seconds[use]) / (i + 1);
    mean.seconds = times_total(&mean.times);
    return mean;
}
