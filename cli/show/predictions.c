#include "cli/show/predictions.h"

#include "base/os/files.h"
#include "cli/show/output.h"

#include <errno.h>
#include <libgen.h>
#include <unistd.h>

/* The classes that multilabel would predict with these probabilities. */
static const char *set_text(Arena *arena, const float *row, const WeightsMeta *meta)
{
    const char **names = NULL;
    int64_t count = 0;
    for (int64_t c = 0; c < meta->outputs; c++)
        if (is_predicted(row[c]))
            ARENA_APPEND(arena, names, count, class_name(arena, meta, c));
    return list_text(arena, names, count);
}

const char *predictions_label_text(Arena *arena, const Predictions *predictions,
                                   const WeightsMeta *meta, int64_t sample)
{
    if (predictions->kind == LABELS_CLASS)
        return class_name(arena, meta, predictions->labels[sample]);
    return set_text(arena, predictions->values + sample * predictions->width, meta);
}

const char *predictions_predicted_text(Arena *arena, const Predictions *predictions,
                                       const WeightsMeta *meta, int64_t sample)
{
    if (predictions->kind == LABELS_CLASS)
        return class_name(arena, meta, predictions_top_class(predictions, sample));
    return set_text(arena, predictions->outputs + sample * predictions->width, meta);
}

typedef struct PredictionsFile {
    const Predictions *predictions;
    const Job *job;
    Split split;
} PredictionsFile;

static void write_text(FILE *file, const char *text)
{
    fputc(',', file);
    csv_write_text(file, text);
}

/* "probability_cat,probability_dog" */
static void write_names(FILE *file, const char *prefix, const WeightsMeta *meta)
{
    for (int64_t c = 0; c < meta->outputs; c++) {
        ScratchArena arena = {0};
        write_text(file, arena_format(&arena, "%s_%s", prefix, class_name(&arena, meta, c)));
    }
}

static void write_header(FILE *file, LabelKind kind, const WeightsMeta *meta)
{
    fputs("sample", file);
    if (kind == LABELS_NUMBERS && meta->outputs > 1) {
        write_names(file, "label", meta);
        write_names(file, "predicted", meta);
    } else {
        fputs(",label,predicted", file);
    }
    if (kind != LABELS_NUMBERS)
        write_names(file, "probability", meta);
    fputc('\n', file);
}

/* Nine digits give a float back exactly. */
static void write_numbers(FILE *file, const float *numbers, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        fprintf(file, ",%.9g", numbers[i]);
}

static void write_row(FILE *file, const PredictionsFile *contents, int64_t sample)
{
    ScratchArena arena = {0};
    const Predictions *predictions = contents->predictions;
    const WeightsMeta *meta = &contents->job->model.meta;
    int64_t width = predictions->width;
    csv_write_text(file,
                   dataset_sample_name(&arena, contents->job->dataset, contents->split, sample));
    if (predictions->kind == LABELS_NUMBERS) {
        write_numbers(file, predictions->values + sample * width, width);
    } else {
        write_text(file, predictions_label_text(&arena, predictions, meta, sample));
        write_text(file, predictions_predicted_text(&arena, predictions, meta, sample));
    }
    write_numbers(file, predictions->outputs + sample * width, width);
    fputc('\n', file);
}

static bool write_csv(FILE *file, void *context)
{
    const PredictionsFile *contents = context;
    const Predictions *predictions = contents->predictions;
    write_header(file, predictions->kind, &contents->job->model.meta);
    for (int64_t i = 0; i < predictions->count && !ferror(file); i++)
        if (predictions->labels[i] != NO_TARGET)
            write_row(file, contents, i);
    return !ferror(file);
}

bool predictions_write(const char *path, const Predictions *predictions, const Job *job,
                       Split split, Error *err)
{
    return file_replace_by(path, write_csv, &(PredictionsFile){predictions, job, split}, err);
}

static bool starts_with(const MappedFile *file, const char *text)
{
    return file->size >= strlen(text) && memcmp(file->bytes, text, strlen(text)) == 0;
}

static bool is_data_file(const Dataset *dataset, FileId id)
{
    ScratchArena arena = {0};
    int64_t count;
    const DataFile *files = dataset_files(&count, &arena, dataset);
    struct stat status;
    for (int64_t i = 0; i < count; i++)
        if (stat(files[i].path, &status) == 0 && file_id_equal(file_id(&status), id))
            return true;
    return false;
}

/* Earlier predictions are a table that a recipe may name, also for a split that is not open. */
static bool is_input(const Job *job, FileId id)
{
    const DataSettings *data = &job->recipe.data;
    const SplitFiles *splits[] = {&data->train, &data->valid, &data->test};
    struct stat status;
    for (int s = 0; s < COUNT_OF(splits); s++)
        for (int i = 0; i < splits[s]->path_count; i++)
            if (stat(splits[s]->paths[i].text, &status) == 0 && file_id_equal(file_id(&status), id))
                return true;
    return is_data_file(job->dataset, id);
}

bool predictions_check_path(const char *path, const Job *job, Error *err)
{
    ScratchArena arena = {0};
    if (!*path || access(dirname(arena_format(&arena, "%s", path)), W_OK | X_OK) != 0)
        return refuse(err, "cannot write %s: %s; name a file in a folder that can be written to",
                      word_quoted(path).text, strerror(*path ? errno : ENOENT));
    struct stat status;
    if (stat(path, &status) != 0)
        return true;
    if (is_input(job, file_id(&status)))
        return refuse(err, "%s is among the recipe's data, so it is kept; name another file", path);
    ScopedFile file = {0};
    if (!file_map(&file, path, err))
        return fail_remedy(err, "name a file such as predictions.csv");
    return !file.size || starts_with(&file, "sample,label,predicted") ||
           starts_with(&file, "sample,\"label_") ||
           refuse(err, "%s does not hold predictions, so it is kept; name another file", path);
}
