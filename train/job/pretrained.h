/* Opens a placed job that uses model.weights as they are, with no run and no training. */
#pragma once

#include "train/job/job.h"

/* These take the place of job_open and of job_open_trained. */
bool pretrained_open_split(Job *job, Split split, Error *err);
bool pretrained_open_inputs(Job *job, Texts paths, Error *err);
