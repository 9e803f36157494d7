/* A Variation in words, for advice. */
#pragma once

#include "train/job/job.h"

/* Overrides that are enough, whichever keys the recipe states. */
const char *variation_overrides(Arena *arena, const Job *job, Variation variation);

/* What it does to the result: "changes the bits of the result, but not BatchNorm". */
const char *variation_effect(Arena *arena, const Job *job, Variation variation, bool training);
