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

/* The part of a step that larger micro-batches must save, as separate trials differ by chance. */
#define CLEAR_MICRO_SAVING 0.2

/* What `scale` and `tune` both say of a micro-batch that was timed, and not trained. */
const char *diagnosis_larger_micro(Arena *arena, const Job *job, int64_t micro, double speedup);

Diagnosis diagnose(Arena *arena, const Scaling *scaling, const Job *job);
