/* A run's validation.json: what its report shows of the last validation's samples, so that the
 * report needs no data. Its size does not grow with theirs. */
#pragma once

#include "cli/run/folder.h"
#include "train/job/job.h"

/* Writes nothing for an evaluation without predictions. */
bool validation_record_write(const Folder *folder, const Evaluation *evaluation, const Job *job,
                             Error *err);
