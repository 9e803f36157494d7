/* Taking a run up again: its newest good checkpoint, and whether the job may go on from there. */
#pragma once

#include "cli/recorder.h"

/* Fills `snapshot` and `history` from the run in `folder`. If it has no good checkpoint they stay
 * as they are, with a warning. With `extending`, the job may be longer than that run. */
bool restore_run(Snapshot *snapshot, History *history, Job *job, const char *folder, bool extending,
                 Error *err);
