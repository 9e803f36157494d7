/* Each class's ROC curve against all other classes, by its probability. */
#pragma once

#include "train/metrics/predictions.h"

/* The classes that have a curve: all, but of a choice between two only the second. */
Range roc_classes(const Predictions *predictions);

/* Sets each class's `auroc`, given its `samples`. A tie counts as one half. */
bool roc_areas(ClassCounts *classes, const Predictions *predictions, Error *err);

enum { ROC_DETAIL = 128 };

/* Corners of a curve from (0, 0) to (1, 1), which are at least 1 / ROC_DETAIL apart along it. */
typedef struct RocCurve {
    int count; /* 0 without both positives and negatives */
    double false_positive_rates[2 * ROC_DETAIL + 2];
    double true_positive_rates[2 * ROC_DETAIL + 2];
} RocCurve;

bool roc_curve(RocCurve *curve, const ClassCounts *classes, const Predictions *predictions,
               int64_t class, Error *err);
