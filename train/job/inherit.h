/* What the recipe of an image model leaves to its starting weights. */
#pragma once

#include "train/job/job.h"

/* Takes the architecture and the preprocessing that the recipe does not state from model.weights,
 * and refuses an architecture that contradicts them. A job that continues or scores a run takes
 * them from that run, and so needs the weights no more. */
bool inherit_from_weights(Job *job, Error *err);
