/* The two kinds of `predict`, once the run's weights are loaded. With --json, both leave their list
 * open. */
#pragma once

#include "cli/commands/command.h"
#include "train/job/job.h"

bool predict_labels(Job *job, Snapshot *snapshot, const Arguments *arguments, Error *err);

/* Each word is a text, or a file with one on each line. */
bool predict_text(Job *job, Snapshot *snapshot, const Arguments *arguments, Texts words,
                  Error *err);
