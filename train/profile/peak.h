/* A device's peak FLOP/s and memory bandwidth, for the roofline. Measuring takes under a second. */
#pragma once

#include "train/job/job.h"

typedef struct Peak {
    double flops; /* the best of a few square matmuls, in the job's precision */
    double bytes; /* read and written by a sum of vectors that no cache holds */
} Peak;

/* All ranks call this together, so that it shows what they can do at once. It opens the device for
 * itself and gives all memory back, and so belongs before the rank opens. */
bool peak_measure(Peak *peak, const Job *job, ProcessGroup *group, Error *err);
