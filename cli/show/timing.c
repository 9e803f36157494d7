#include "cli/show/timing.h"

#include "cli/show/output.h"

#include <inttypes.h>
#include <stdlib.h>

static ShortText key_of(TimeUse use)
{
    return short_text("%s_seconds", time_use_names[use]);
}

json_t *times_json(const Times *times)
{
    json_t *object = json_object();
    for (int use = 0; use < TIME_USES; use++)
        json_object_set_new(object, key_of(use).text, json_number(times->seconds[use]));
    return object;
}

Times times_read(const json_t *object)
{
    Times times;
    for (int use = 0; use < TIME_USES; use++)
        times.seconds[use] = json_number_value(json_object_get(object, key_of(use).text));
    return times;
}

double times_total(const Times *times)
{
    double total = 0;
    for (int use = 0; use < TIME_USES; use++)
        total += times->seconds[use];
    return total;
}

static TimeUse largest(const Times *times)
{
    TimeUse found = 0;
    for (int use = 0; use < TIME_USES; use++)
        if (times->seconds[use] > times->seconds[found])
            found = use;
    return found;
}

const char *times_text(Arena *arena, const Times *times)
{
    const char *text = "";
    Times left = *times;
    for (TimeUse use; left.seconds[use = largest(&left)] > 0; left.seconds[use] = 0)
        text = arena_format(arena, "%s%s%.0f%% %s%s", text, *text ? ", " : "",
                            100 * left.seconds[use] / times_total(times), time_use_names[use],
                            use == TIME_WAITING ? " for other devices" : "");
    return text;
}

/* Perfetto truncates times to nanoseconds, and drops a slice that then begins before the last one
 * ends. Each therefore ends a nanosecond early. */
static void print_trace_span(FILE *file, const TraceSpan *trace_span, int device)
{
    double start = (double)trace_span->start / 1e3,
           length = (double)(trace_span->nanoseconds - 1) / 1e3;
    fprintf(file,
            ",\n{\"ph\":\"X\",\"pid\":1,\"tid\":%d,\"name\":\"%s\",\"ts\":%.3f,\"dur\":%.3f,"
            "\"args\":{\"step\":%" PRId64 "}}",
            device + 1, time_use_names[trace_span->use], start, length, trace_span->step + 1);
}

bool trace_write(const Folder *folder, const TraceSpan *trace_spans, int64_t count, int devices,
                 const char *device_noun, Error *err)
{
    char *text;
    size_t size;
    FILE *file = open_memstream(&text, &size);
    if (!file)
        return fail_memory(err, "no memory for the trace");
    fputs("{\"traceEvents\":[\n"
          "{\"ph\":\"M\",\"pid\":1,\"name\":\"process_name\",\"args\":{\"name\":\"lockstep\"}}",
          file);
    for (int device = 0; device < devices; device++) {
        fprintf(file,
                ",\n{\"ph\":\"M\",\"pid\":1,\"tid\":%d,\"name\":\"thread_name\","
                "\"args\":{\"name\":\"%s %d\"}}",
                device + 1, device_noun, device);
        for (const TraceSpan *trace_span = trace_spans + device * count;
             trace_span < trace_spans + (device + 1) * count; trace_span++)
            if (trace_span->nanoseconds)
                print_trace_span(file, trace_span, device);
    }
    fputs("\n]}\n", file);
    bool written = fclose(file) == 0 ? folder_write(folder, FILE_TRACE, (Bytes){text, size}, err)
                                     : fail_memory(err, "no memory for the trace");
    free(text);
    return written;
}
