/* What processes that each read the recipe and the data do to stay one job. */
#pragma once

#include "parallel/job.h"

/* Lets the first process of each host prepare the data for the others. */
Commons accord_commons(Team *team);

/* These refuse to go on if rank 0 has another build or recipe, or other data. */
bool accord_check_settings(const Job *job, Error *err);
bool accord_check_data(const Job *job, Error *err);
