#include "train/metrics/predictions.h"

#include "base/portable_math.h"
#include "train/metrics/roc.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

int64_t predictions_bytes(const Predictions *predictions)
{
    int64_t arrays = predictions->kind == LABELS_CLASS ? 1 : 2;
    return predictions->count * (1 + arrays * predictions->width) * (int64_t)sizeof(float);
}

bool predictions_allocate(Predictions *predictions, Error *err)
{
    if (predictions->outputs)
        return true;
    int64_t width = predictions->width;
    int64_t cells = larger(predictions->count * width, 1);
    bool has_values = predictions->kind != LABELS_CLASS;
    bool has_errors = predictions->kind == LABELS_NUMBERS;
    bool has_confusion = !has_values && width <= MAX_CONFUSION_CLASSES;
    predictions->labels = malloc(larger(predictions->count, 1) * sizeof(int32_t));
    predictions->outputs = malloc(cells * sizeof(float));
    predictions->values = has_values ? malloc(cells * sizeof(float)) : NULL;
    predictions->errors = has_errors ? malloc(width * sizeof(OutputErrors)) : NULL;
    predictions->confusion = has_confusion ? malloc(width * width * sizeof(int64_t)) : NULL;
    if (predictions->labels && predictions->outputs && (!has_values || predictions->values) &&
        (!has_errors || predictions->errors) && (!has_confusion || predictions->confusion))
        return true;
    predictions_free(predictions);
    return fail_memory(err, "no memory for the outputs of an evaluation");
}

void predictions_free(Predictions *predictions)
{
    free(predictions->labels);
    free(predictions->values);
    free(predictions->outputs);
    free(predictions->errors);
    free(predictions->confusion);
    *predictions = (Predictions){0};
}

int64_t predictions_top_class(const Predictions *predictions, int64_t sample)
{
    const float *row = predictions->outputs + sample * predictions->width;
    int64_t top = 0;
    for (int64_t c = 1; c < predictions->width; c++)
        if (row[c] > row[top])
            top = c;
    return top;
}

/* Some threads flush denormals, so none may keep one. */
static float as_probability(double value)
{
    return value < FLT_MIN ? 0 : (float)value;
}

static void softmax(float *row, int64_t width, int64_t top)
{
    double largest = row[top];
    double sum = 0;
    for (int64_t c = 0; c < width; c++) {
        row[c] = as_probability(portable_exp(row[c] - largest));
        sum += row[c];
    }
    double scale = 1 / sum;
    for (int64_t c = 0; c < width; c++)
        row[c] = as_probability(row[c] * scale);
    for (int64_t c = 0; c < top; c++)
        if (row[c] == row[top])
            row[c] = nextafterf(row[c], 0);
}

static void sigmoid(float *row, int64_t width)
{
    for (int64_t c = 0; c < width; c++) {
        float probability = as_probability(1 / (1 + portable_exp(-row[c])));
        row[c] =
            row[c] > 0 && !is_predicted(probability) ? nextafterf(probability, 1) : probability;
    }
}

void predictions_activate(Predictions *predictions, int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        float *row = predictions->outputs + i * predictions->width;
        if (predictions->kind == LABELS_CLASS)
            softmax(row, predictions->width, predictions_top_class(predictions, i));
        else if (predictions->kind == LABELS_SET)
            sigmoid(row, predictions->width);
    }
}

static void count_classes(ClassCounts *classes, Predictions *predictions)
{
    int64_t width = predictions->width;
    if (predictions->confusion)
        memset(predictions->confusion, 0, width * width * sizeof(int64_t));
    for (int64_t i = 0; i < predictions->count; i++) {
        int32_t label = predictions->labels[i];
        if (label == NO_TARGET)
            continue;
        int64_t top = predictions_top_class(predictions, i);
        classes[label].samples++;
        classes[label].correct += top == label;
        classes[top].predicted++;
        if (predictions->confusion)
            predictions->confusion[label * width + top]++;
    }
}

static void count_sets(ClassCounts *classes, const Predictions *predictions)
{
    for (int64_t i = 0; i < predictions->count; i++) {
        for (int64_t c = 0; predictions->labels[i] != NO_TARGET && c < predictions->width; c++) {
            bool has = predictions_has(predictions, i, c);
            bool gives = is_predicted(predictions->outputs[i * predictions->width + c]);
            classes[c].samples += has;
            classes[c].correct += has && gives;
            classes[c].predicted += gives;
        }
    }
}

/* In two passes, so that a large mean costs the variances no digits. */
static OutputErrors measure_errors(const Predictions *predictions, int64_t output)
{
    const float *targets = predictions->values + output;
    const float *outputs = predictions->outputs + output;
    int64_t width = predictions->width;
    double count = 0;
    double target_mean = 0;
    double output_mean = 0;
    for (int64_t i = 0; i < predictions->count; i++) {
        if (predictions->labels[i] == NO_TARGET)
            continue;
        count++;
        target_mean += targets[i * width];
        output_mean += outputs[i * width];
    }
    target_mean /= count;
    output_mean /= count;

    OutputErrors sums = {0};
    for (int64_t i = 0; i < predictions->count; i++) {
        if (predictions->labels[i] == NO_TARGET)
            continue;
        double error = (double)outputs[i * width] - targets[i * width];
        double target = targets[i * width] - target_mean;
        double given = outputs[i * width] - output_mean;
        sums.absolute += fabs(error);
        sums.squared += error * error;
        sums.target_variance += target * target;
        sums.output_variance += given * given;
        sums.covariance += target * given;
    }
    return (OutputErrors){sums.absolute / count, sums.squared / count, sums.target_variance / count,
                          sums.output_variance / count, sums.covariance / count};
}

bool predictions_score(Totals *totals, ClassCounts *classes, Predictions *predictions, Error *err)
{
    int64_t width = totals->outputs = predictions->width;
    if (predictions->kind == LABELS_NUMBERS) {
        for (int64_t c = 0; c < width; c++)
            predictions->errors[c] = measure_errors(predictions, c);
        totals->errors = predictions->errors;
        return true;
    }
    totals->classes = memset(classes, 0, width * sizeof *classes);
    totals->is_multilabel = predictions->kind == LABELS_SET;
    if (totals->is_multilabel)
        count_sets(classes, predictions);
    else
        count_classes(classes, predictions);
    return roc_areas(classes, predictions, err);
}
