/* Checks that all ranks have the same version, build, recipe and data. */
#pragma once

#include "train/job/job.h"

/* Lets the first process of each host prepare the data for the others. */
HostShared consistency_host_shared(ProcessGroup *group);

/* These refuse to go on if rank 0 has another version, recipe or data. */
bool consistency_check_settings(const Job *job, Error *err);
bool consistency_check_data(const Job *job, Error *err);
/* Likewise for another build, which matters only to a result that is not portable. */
bool consistency_check_build(const Job *job, Error *err);
