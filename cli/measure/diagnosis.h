/* From measurements to what limits a recipe's speed, and what to do about it. */
#pragma once

#include "cli/measure/scaling.h"

typedef enum Limit {
    LIMIT_INPUT,
    LIMIT_COMMUNICATION,
    LIMIT_IMBALANCE,
    LIMIT_SMALL_MICRO_BATCHES,
    LIMIT_SHARED_HARDWARE,
    LIMIT_NONE,
} Limit;

extern const char *const limit_names[LIMIT_NONE + 1];

typedef struct Diagnosis {
    double costs[LIMIT_NONE]; /* the part of a step that each takes; they may overlap */
    Limit limit;
    const char *finding;
    const char *advice;
} Diagnosis;

Diagnosis diagnose(Arena *arena, const Scaling *scaling, const Job *job);
