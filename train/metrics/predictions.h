/* What a model gave for every sample of a split, beside the targets. One rank scores them all, in
 * the split's order, so no metric depends on the devices that computed them. */
#pragma once

#include "data/targets/targets.h"
#include "train/metrics/metrics.h"

enum {
    MAX_PREDICTED_OUTPUTS = 1 << 27, /* samples times outputs */
    MAX_CONFUSION_CLASSES = 128,
};

typedef struct Predictions {
    LabelKind kind;
    int64_t count;
    int64_t width;   /* the model's outputs */
    int32_t *labels; /* [count], as in a batch: a sample with NO_TARGET is not scored */
    float *values;   /* [count, width], unless a sample has one class */
    float *outputs;  /* [count, width]: the classes' probabilities, or the predicted numbers */

    /* Set by predictions_score. */
    OutputErrors *errors; /* of numbers */
    int64_t *confusion;   /* [true, predicted], of one class each within MAX_CONFUSION_CLASSES */
} Predictions;

/* With kind, count and width set: the memory that they take, and their arrays. Those that they
 * already have are kept. */
int64_t predictions_bytes(const Predictions *predictions);
bool predictions_allocate(Predictions *predictions, Error *err);
void predictions_free(Predictions *predictions);

/* Makes probabilities of the first `count` samples' logits. Rounding changes no decision. */
void predictions_activate(Predictions *predictions, int64_t count);

/* Gives `totals` its list: the predictions' own errors, or `classes`, which this fills. */
bool predictions_score(Totals *totals, ClassCounts *classes, Predictions *predictions, Error *err);

/* The first of a sample's largest outputs. */
int64_t predictions_top_class(const Predictions *predictions, int64_t sample);

/* Whether a sample is of this class. */
static inline bool predictions_has(const Predictions *predictions, int64_t sample, int64_t class)
{
    if (predictions->kind == LABELS_CLASS)
        return predictions->labels[sample] == class;
    return predictions->values[sample * predictions->width + class] != 0;
}

/* Whether multilabel predicts a class of this probability. */
static inline bool is_predicted(float probability)
{
    return probability > 0.5F;
}
