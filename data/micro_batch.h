/* What one micro-batch holds: a pure function of the data set, the plan, the step and the
 * micro-batch. */
#pragma once

#include "data/loader.h"
#include "data/workspace.h"

/* Writes each part of the batch_layout, and leaves the gaps between parts alone. */
bool micro_batch_fill(void *batch, const Dataset *dataset, const LoaderPlan *plan, int64_t step,
                      int64_t micro_batch, Workspace *workspace, Error *err);
