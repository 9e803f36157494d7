/* Taking a run up again: its newest good checkpoint, and whether the job may go on from there. */
#pragma once

#include "cli/run/recorder.h"

typedef enum Restoration {
    RESTORE_TO_RESUME,
    RESTORE_TO_EXTEND, /* in another folder, where the job may be longer than that run */
    RESTORE_TO_CHECK,  /* only that the job is the same as a run that has finished */
} Restoration;

/* Fills `snapshot` and `history` from the run in `folder`, and changes nothing there. They stay as
 * they are if the run never came to its first checkpoint, and so may start over. */
bool restore_run(Snapshot *snapshot, History *history, Job *job, const char *folder,
                 Restoration purpose, Error *err);
