/* The disk that a run's folder will take. Weights are counted, and logs and pages estimated. */
#pragma once

#include "train/job/job.h"

typedef struct DiskEstimate {
    int64_t weights;    /* the bytes of one file of them */
    int64_t checkpoint; /* likewise */
    int64_t kept;       /* the most that the folder holds in the end */
    int64_t peak;       /* and on the way */
} DiskEstimate;

/* `job` is open. `keep` takes the place of its train.keep_checkpoints. */
DiskEstimate disk_estimate(const Job *job, int64_t keep);
