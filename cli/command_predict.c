#include "cli/output.h"
#include "cli/saved.h"
#include "parallel/launch.h"

#include <inttypes.h>
#include <unistd.h>

typedef struct Printer {
    const Job *job;
    bool is_regression;
    bool as_csv;
    bool as_json;
} Printer;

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

static void print_json(const Printer *printer, int64_t index, const char *name, Label label,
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
    json_t *entry = json_members(members, COUNT_OF(members));
    fputs(index ? ",\n" : "[\n", stdout);
    /* Nine digits give a float back exactly. */
    json_dumpf(entry, stdout, JSON_REAL_PRECISION(9));
    json_decref(entry);
}

static void print_header(const Printer *printer)
{
    fputs(printer->is_regression ? "file" : "file,class,probability", stdout);
    for (int64_t c = 0; printer->is_regression && c < printer->job->model.signature.outputs; c++)
        printf(",output_%" PRId64, c);
    putchar('\n');
}

static void print_row(const Printer *printer, const char *name, Label label, const float *outputs)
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
    const Printer *printer = context;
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

static bool predict(Job *job, Snapshot *snapshot, const Arguments *given, Error *err)
{
    Arguments arguments = *given;
    arguments.overrides = ARENA_NEW(&job->arena, const char *, given->override_count);
    arguments.override_count = 0;
    const char **paths = ARENA_NEW(&job->arena, const char *, given->override_count);
    int path_count = 0;
    for (int i = 0; i < given->override_count; i++) {
        const char *word = given->overrides[i];
        if (strchr(word, '=') && access(word, F_OK) != 0)
            arguments.overrides[arguments.override_count++] = word;
        else
            paths[path_count++] = word;
    }
    if (!path_count)
        return refuse(err,
                      "predict needs images, folders of them or .npy files after the run folder");
    if (given->option[OPTION_CSV] && given->option[OPTION_JSON])
        return refuse(err, "choose --csv or --json, not both");
    if (!saved_open(snapshot, job, &arguments, paths, path_count, err))
        return false;

    output_warnings(&job->warnings);
    Printer printer = {job, job->recipe.loss.type == LOSS_MSE, given->option[OPTION_CSV],
                       given->option[OPTION_JSON]};
    Task task = {job, .snapshot = snapshot, .observer = {&printer, .predicted = print_sample}};
    if (!launch_perform(&(Launch){0}, &task, err))
        return false;
    if (printer.as_json)
        puts("\n]");
    return true;
}

static int perform(const Arguments *arguments)
{
    return saved_command(arguments, predict);
}

const Command predict_command = {
    .name = "predict",
    .usage = "DIR FILE... [KEY=VALUE...] [--weights final|best] [--csv | --json]",
    .summary = "Labels new samples with a run's saved weights.",
    .details =
        "A FILE is an image, a folder of images, or a .npy file of samples. The data that the\n"
        "run was trained on is not needed. Each line has a file, its class and the "
        "probability.\n\n"
        "  --weights NAME   by default, final\n"
        "  --csv            print CSV with a header\n"
        "  --json           print JSON, with all of the model's outputs\n",
    .subject = "a run folder",
    .takes_overrides = true,
    .options = BIT(OPTION_WEIGHTS) | BIT(OPTION_CSV) | BIT(OPTION_JSON),
    .perform = perform,
};
