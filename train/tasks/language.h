/* Fits a language model and its text to each other: the length, tokenizer and vocabulary. */
#pragma once

#include "train/job/job.h"

extern const TaskSetup language_setup;

/* The folder whose config files describe the job's model: that of the run which it continues, so
 * that a run outlives its starting weights, or else that of model.weights. NULL if there is none.
 */
const char *language_config_folder(Arena *arena, const Job *job);
