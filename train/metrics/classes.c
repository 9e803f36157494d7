/* The metrics that follow from each class's counts, as scikit-learn defines them. */
#include "train/metrics/metrics.h"

#include <math.h>

static double ratio_or_zero(int64_t part, int64_t whole)
{
    return whole ? (double)part / (double)whole : 0;
}

double class_precision(ClassCounts counts)
{
    return ratio_or_zero(counts.correct, counts.predicted);
}

double class_recall(ClassCounts counts)
{
    return ratio_or_zero(counts.correct, counts.samples);
}

double class_f1(ClassCounts counts)
{
    return ratio_or_zero(2 * counts.correct, counts.samples + counts.predicted);
}

/* One class's being undefined leaves the mean undefined. */
static double auroc(const Totals *totals)
{
    if (!totals->classes)
        return NAN;
    double sum = 0;
    for (int64_t c = 0; c < totals->outputs; c++)
        sum += totals->classes[c].auroc;
    return sum / (double)totals->outputs;
}

const Metric auroc_metric = {
    .name = "auroc",
    .words = "AUROC",
    .compute = auroc,
    .needs_predictions = true,
    .higher_is_better = true,
    .prominence = SHOWN_IN_REPORTS,
    .phrase = ", AUROC %.4f",
    .is_for_binary = true,
};

/* With one label for each sample, a class that is neither true nor predicted does not count. */
static double f1(const Totals *totals)
{
    if (!totals->classes)
        return NAN;
    double sum = 0;
    double classes = 0;
    for (int64_t c = 0; c < totals->outputs; c++) {
        ClassCounts counts = totals->classes[c];
        sum += class_f1(counts);
        classes += totals->is_multilabel || counts.samples || counts.predicted;
    }
    return sum / classes;
}

const Metric f1_metric = {
    .name = "f1",
    .words = "macro F1",
    .compute = f1,
    .needs_predictions = true,
    .higher_is_better = true,
    .prominence = SHOWN_IN_REPORTS,
    .phrase = ", macro F1 %.4f",
    .is_for_binary = true,
};

static double f1_micro(const Totals *totals)
{
    if (!totals->classes)
        return NAN;
    ClassCounts all = {0};
    for (int64_t c = 0; c < totals->outputs; c++) {
        all.correct += totals->classes[c].correct;
        all.samples += totals->classes[c].samples;
        all.predicted += totals->classes[c].predicted;
    }
    return class_f1(all);
}

const Metric f1_micro_metric = {
    .name = "f1_micro",
    .words = "micro F1",
    .compute = f1_micro,
    .needs_predictions = true,
    .higher_is_better = true,
    .prominence = SHOWN_IN_REPORTS,
    .phrase = ", micro F1 %.4f",
};

/* The correlation of the true and the predicted classes, as one-hot vectors. */
static double matthews(const Totals *totals)
{
    if (!totals->classes)
        return NAN;
    int64_t samples = (int64_t)totals->targets;
    int64_t covariance = 0;
    int64_t true_variance = 0;
    int64_t predicted_variance = 0;
    for (int64_t c = 0; c < totals->outputs; c++) {
        ClassCounts counts = totals->classes[c];
        covariance += samples * counts.correct - counts.samples * counts.predicted;
        true_variance += counts.samples * (samples - counts.samples);
        predicted_variance += counts.predicted * (samples - counts.predicted);
    }
    double product = (double)true_variance * (double)predicted_variance;
    return product > 0 ? (double)covariance / sqrt(product) : 0;
}

const Metric matthews_metric = {
    .name = "matthews",
    .words = "Matthews correlation",
    .compute = matthews,
    .needs_predictions = true,
    .higher_is_better = true,
    .phrase = ", Matthews correlation %.4f",
};

/* The mean recall of the classes that have samples. */
static double balanced_accuracy(const Totals *totals)
{
    if (!totals->classes)
        return NAN;
    double sum = 0;
    double classes = 0;
    for (int64_t c = 0; c < totals->outputs; c++) {
        sum += class_recall(totals->classes[c]);
        classes += totals->classes[c].samples > 0;
    }
    return sum / classes;
}

const Metric balanced_accuracy_metric = {
    .name = "balanced_accuracy",
    .words = "balanced accuracy",
    .compute = balanced_accuracy,
    .needs_predictions = true,
    .higher_is_better = true,
    .is_fraction = true,
    .phrase = ", balanced accuracy %.2f%%",
};
