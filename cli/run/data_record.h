/* A run's data.json: what evaluation needs to know of the training set without opening it. */
#pragma once

#include "cli/run/folder.h"
#include "train/job/job.h"

/* A run that goes on from a checkpoint keeps the record that it has. */
bool data_record_write(const Folder *folder, const Job *job, bool from_checkpoint, Error *err);

/* Sets the counts behind balanced class weights, and `classes`; zeros if they are not recorded. */
void data_record_recall_counts(EvalRequest *evaluating, Arena *arena, const char *folder);

/* Whether what a percentage holds out of `data` is known to be what the run never trained on. For a
 * run without a record, `data` must have all of its splits. */
bool data_record_holds_out(const char *folder, const DatasetInfo *data);
/* Whether it knows what was held out: not for a run of format 1, nor one that continues such a run
 * under another split. */
bool data_record_has_holdout(const char *folder);
