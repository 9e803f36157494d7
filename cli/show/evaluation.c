#include "cli/show/evaluation.h"

#include "cli/show/output.h"

enum { MOST_LOGGED_CLASSES = 16 };

Evaluation evaluation_new(Job *job)
{
    if (!job->task->lists_classes)
        return (Evaluation){0};
    return (Evaluation){.classes = ARENA_NEW(&job->arena, ClassCounts, job->model.meta.outputs),
                        .predictions = ARENA_NEW(&job->arena, Predictions, 1)};
}

void evaluation_free(Evaluation *evaluation)
{
    if (evaluation->predictions)
        predictions_free(evaluation->predictions);
}

json_t *metrics_json(const Task *task, const Totals *totals)
{
    json_t *json = json_object();
    for (const Metric *const *row = all_metrics; *row; row++) {
        const Metric *metric = *row;
        if (metric->is_known && !metric->is_known(totals))
            continue;
        if (metric->needs_predictions && !totals->is_evaluation)
            continue;
        if (metric_find(task->metrics, metric) >= 0)
            json_object_set_new(json, metric->name, json_number(metric->compute(totals)));
        else if (metric_find(task->null_metrics, metric) >= 0)
            json_object_set_new(json, metric->name, json_null());
    }
    return json;
}

json_t *evaluation_json(const Evaluation *evaluation, const Job *job)
{
    json_t *json = metrics_json(job->task, &evaluation->totals);
    json_object_set_new(json, "samples", json_integer(evaluation->samples));
    json_object_set_new(json, evaluation->targets_key,
                        json_integer((json_int_t)evaluation->totals.targets));
    if (evaluation->damaged)
        json_object_set_new(json, "damaged_samples", json_integer(evaluation->damaged));
    return json;
}

/* As scikit-learn's multilabel_confusion_matrix has a class. */
static json_t *binary_confusion_json(ClassCounts counts, int64_t samples)
{
    int64_t false_positives = counts.predicted - counts.correct;
    const int64_t negatives[] = {samples - counts.samples - false_positives, false_positives};
    const int64_t positives[] = {counts.samples - counts.correct, counts.correct};
    return json_pack("[o, o]", json_integers(negatives, 2), json_integers(positives, 2));
}

static void add_confusion(json_t *json, const Evaluation *evaluation, int64_t most_classes)
{
    const Totals *totals = &evaluation->totals;
    if (!totals->classes || totals->outputs > most_classes)
        return;
    json_t *rows = json_array();
    for (int64_t c = 0; c < totals->outputs; c++) {
        if (totals->is_multilabel) {
            json_array_append_new(rows,
                                  binary_confusion_json(totals->classes[c], evaluation->samples));
        } else {
            const int64_t *row = evaluation->predictions->confusion + c * totals->outputs;
            json_array_append_new(rows, json_integers(row, totals->outputs));
        }
    }
    json_object_set_new(json, "confusion", rows);
}

json_t *evaluation_json_for_log(const Evaluation *evaluation, const Job *job)
{
    json_t *json = evaluation_json(evaluation, job);
    add_confusion(json, evaluation, MOST_LOGGED_CLASSES);
    return json;
}

/* Those that the split has samples of; in multilabel, all, as each counts towards the means. */
static bool is_listed(const Evaluation *evaluation, int64_t class)
{
    return evaluation->totals.is_multilabel || evaluation->classes[class].samples;
}

static json_t *class_json(const Evaluation *evaluation, const WeightsMeta *meta, int64_t class)
{
    ScratchArena arena = {0};
    ClassCounts counts = evaluation->classes[class];
    bool is_scored = evaluation->totals.classes;
    const JsonMember members[] = {
        {"class", json_text(class_name(&arena, meta, class))},
        {"label", json_integer(class)},
        {"accuracy", evaluation->totals.is_multilabel ? NULL : json_real(class_recall(counts))},
        {"samples", json_integer(counts.samples)},
        {"precision", json_number(is_scored ? class_precision(counts) : NAN)},
        {"recall", json_real(class_recall(counts))},
        {"f1", json_number(is_scored ? class_f1(counts) : NAN)},
        {"auroc", json_number(is_scored ? counts.auroc : NAN)},
    };
    return json_members(members, COUNT_OF(members));
}

json_t *evaluation_json_by_class(const Evaluation *evaluation, const Job *job)
{
    const WeightsMeta *meta = &job->model.meta;
    json_t *json = evaluation_json(evaluation, job);
    if (!evaluation->classes)
        return json;
    json_t *classes = json_array();
    for (int64_t c = 0; c < meta->outputs; c++)
        if (is_listed(evaluation, c))
            json_array_append_new(classes, class_json(evaluation, meta, c));
    json_object_set_new(json, "classes", classes);
    add_confusion(json, evaluation, MAX_CONFUSION_CLASSES);
    return json;
}

static void append(MetricsText *line, const char *text)
{
    size_t used = strlen(line->text);
    snprintf(line->text + used, sizeof line->text - used, "%s", text);
}

/* A loss that is not a number is news, as is what ranks the run. Any other is then just absent. */
static void append_metric(MetricsText *line, const Metric *metric, double value, const Job *job)
{
    if (isnan(value) && !metric->follows_loss) {
        if (metric == job_best_by(job))
            append(line, short_text(", %s undefined", metric->words).text);
        return;
    }
    bool is_extreme = !(fabs(value) < 1e6) || (value != 0 && fabs(value) < 1e-3);
    const char *phrase =
        is_extreme && metric->extreme_phrase ? metric->extreme_phrase : metric->phrase;
    append(line, short_text(phrase, metric->is_fraction ? 100 * value : value).text);
}

static bool is_in_line(const Metric *metric, const Job *job)
{
    int64_t outputs = job->model.meta.outputs;
    bool is_binary = outputs <= 2 || job->task->targets->label_kind == LABELS_SET;
    return metric == job_best_by(job) ||
           (metric->prominence >= SHOWN_IN_TEXT && outputs >= metric->min_outputs &&
            (is_binary || !metric->is_for_binary));
}

MetricsText evaluation_text(const Evaluation *evaluation, const Job *job)
{
    MetricsText line = {""};
    for (const Metric *const *row = job->task->metrics; *row; row++)
        if (is_in_line(*row, job))
            append_metric(&line, *row, (*row)->compute(&evaluation->totals), job);
    append(&line, " on ");
    append(&line, counted((int64_t)evaluation->totals.targets, evaluation->targets_noun).text);
    return line;
}

MetricsText best_metrics_text(const json_t *best, const Job *job)
{
    MetricsText line = {""};
    for (const Metric *const *row = job->task->metrics; *row; row++)
        if ((*row)->prominence == SHOWN_EVERYWHERE || *row == job_best_by(job))
            append_metric(&line, *row, json_number_at(best, (*row)->name), job);
    return line;
}

static void print_figure(double value)
{
    printf("  %9s", isnan(value) ? "-" : short_text("%.4f", value).text);
}

static void print_classes(const Evaluation *evaluation, const WeightsMeta *meta)
{
    ScratchArena arena = {0};
    bool is_scored = evaluation->totals.classes;
    bool has_heading = false;
    for (int64_t c = 0; evaluation->classes && c < meta->outputs; c++) {
        if (!is_listed(evaluation, c))
            continue;
        if (!has_heading)
            puts("  precision     recall         F1      AUROC    samples  class");
        has_heading = true;
        ClassCounts counts = evaluation->classes[c];
        print_figure(is_scored ? class_precision(counts) : NAN);
        print_figure(class_recall(counts));
        print_figure(is_scored ? class_f1(counts) : NAN);
        print_figure(is_scored ? counts.auroc : NAN);
        printf("  %9s  ", count_text(counts.samples).text);
        output_plain_text(class_name(&arena, meta, c));
        putchar('\n');
    }
}

void evaluation_print_details(const Evaluation *evaluation, const Job *job)
{
    MetricsText line = {""};
    for (const Metric *const *row = job->task->metrics; *row; row++)
        if ((*row)->needs_predictions && !is_in_line(*row, job))
            append_metric(&line, *row, (*row)->compute(&evaluation->totals), job);
    if (*line.text)
        printf("%8s %s\n", "", line.text + strlen(", "));
    print_classes(evaluation, &job->model.meta);
}
