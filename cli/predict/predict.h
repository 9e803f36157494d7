/* The two kinds of `predict`, once the run's weights are loaded. With --json, both leave their list
 * open. */
#pragma once

#include "cli/commands/command.h"
#include "train/job/job.h"

typedef bool Predictor(Job *job, Snapshot *snapshot, const Arguments *arguments, Texts inputs,
                       Error *err);

/* The job has opened the first one's inputs. Each of the second's is a text, or a file with one on
 * each line. */
Predictor predict_labels, predict_text;
