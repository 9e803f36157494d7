/* Fits a language model and its text to each other. For other jobs these do nothing. */
#pragma once

#include "train/job/job.h"

/* Refuses a model, data and loss that do not go together. */
bool language_check(const Recipe *recipe, Error *err);

/* The folder whose config files describe the job's model: that of the run which it continues, so
 * that a run outlives its starting weights, or else that of model.weights. NULL if there is none.
 */
const char *language_source(Arena *arena, const Job *job);

/* Before the data is opened: settles the model's sizes and the length, and says what to ask for. */
bool language_request(TextRequest *request, Job *job, Error *err);

/* After it: settles the vocabulary. */
bool language_fit(Job *job, Error *err);

/* For a job that is predicting: one prompt at a time. */
bool language_prompt_format(SampleFormat *format, Job *job, Error *err);
