/* Opens a run's job to evaluate one split: with no more data than that needs, and never with
 * samples that were trained on in the place of held-out ones. */
#pragma once

#include "train/job/job.h"

/* In place of job_open. `trained` is the WeightsMeta of the weights, or zeros if they have none. */
bool evaluation_open(Job *job, const char *folder, Split split, const WeightsMeta *trained,
                     Error *err);
/* The same for a job that has no run. Nothing tells what its weights were trained on. */
bool evaluation_open_pretrained(Job *job, Split split, Error *err);
