#include "cli/show/evaluation.h"

#include "cli/show/output.h"

Evaluation evaluation_new(Job *job)
{
    if (!job->task->lists_classes)
        return (Evaluation){0};
    return (Evaluation){.classes = ARENA_NEW(&job->arena, ClassCounts, job->model.meta.outputs)};
}

json_t *metrics_json(const Task *task, const Totals *totals)
{
    json_t *json = json_object();
    for (const Metric *const *row = all_metrics; *row; row++) {
        const Metric *metric = *row;
        if (metric->is_known && !metric->is_known(totals))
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

static double class_accuracy(ClassCounts class)
{
    return (double)class.correct / (double)class.samples;
}

json_t *evaluation_json_by_class(const Evaluation *evaluation, const Job *job)
{
    const WeightsMeta *meta = &job->model.meta;
    json_t *json = evaluation_json(evaluation, job);
    if (!evaluation->classes)
        return json;
    ScratchArena arena = {0};
    json_t *classes = json_array();
    for (int64_t c = 0; c < meta->outputs; c++) {
        ClassCounts class = evaluation->classes[c];
        if (class.samples)
            json_array_append_new(classes, json_pack("{s:o, s:f, s:I}", "class",
                                                     json_text(class_name(&arena, meta, c)),
                                                     "accuracy", class_accuracy(class), "samples",
                                                     (json_int_t) class.samples));
    }
    json_object_set_new(json, "classes", classes);
    return json;
}

/* A loss that is not a number is news. Any other metric is then just absent. */
static void append_metric(ShortText *line, const Metric *metric, double value)
{
    if (isnan(value) && !metric->follows_loss)
        return;
    const char *phrase = value < 1e6 || !metric->huge_phrase ? metric->phrase : metric->huge_phrase;
    size_t used = strlen(line->text);
    snprintf(line->text + used, sizeof line->text - used, phrase,
             metric->is_fraction ? 100 * value : value);
}

ShortText evaluation_text(const Evaluation *evaluation, const Job *job)
{
    ShortText line = {""};
    for (const Metric *const *row = job->task->metrics; *row; row++)
        if ((*row)->prominence >= SHOWN_IN_TEXT && job->model.meta.outputs >= (*row)->min_outputs)
            append_metric(&line, *row, (*row)->compute(&evaluation->totals));
    ShortText count = counted((int64_t)evaluation->totals.targets, evaluation->targets_noun);
    size_t used = strlen(line.text);
    snprintf(line.text + used, sizeof line.text - used, " on %.24s", count.text);
    return line;
}

ShortText best_metrics_text(const json_t *best, const Job *job)
{
    ShortText line = {""};
    for (const Metric *const *row = job->task->metrics; *row; row++)
        if ((*row)->prominence == SHOWN_EVERYWHERE || *row == job_best_by(job))
            append_metric(&line, *row, json_number_at(best, (*row)->name));
    return line;
}

void evaluation_print_classes(const Evaluation *evaluation, const WeightsMeta *meta)
{
    ScratchArena arena = {0};
    for (int64_t c = 0; evaluation->classes && c < meta->outputs; c++) {
        if (!evaluation->classes[c].samples)
            continue;
        printf("  %6.2f%% of %-7s ", 100 * class_accuracy(evaluation->classes[c]),
               count_text(evaluation->classes[c].samples).text);
        output_plain_text(class_name(&arena, meta, c));
        putchar('\n');
    }
}
