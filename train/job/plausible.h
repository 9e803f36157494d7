/* Data that would train without any error, yet cannot be what was meant. */
#pragma once

#include "train/job/job.h"

/* For an existing run, a fault is only a warning. */
bool plausible_check(Job *job, Error *err);
