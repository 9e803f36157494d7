/* Standardises the targets of regression on a table's texts or images. A table of features does
 * that as part of its encoding (data/table/features.h). The scales are saved with the weights, as
 * WeightsMeta.target_scales: {"mean": [29.7], "std": [14.5]}. */
#pragma once

#include "model/io/snapshot.h"
#include "train/job/job.h"

#define FILE_TARGET_SCALES "targets.json" /* a run folder's copy */

/* For a job with its data and its model. The scales are those of the weights that it evaluates, the
 * run that it continues or the head that it starts from, and are otherwise fitted. */
bool target_scales_choose(Job *job, Error *err);
/* Gives the job these, or with NULL none. */
bool target_scales_apply(Job *job, const char *scales, Error *err);

/* Multiplies any scales into the head, which then answers in the targets' own units. */
bool target_scales_fold(Snapshot *snapshot, Model *model, Error *err);
