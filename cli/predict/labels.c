#include "cli/predict/predict.h"
#include "cli/show/output.h"
#include "train/launch.h"

#include <inttypes.h>

typedef struct LabelPrinter {
    const Job *job;
    bool is_regression;
    bool as_csv;
    bool as_json;
} LabelPrinter;

typedef struct Label {
    const char *name;
    int64_t index;
    double probability;
} Label;

static Label label_of(Arena *arena, const Signature *signature, const float *logits)
{
    int64_t best = 0;
    for (int64_t c = 1; c < signature->outputs; c++)
        best = logits[c] > logits[best] ? c : best;
    double sum = 0;
    for (int64_t c = 0; c < signature->outputs; c++)
        sum += exp((double)logits[c] - logits[best]);
    return (Label){class_name(arena, signature, best), best, 1 / sum};
}

static void print_json(const LabelPrinter *printer, int64_t index, const char *name, Label label,
                       const float *outputs)
{
    json_t *list = json_array();
    for (int64_t c = 0; c < printer->job->model.signature.outputs; c++)
        json_array_append_new(list, json_number(outputs[c]));
    bool classifies = !printer->is_regression;
    const JsonMember members[] = {
        {"file", json_text(name)},
        {"class", classifies ? json_text(label.name) : NULL},
        {"label", classifies ? json_integer(label.index) : NULL},
        {"probability", classifies ? json_number(label.probability) : NULL},
        {"outputs", list},
    };
    output_json_entry(json_members(members, COUNT_OF(members)), index);
}

static void print_header(const LabelPrinter *printer)
{
    fputs(printer->is_regression ? "file" : "file,class,probability", stdout);
    for (int64_t c = 0; printer->is_regression && c < printer->job->model.signature.outputs; c++)
        printf(",output_%" PRId64, c);
    putchar('\n');
}

static void print_row(const LabelPrinter *printer, const char *name, Label label,
                      const float *outputs)
{
    void (*print_text)(const char *) = printer->as_csv ? output_csv_text : output_plain_text;
    char separator = printer->as_csv ? ',' : '\t';
    print_text(name);
    if (printer->is_regression) {
        for (int64_t c = 0; c < printer->job->model.signature.outputs; c++)
            printf("%c%.9g", separator, outputs[c]);
    } else {
        putchar(separator);
        print_text(label.name);
        printf("%c%.4f", separator, label.probability);
    }
    putchar('\n');
}

static void print_sample(void *context, int64_t index, const float *outputs)
{
    const LabelPrinter *printer = context;
    Arena arena = {0};
    const char *name = dataset_sample_name(&arena, printer->job->dataset, index);
    Label label = label_of(&arena, &printer->job->model.signature, outputs);
    if (printer->as_csv && !index)
        print_header(printer);
    if (printer->as_json)
        print_json(printer, index, name, label, outputs);
    else
        print_row(printer, name, label, outputs);
    arena_free(&arena);
}

static bool consult(void *printer, Rank *rank, Error *err)
{
    return rank_predict(rank, print_sample, printer, err);
}

bool predict_labels(Job *job, Snapshot *snapshot, const Arguments *arguments, Error *err)
{
    LabelPrinter printer = {job, job->recipe.loss.type == LOSS_MSE, arguments->option[OPTION_CSV],
                            arguments->option[OPTION_JSON]};
    Run run = {job, .snapshot = snapshot, .observer = {&printer, .consult = consult}};
    return launch_perform(&(Launch){0}, &run, err);
}
