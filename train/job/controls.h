/* The settings that steer a run beyond its schedule: parameter groups, layer-wise decay of the
 * rate, the average of the weights, and early stopping. */
#pragma once

#include "train/job/job.h"

/* Refuses early stopping without validations, and adds the plan's notes on all four. */
bool controls_check(Job *job, Error *err);
