/* Reads a run's metrics.jsonl, one JSON object to a line. */
#pragma once

#include "base/error.h"
#include "base/json.h"

typedef void MetricsVisitor(void *context, json_t *line);

/* Calls `visit` with each line in turn, except a last one that is still being written. */
bool metrics_visit(const char *folder, MetricsVisitor *visit, void *context, Error *err);

/* Whether the line is of a validation, and not of a training step. */
bool metrics_is_validation(const json_t *line);
