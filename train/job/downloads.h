/* The files of a job that are on the Hugging Face Hub. */
#pragma once

#include "train/job/job.h"

/* Turns each hf:// of the recipe into a folder of the cache, and fetches what the job will read. */
bool downloads_resolve(Job *job, Error *err);

/* For a run that turns out to need its starting weights after all, as it has no checkpoint. */
bool downloads_restore_weights(Job *job, Error *err);
