#include "cli/predict/predict.h"
#include "cli/show/output.h"
#include "train/launch.h"

typedef struct LabelPrinter {
    const Job *job;
    bool as_csv;
    bool as_json;
    int64_t top;
} LabelPrinter;

/* `value` is the column itself, or one of its items. */
static json_t *value_json(const PredictionColumn *column, const PredictionColumn *value)
{
    if (column->kind == PREDICTED_TEXT)
        return json_text(value->text);
    if (column->kind == PREDICTED_INDEX)
        return json_integer((json_int_t)value->number);
    return json_number(value->number);
}

static json_t *column_json(const PredictionColumn *column)
{
    if (!column->items)
        return value_json(column, column);
    json_t *list = json_array();
    for (int i = 0; i < column->count; i++)
        json_array_append_new(list, value_json(column, &column->items[i]));
    return list;
}

static json_t *sample_json(const char *file, const PredictionColumn *fields, int count,
                           const float *outputs, int64_t output_count)
{
    json_t *json = json_pack("{s:o}", "file", json_text(file));
    for (const PredictionColumn *field = fields; field < fields + count; field++)
        if (field->kind != PREDICTED_OUTPUT)
            json_object_set_new(json, field->name, column_json(field));
    json_t *list = json_array();
    for (int64_t c = 0; c < output_count; c++)
        json_array_append_new(list, json_number(outputs[c]));
    json_object_set_new(json, "outputs", list);
    return json;
}

static void print_header(const PredictionColumn *fields, int count)
{
    fputs("file", stdout);
    for (int i = 0; i < count; i++) {
        if (fields[i].kind == PREDICTED_INDEX)
            continue;
        putchar(',');
        output_csv_text(fields[i].name);
    }
    putchar('\n');
}

static const char *value_text(Arena *arena, const PredictionColumn *column,
                              const PredictionColumn *value)
{
    if (column->kind == PREDICTED_TEXT)
        return value->text;
    return arena_format(arena, column->kind == PREDICTED_PROBABILITY ? "%.4f" : "%.9g",
                        value->number);
}

static const char *column_text(Arena *arena, const PredictionColumn *column)
{
    if (!column->items)
        return value_text(arena, column, column);
    const char **texts = ARENA_NEW(arena, const char *, column->count);
    for (int i = 0; i < column->count; i++)
        texts[i] = value_text(arena, column, &column->items[i]);
    return list_text(arena, texts, column->count);
}

static void print_row(const char *file, const PredictionColumn *fields, int count, bool as_csv)
{
    ScratchArena arena = {0};
    void (*print_text)(const char *) = as_csv ? output_csv_text : output_plain_text;
    print_text(file);
    for (const PredictionColumn *field = fields; field < fields + count; field++) {
        if (field->kind == PREDICTED_INDEX)
            continue;
        putchar(as_csv ? ',' : '\t');
        if (field->kind == PREDICTED_TEXT)
            print_text(column_text(&arena, field));
        else
            fputs(column_text(&arena, field), stdout);
    }
    putchar('\n');
}

static void print_sample(void *context, int64_t index, const float *outputs)
{
    const LabelPrinter *printer = context;
    const Job *job = printer->job;
    ScratchArena arena = {0};
    const char *file = dataset_sample_name(&arena, job->dataset, SPLIT_TEST, index);
    PredictionColumn *fields;
    int count = job->task->predict(&fields, &arena, &job->model.meta, outputs, printer->top);
    if (printer->as_csv && !index)
        print_header(fields, count);
    if (printer->as_json)
        output_json_entry(sample_json(file, fields, count, outputs, job->model.meta.outputs),
                          index);
    else
        print_row(file, fields, count, printer->as_csv);
}

static bool predict(void *printer, Rank *rank, Error *err)
{
    return rank_predict(rank, print_sample, printer, err);
}

bool predict_labels(Job *job, Snapshot *snapshot, const Arguments *arguments, Texts inputs,
                    Error *err)
{
    (void)inputs;
    LabelPrinter printer = {job, .as_csv = arguments->option[OPTION_CSV],
                            .as_json = arguments->option[OPTION_JSON]};
    if (!option_count(&printer.top, arguments, OPTION_TOP, INT32_MAX, err))
        return false;
    Run run = {job, .snapshot = snapshot, .observer = {&printer, .predict = predict}};
    return launch_perform(&(Launch){0}, &run, err);
}
