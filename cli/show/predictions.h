/* An evaluation's samples one by one: in words, and as the CSV of `eval --predictions`. */
#pragma once

#include "train/job/job.h"

/* The names of a sample's classes, true and predicted. */
const char *predictions_label_text(Arena *arena, const Predictions *predictions,
                                   const WeightsMeta *meta, int64_t sample);
const char *predictions_predicted_text(Arena *arena, const Predictions *predictions,
                                       const WeightsMeta *meta, int64_t sample);

/* Refuses a path that cannot be written, or that holds anything but earlier predictions which the
 * job does not read. */
bool predictions_check_path(const char *path, const Job *job, Error *err);
bool predictions_write(const char *path, const Predictions *predictions, const Job *job,
                       Split split, Error *err);
