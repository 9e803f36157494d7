/* The score of a split, as JSON and in words. */
#pragma once

#include "train/rank.h"

/* With room for the job's classes. */
Score score_new(Job *job);

/* loss, accuracy, top5_accuracy and samples; the second adds `classes`, for those with samples. */
json_t *score_json(const Score *score);
json_t *score_json_by_class(const Score *score, const Signature *signature);

ShortText score_text(const Score *score, const Signature *signature);

/* A line for each class with samples, on standard output. */
void score_print_classes(const Score *score, const Signature *signature);
