/* Where the time of training steps went, as JSON, as text and as a trace. */
#pragma once

#include "cli/run/folder.h"
#include "train/profile/timer.h"

/* {"input_seconds": ..., "compute_seconds": ...}. What an object lacks reads as 0. */
json_t *times_json(const Times *times);
Times times_read(const json_t *object);

double times_total(const Times *times);

/* "71% compute, 18% waiting for other devices, ...", the largest first. */
const char *times_text(Arena *arena, const Times *times);

/* The timeline in the Trace Event Format, which Perfetto opens. Each device has `count` spans. */
bool trace_write(const Folder *folder, const TraceSpan *trace_spans, int64_t count, int devices,
                 const char *device_noun, Error *err);
