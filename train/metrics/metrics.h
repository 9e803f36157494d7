/* The metrics that tasks report. Logs, summaries, sweeps and reports walk this table. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The registry, in the order in which they are shown. Each is a NAME_metric in this folder. */
#define METRICS(X)       \
    X(loss)              \
    X(accuracy)          \
    X(top5_accuracy)     \
    X(perplexity)        \
    X(bits_per_byte)     \
    X(auroc)             \
    X(f1)                \
    X(f1_micro)          \
    X(matthews)          \
    X(balanced_accuracy) \
    X(mae)               \
    X(rmse)              \
    X(r2)                \
    X(pearson)

typedef struct ClassCounts {
    int64_t correct; /* true positives */
    int64_t samples; /* that have the class */
    /* These two are known only with Totals.classes. */
    int64_t predicted;
    double auroc; /* NaN without both positives and negatives */
} ClassCounts;

/* Each is 0 where it would divide by zero, as in scikit-learn. */
double class_precision(ClassCounts counts);
double class_recall(ClassCounts counts);
double class_f1(ClassCounts counts);

/* One output of a regression. Each is a mean over the samples. */
typedef struct OutputErrors {
    double absolute, squared;
    double target_variance, output_variance, covariance;
} OutputErrors;

/* What a training step or an evaluation adds up over its targets. */
typedef struct Totals {
    double loss; /* the weighted mean */
    double targets;
    double correct;
    bool is_smoothed; /* the loss has label smoothing */
    /* Only an evaluation has the rest. */
    bool is_evaluation;
    double top5_correct;
    double target_bytes; /* the mean length of a target token's text; 0 if unknown */
    /* Where it has Predictions, one of these lists has an entry for each output. */
    const ClassCounts *classes;
    const OutputErrors *errors;
    int64_t outputs;
    bool is_multilabel;
} Totals;

/* Where a metric appears. Each level includes those before it. */
typedef enum Prominence {
    SHOWN_IN_JSON,
    SHOWN_IN_TEXT, /* the line that sums up an evaluation */
    SHOWN_IN_REPORTS,
    SHOWN_EVERYWHERE, /* also the line of the best weights, and a sweep's results.csv */
} Prominence;

typedef struct Metric {
    const char *name;                        /* in JSON and for train.best_by */
    const char *words;                       /* in a sentence */
    double (*compute)(const Totals *totals); /* NaN where it is undefined */
    bool (*is_known)(const Totals *totals);  /* optional: if false, the metric is left out */
    bool higher_is_better;
    bool is_fraction;  /* shown as a percentage */
    bool follows_loss; /* so class weights and label smoothing change it */
    bool is_per_byte;  /* needs a tokenizer, and compares between tokenizers */
    bool
        needs_predictions; /* so only an evaluation has it, and only within MAX_PREDICTED_OUTPUTS */

    Prominence prominence;
    const char *phrase;         /* a printf format, for its part of a line */
    const char *extreme_phrase; /* optional: the same below a thousandth and from a million up */
    int64_t min_outputs;        /* a line leaves it out for a model with fewer */
    bool is_for_binary; /* and for a choice among more than two classes, where accuracy says enough
                         */
    /* Optional: a report leaves out its chart for runs that log this other metric. */
    const struct Metric *superseded_by;
} Metric;

#define DECLARE(name) extern const Metric name##_metric;
METRICS(DECLARE)
#undef DECLARE

#define INDEX(name) METRIC_INDEX_##name,
enum { METRICS(INDEX) KNOWN_METRICS };
#undef INDEX

/* Both end with NULL. The loss, which every task has, comes first. */
extern const Metric *const all_metrics[KNOWN_METRICS + 1];
extern const char *const metric_names[KNOWN_METRICS + 1];

/* Its place in a list that ends with NULL, or -1. The list may be NULL. */
int metric_find(const Metric *const *list, const Metric *metric);
