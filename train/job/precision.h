/* What train.precision becomes on a job's devices. */
#pragma once

#include "train/job/job.h"

/* Replaces auto and mixed in the recipe, so that a run folder keeps what they became, and refuses a
 * precision that the devices lack. Follows placement_choose. */
bool precision_resolve(Job *job, Error *err);
