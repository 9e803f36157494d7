/* What train.precision becomes on a job's devices. */
#pragma once

#include "train/job/job.h"

/* Replaces auto and mixed in the recipe, so that a run folder keeps what they became, and refuses a
 * precision that the devices lack. Follows placement_choose. */
bool precision_resolve(Job *job, Error *err);

#define FP16_OVERFLOW "the forward pass is not finite in fp16, which holds no value past 65,504"

/* Fails if an evaluation or a prediction in fp16 gave what is not finite. */
bool precision_check_forward(const Job *job, bool is_finite, Error *err);
