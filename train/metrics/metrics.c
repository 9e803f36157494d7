#include "train/metrics/metrics.h"

#include "base/portable_math.h"
#include "kernels/kernels.h"

#include <math.h>

#define ROW(name) &name##_metric,
#define NAME(name) #name,
const Metric *const all_metrics[] = {METRICS(ROW) NULL};
const char *const metric_names[] = {METRICS(NAME) NULL};

int metric_find(const Metric *const *list, const Metric *metric)
{
    for (int i = 0; list && list[i]; i++)
        if (list[i] == metric)
            return i;
    return -1;
}

static double loss(const Totals *totals)
{
    return totals->loss;
}

const Metric loss_metric = {
    .name = "loss",
    .words = "loss",
    .compute = loss,
    .follows_loss = true,
    .prominence = SHOWN_EVERYWHERE,
    .phrase = "loss %.4f",
    .extreme_phrase = "loss %.4g",
};

static double accuracy(const Totals *totals)
{
    return totals->correct / totals->targets;
}

const Metric accuracy_metric = {
    .name = "accuracy",
    .words = "accuracy",
    .compute = accuracy,
    .higher_is_better = true,
    .is_fraction = true,
    .prominence = SHOWN_EVERYWHERE,
    .phrase = ", accuracy %.2f%%",
    .superseded_by = &perplexity_metric,
};

static double top5_accuracy(const Totals *totals)
{
    return totals->top5_correct / totals->targets;
}

static bool is_evaluation(const Totals *totals)
{
    return totals->is_evaluation;
}

const Metric top5_accuracy_metric = {
    .name = "top5_accuracy",
    .words = "top-5 accuracy",
    .compute = top5_accuracy,
    .is_known = is_evaluation,
    .higher_is_better = true,
    .is_fraction = true,
    .prominence = SHOWN_IN_TEXT,
    .phrase = " (top-5 %.2f%%)",
    .min_outputs = TOP_CLASSES + 1,
};

static double perplexity(const Totals *totals)
{
    return portable_exp(totals->loss);
}

static bool is_unsmoothed(const Totals *totals)
{
    return !totals->is_smoothed;
}

const Metric perplexity_metric = {
    .name = "perplexity",
    .words = "perplexity",
    .compute = perplexity,
    .is_known = is_unsmoothed,
    .follows_loss = true,
    .prominence = SHOWN_IN_REPORTS,
    .phrase = ", perplexity %.5g",
};

static double bits_per_byte(const Totals *totals)
{
    return totals->loss / M_LN2 / totals->target_bytes;
}

static bool knows_bytes(const Totals *totals)
{
    return totals->target_bytes > 0;
}

const Metric bits_per_byte_metric = {
    .name = "bits_per_byte",
    .words = "bits per byte",
    .compute = bits_per_byte,
    .is_known = knows_bytes,
    .follows_loss = true,
    .is_per_byte = true,
    .prominence = SHOWN_IN_JSON,
    .phrase = ", bits per byte %.4f",
    .extreme_phrase = ", bits per byte %.4g",
};
