#include "cli/run/validation_record.h"

#include "cli/show/evaluation.h"
#include "cli/show/output.h"
#include "cli/show/predictions.h"
#include "train/metrics/roc.h"

#include <stdlib.h>

enum {
    MOST_MISTAKES = 20,
    MOST_PAIRS = 12,
    MOST_CURVES = 8,
    MOST_SCATTERS = 4,
    MOST_POINTS = 500, /* of a scatter */
    DIGITS = 7         /* a float has no more */
};

/* The few items of the highest weight, highest first. Of equal ones, the earlier stays ahead. */
typedef struct Shortlist {
    int room;
    int count;
    int64_t items[MOST_MISTAKES + 1];
    double weights[MOST_MISTAKES + 1];
} Shortlist;

static void shortlist_offer(Shortlist *list, int64_t item, double weight)
{
    int place = list->count;
    for (; place > 0 && list->weights[place - 1] < weight; place--) {
        list->items[place] = list->items[place - 1];
        list->weights[place] = list->weights[place - 1];
    }
    list->items[place] = item;
    list->weights[place] = weight;
    list->count = (int)smaller(list->count + 1, list->room);
}

static json_t *short_number(double value)
{
    return json_number(round_to_digits(value, DIGITS));
}

static json_t *name_json(const WeightsMeta *meta, int64_t class)
{
    ScratchArena arena = {0};
    return json_text(class_name(&arena, meta, class));
}

/* A sample's output that is farthest from its target; of one class, the label's. */
typedef struct Miss {
    int64_t output;
    double badness;
    bool is_mistake;
} Miss;

static Miss find_miss(const Predictions *predictions, int64_t sample)
{
    const float *outputs = predictions->outputs + sample * predictions->width;
    if (predictions->kind == LABELS_CLASS) {
        int32_t label = predictions->labels[sample];
        return (Miss){label, -outputs[label], predictions_top_class(predictions, sample) != label};
    }
    const float *values = predictions->values + sample * predictions->width;
    Miss miss = {0};
    for (int64_t c = 0; c < predictions->width; c++) {
        double error = fabs((double)outputs[c] - values[c]);
        bool is_wrong = predictions->kind == LABELS_NUMBERS
                            ? error > 0
                            : is_predicted(outputs[c]) != is_predicted(values[c]);
        if (is_wrong && error > miss.badness)
            miss = (Miss){c, error, true};
    }
    return miss;
}

static json_t *mistake_json(const Predictions *predictions, const Job *job, int64_t sample)
{
    ScratchArena arena = {0};
    const WeightsMeta *meta = &job->model.meta;
    int64_t output = find_miss(predictions, sample).output;
    int64_t cell = sample * predictions->width + output;
    bool is_number = predictions->kind == LABELS_NUMBERS;
    bool names_output = predictions->kind != LABELS_CLASS && predictions->width > 1;
    const JsonMember members[] = {
        {"sample", json_text(dataset_sample_name(&arena, job->dataset, SPLIT_VALID, sample))},
        {"label", is_number ? short_number(predictions->values[cell])
                            : json_text(predictions_label_text(&arena, predictions, meta, sample))},
        {"predicted",
         is_number ? short_number(predictions->outputs[cell])
                   : json_text(predictions_predicted_text(&arena, predictions, meta, sample))},
        {"output", names_output ? name_json(meta, output) : NULL},
        {"probability", is_number ? NULL : short_number(predictions->outputs[cell])},
    };
    return json_members(members, COUNT_OF(members));
}

static json_t *mistakes_json(const Predictions *predictions, const Job *job)
{
    Shortlist worst = {.room = MOST_MISTAKES};
    for (int64_t i = 0; i < predictions->count; i++) {
        Miss miss = predictions->labels[i] == NO_TARGET ? (Miss){0} : find_miss(predictions, i);
        if (miss.is_mistake)
            shortlist_offer(&worst, i, miss.badness);
    }
    json_t *list = json_array();
    for (int i = 0; i < worst.count; i++)
        json_array_append_new(list, mistake_json(predictions, job, worst.items[i]));
    return list;
}

static int rising(const void *first, const void *second)
{
    int64_t a = *(const int64_t *)first;
    int64_t b = *(const int64_t *)second;
    return (a > b) - (a < b);
}

/* The largest cells off the confusion matrix's diagonal, found without the matrix. */
static bool add_confused(json_t *record, const Predictions *predictions, const WeightsMeta *meta,
                         Error *err)
{
    int64_t *cells = malloc(predictions->count * sizeof *cells);
    if (!cells)
        return fail_memory(err, "no memory to count the mistakes of the validation");
    int64_t width = predictions->width;
    int64_t count = 0;
    for (int64_t i = 0; i < predictions->count; i++) {
        int64_t top = predictions_top_class(predictions, i);
        if (predictions->labels[i] != NO_TARGET && predictions->labels[i] != top)
            cells[count++] = predictions->labels[i] * width + top;
    }
    qsort(cells, count, sizeof *cells, rising);
    Shortlist pairs = {.room = MOST_PAIRS};
    for (int64_t first = 0, end = 1; end <= count; end++) {
        if (end < count && cells[end] == cells[first])
            continue;
        shortlist_offer(&pairs, cells[first], (double)(end - first));
        first = end;
    }
    free(cells);

    json_t *list = json_array();
    for (int i = 0; i < pairs.count; i++)
        json_array_append_new(list, json_pack("{s:o, s:o, s:I}", "label",
                                              name_json(meta, pairs.items[i] / width), "predicted",
                                              name_json(meta, pairs.items[i] % width), "samples",
                                              (json_int_t)pairs.weights[i]));
    json_object_set_new(record, "confused", list);
    return true;
}

static json_t *rates_json(const double *rates, int count)
{
    json_t *list = json_array();
    for (int i = 0; i < count; i++)
        json_array_append_new(list, short_number(rates[i]));
    return list;
}

/* Those of the weakest classes. */
static bool add_curves(json_t *record, const Evaluation *evaluation, const WeightsMeta *meta,
                       Error *err)
{
    const ClassCounts *classes = evaluation->classes;
    Range ranked = roc_classes(evaluation->predictions);
    Shortlist weakest = {.room = MOST_CURVES};
    for (int64_t c = ranked.first; c < ranked.first + ranked.count; c++)
        if (!isnan(classes[c].auroc))
            shortlist_offer(&weakest, c, -classes[c].auroc);
    json_t *list = json_array();
    json_object_set_new(record, "roc", list);
    for (int i = 0; i < weakest.count; i++) {
        int64_t c = weakest.items[i];
        RocCurve curve;
        if (!roc_curve(&curve, classes, evaluation->predictions, c, err))
            return false;
        const JsonMember members[] = {
            {"class", name_json(meta, c)},
            {"auroc", json_real(classes[c].auroc)},
            {"false_positive_rates", rates_json(curve.false_positive_rates, curve.count)},
            {"true_positive_rates", rates_json(curve.true_positive_rates, curve.count)},
        };
        json_array_append_new(list, json_members(members, COUNT_OF(members)));
    }
    return true;
}

/* Of samples that are evenly spaced through the split. */
static json_t *scatter_json(const Predictions *predictions, const WeightsMeta *meta, int64_t output)
{
    json_t *labels = json_array();
    json_t *predicted = json_array();
    int64_t points = smaller(predictions->count, MOST_POINTS);
    for (int64_t point = 0; point < points; point++) {
        int64_t sample = point * predictions->count / points;
        int64_t cell = sample * predictions->width + output;
        if (predictions->labels[sample] == NO_TARGET)
            continue;
        json_array_append_new(labels, short_number(predictions->values[cell]));
        json_array_append_new(predicted, short_number(predictions->outputs[cell]));
    }
    return json_pack("{s:o*, s:o, s:o}", "output",
                     meta->class_names || meta->outputs > 1 ? name_json(meta, output) : NULL,
                     "labels", labels, "predicted", predicted);
}

bool validation_record_write(const Folder *folder, const Evaluation *evaluation, const Job *job,
                             Error *err)
{
    if (!evaluation_has_predictions(evaluation))
        return true;
    const Predictions *predictions = evaluation->predictions;
    const WeightsMeta *meta = &job->model.meta;
    json_auto_t *record = json_pack("{s:o}", "mistakes", mistakes_json(predictions, job));
    if (predictions->confusion) {
        json_t *names = json_array();
        for (int64_t c = 0; c < predictions->width; c++)
            json_array_append_new(names, name_json(meta, c));
        json_object_set_new(record, "class_names", names);
    }
    if (predictions->kind == LABELS_CLASS && !add_confused(record, predictions, meta, err))
        return false;
    if (predictions->kind == LABELS_NUMBERS) {
        json_t *scatters = json_array();
        for (int64_t c = 0; c < smaller(predictions->width, MOST_SCATTERS); c++)
            json_array_append_new(scatters, scatter_json(predictions, meta, c));
        json_object_set_new(record, "scatters", scatters);
    } else if (!add_curves(record, evaluation, meta, err)) {
        return false;
    }
    return folder_write_json(folder, FILE_VALIDATION, json_incref(record), err);
}
