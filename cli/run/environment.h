/* What the bits of a run depend on besides its recipe and data, as its checkpoints record it. */
#pragma once

#include "train/job/job.h"

/* Of Lockstep's source files. Unlike the build's, it is the same with any compiler. The build
 * generates it. */
extern const char source_fingerprint[];

/* `earlier` is that of the checkpoint that the run continues, or NULL. */
json_t *environment_new(const Job *job, const Device *device, const json_t *earlier);

/* Whether every step so far gives the same bits on all portable devices. */
bool environment_is_portable(const json_t *environment);

/* Whether the fact `key` has changed in a way that may change the bits. */
bool environment_differs(const json_t *earlier, const json_t *now, const char *key);
