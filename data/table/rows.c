#include "data/table/rows.h"

#include "data/table/cells.h"
#include "data/table/groups.h"
#include "data/table/labels.h"
#include "data/text/listing.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <xxhash.h>

typedef struct RowIndex {
    const DataSettings *settings;
    Split split;
    LabelKind label_kind;
    Texts labels; /* these two are the first columns that are read, and may be empty */
    const char *group;
    TextFiles files;
    int64_t *ends; /* for each file, the samples up to its end */
    /* For each sample. The keys are those of its group, and of its text or image. */
    int64_t *lines;
    uint64_t *group_keys, *input_keys;
    size_t line_room, group_room, input_room;
} RowIndex;

/* One pass over a split's tables. */
typedef struct RowPass {
    const RowIndex *index;
    RowVisitor visitor;
    struct RowReading *reading; /* NULL on a later pass */
    int64_t samples;
    Arena arena;
} RowPass;

/* What the first pass gathers. */
typedef struct RowReading {
    Samples *samples;
    RowIndex *index;
    const OpenArgs *args;
    LabelReader labels;
    int64_t skipped;
    Bytes identity; /* of the latest row, if the visitor gives one */
} RowReading;

static bool has_texts(const DataSettings *settings)
{
    return settings->columns.text.count || data_has_answers(settings);
}

static int leading_columns(const RowIndex *index)
{
    return index->labels.count + (index->group != NULL);
}

static bool add_group(RowIndex *index, const InputRow *row, Error *err)
{
    Cell name = row->cells[-1];
    if (name.kind != CELL_TEXT || cell_is_missing(name))
        return refuse(err,
                      "%s has no value, so the row could fall on either side of a split; give it "
                      "one, or remove the row",
                      word_quoted(index->group).text);
    if (!RESERVE(index->group_keys, index->group_room, row->index + 1, err))
        return false;
    index->group_keys[row->index] = group_key(name);
    return true;
}

static bool add_input(RowIndex *index, const InputRow *row, Bytes identity, Error *err)
{
    if (!RESERVE(index->input_keys, index->input_room, row->index + 1, err))
        return false;
    uint64_t key = XXH3_64bits(identity.data, identity.size);
    for (int i = 0; !identity.size && i < row->names.count; i++)
        key = XXH3_64bits_withSeed(row->cells[i].value.data, row->cells[i].value.size, key);
    index->input_keys[row->index] = key;
    return true;
}

static bool record(RowReading *reading, const InputRow *labels, const InputRow *inputs, Error *err)
{
    RowIndex *index = reading->index;
    if (!samples_check_count(labels->index + 1, err) ||
        !RESERVE(index->lines, index->line_room, labels->index + 1, err))
        return false;
    index->lines[labels->index] = labels->line;
    if (!labels_add(&reading->labels, labels, err))
        return false;
    if (index->group && !add_group(index, inputs, err))
        return false;
    /* Features are compared by their source, once it knows which columns are ids. */
    return !(has_texts(index->settings) || index->settings->columns.image) ||
           add_input(index, inputs, reading->identity, err);
}

static bool take_row(RowPass *pass, Table *table, const char *path, TableRow row, Error *err)
{
    const RowIndex *index = pass->index;
    RowReading *reading = pass->reading;
    Texts names = table_columns(table);
    InputRow labels = {pass->samples, row.cells, {index->labels.count, names.values},
                       path,          table,     row.line};
    if (index->labels.count && !labels_are_given(&labels, index->label_kind)) {
        if (reading) {
            labels_skip(&reading->labels, &labels);
            reading->skipped++;
        }
        return true;
    }
    int leading = leading_columns(index);
    InputRow inputs = labels;
    inputs.cells += leading;
    inputs.names = (Texts){names.count - leading, names.values + leading};
    Bytes identity = {0};
    if (pass->visitor.admit && !pass->visitor.admit(&identity, &inputs, pass->visitor.context, err))
        return false;
    if (pass->visitor.admit && identity.size == 0)
        return true;
    pass->samples++;
    if (reading)
        reading->identity = identity;
    if (reading && !record(reading, &labels, &inputs, err))
        return false;
    return pass->visitor.visit(&inputs, pass->visitor.context, err);
}

static bool take_rows(RowPass *pass, Table *table, const char *path, Error *err)
{
    /* The first file settles which the other columns are. */
    Texts names = table_columns(table);
    Texts *wanted = &pass->visitor.columns;
    if (wanted->count == 0)
        for (int i = leading_columns(pass->index); i < names.count; i++)
            ARENA_APPEND(&pass->arena, wanted->values, wanted->count,
                         arena_format(&pass->arena, "%s", names.values[i]));
    if (wanted->count == 0)
        return refuse(err, "%s has no column but the label's; name a table with the inputs too",
                      path);
    for (TableRow row;;) {
        if (!table_next(&row, table, err))
            return false;
        if (!row.cells)
            return true;
        if (!take_row(pass, table, path, row, err))
            return fail_within(err, "%s:%" PRId64, path, row.line);
    }
}

TableRequest rows_table_request(const DataSettings *settings)
{
    return (TableRequest){.keeps_json = data_has_answers(settings),
                          .header = (TableHeader)settings->header,
                          .delimiter = settings->delimiter,
                          .encoding = settings->encoding,
                          .quoting = (TableQuoting)settings->quoting,
                          .decimal = (DecimalMark)settings->decimal};
}

static bool take_file(RowPass *pass, const char *path, Error *err)
{
    const RowIndex *index = pass->index;
    TableRequest request = rows_table_request(index->settings);
    request.wants_other_columns = pass->visitor.columns.count == 0;
    const char *group = index->group;
    const Texts parts[] = {index->labels, {group != NULL, &group}, pass->visitor.columns};
    for (int i = 0; i < COUNT_OF(parts); i++)
        for (int j = 0; j < parts[i].count; j++)
            ARENA_APPEND(&pass->arena, request.columns.values, request.columns.count,
                         parts[i].values[j]);
    Table *table = NULL;
    bool taken = table_open(&table, path, &request, err) && take_rows(pass, table, path, err);
    table_close(table);
    return taken;
}

static bool run_pass(RowPass *pass, Error *err)
{
    const RowIndex *index = pass->index;
    bool taken = true;
    for (int i = 0; taken && i < index->files.count; i++) {
        taken = take_file(pass, index->files.paths[i], err);
        if (pass->reading)
            index->ends[i] = pass->samples;
    }
    arena_free(&pass->arena);
    return taken;
}

static bool join_groups(Samples *samples, Error *err)
{
    const RowIndex *index = samples->rows;
    if (index->group_keys &&
        !groups_join(&samples->groups, (Keys){index->group_keys, samples->count}, 1, err))
        return false;
    /* A stock phrase in many patients' notes would make one group of them all. */
    bool joins_inputs = index->input_keys && (!index->group || index->settings->columns.image);
    return !joins_inputs ||
           groups_join(&samples->groups, (Keys){index->input_keys, samples->count}, 1, err);
}

static bool check_untrained(const Samples *samples, const Samples *train,
                            const DataRequest *request, Error *err)
{
    const RowIndex *own = samples->rows, *other = train->rows;
    SharedKeys shared = {0};
    if (own->group_keys && !keys_find_shared(&shared, (Keys){own->group_keys, samples->count},
                                             (Keys){other->group_keys, train->count}, err))
        return false;
    ScratchArena arena = {0};
    if (shared.count)
        return refuse(
            err,
            "%s: its %s is in the training set too, at %s, so the scores would be too "
            "good; keep each group's rows in one file, or give a percentage as data.valid",
            rows_name_of(&arena, samples, shared.own), word_quoted(own->group).text,
            rows_name_of(&arena, train, shared.other));
    if (!has_texts(own->settings))
        return true;
    if (!keys_find_shared(&shared, (Keys){own->input_keys, samples->count},
                          (Keys){other->input_keys, train->count}, err))
        return false;
    source_report_leak(request, (Leak){own->split, "text", shared.count, samples->count,
                                       rows_name_of(&arena, samples, shared.own)});
    return true;
}

static bool visit_nothing(const InputRow *row, void *context, Error *err)
{
    (void)row, (void)context, (void)err;
    return true;
}

/* An evaluation opens no training set, and must work without one. If its tables are still there,
 * they are read for their groups. */
static bool check_against_training_files(const Samples *samples, const OpenArgs *args,
                                         Texts columns, Error *err)
{
    const DataSettings *settings = args->settings;
    Samples train = {0};
    OpenArgs quiet = {settings, SPLIT_TRAIN, &settings->train,
                      .request = {.targets = args->request.targets}};
    quiet.request.files = &(DataFiles){.arena = &train.arena};
    quiet.request.notes = &(Notes){.arena = &train.arena};
    TextFiles tables[SPLIT_COUNT];
    quiet.tables = &tables[SPLIT_TRAIN];
    quiet.request.evaluating = &(EvalRequest){.opens[SPLIT_TRAIN] = true};
    quiet.request.has_run = true;
    bool is_read =
        split_files_list(tables, settings, &quiet.request, &train.arena, err) &&
        quiet.tables->count &&
        rows_read(&train, &quiet, (RowVisitor){columns, visit_nothing, .context = NULL}, err);
    if (!is_read && args->request.warnings)
        warnings_add(args->request.warnings,
                     "data.train cannot be read, so no group is checked against it");
    bool is_untrained = !is_read || check_untrained(samples, &train, &args->request, err);
    samples_close(&train);
    return is_untrained;
}

static bool keep_splits_apart(Samples *samples, const OpenArgs *args, Texts columns, Error *err)
{
    if (!args->train)
        return !data_holds_out(args->settings) || join_groups(samples, err);
    if (args->train->rows)
        return check_untrained(samples, args->train, &args->request, err);
    return !samples->rows->group || check_against_training_files(samples, args, columns, err);
}

static bool read_rows(RowReading *reading, RowVisitor visitor, Error *err)
{
    const OpenArgs *args = reading->args;
    RowPass pass = {reading->index, visitor, reading, .samples = 0};
    if (!run_pass(&pass, err))
        return false;
    Samples *samples = reading->samples;
    samples->count = pass.samples;
    if (samples->count == 0)
        return refuse(err, "%s has no %s", samples->inputs_from.name,
                      reading->skipped ? "row with a label; to label its rows, use predict"
                      : data_has_answers(args->settings) ? "row with both a prompt and an answer"
                                                         : "rows");
    if (reading->skipped)
        notes_add(args->request.notes, "ignored", "%s with no label in data.%s",
                  counted(reading->skipped, "row").text, split_names[args->split]);
    return labels_finish(&reading->labels, err) &&
           keep_splits_apart(samples, args, visitor.columns, err);
}

/* A model that is given its own label learns nothing else. */
static bool check_columns(const ColumnSettings *columns, Texts inputs, LabelKind kind, Error *err)
{
    if ((columns->text.count > 0) + (columns->image != NULL) + (columns->features.count > 0) > 1)
        return settings_refuse(
            err, &columns->origin, NULL,
            "a model takes one kind of input; keep one of text, image and features");
    if (kind == LABELS_NONE && columns->label.count)
        return settings_refuse(
            err, &columns->origin, "label",
            "this task takes no labels; set task: classification, or use format: text");
    if (kind == LABELS_CLASS && columns->label.count > 1)
        return settings_refuse(err, &columns->origin, "label",
                               "classification takes one column; for several, set task: "
                               "multilabel or task: regression");
    for (int i = 0; i < columns->label.count; i++)
        for (int j = 0; j < inputs.count; j++)
            if (strcasecmp(columns->label.values[i], inputs.values[j]) == 0)
                return settings_refuse(err, &columns->origin, "label",
                                       "%s is an input too, which gives the answer away; remove it "
                                       "from the inputs",
                                       word_quoted(inputs.values[j]).text);
    return true;
}

bool rows_read(Samples *samples, const OpenArgs *args, RowVisitor visitor, Error *err)
{
    const DataSettings *settings = args->settings;
    const ColumnSettings *columns = &settings->columns;
    LabelKind kind = args->request.targets->label_kind;
    if (!args->request.is_unlabelled && !check_columns(columns, visitor.columns, kind, err))
        return false;
    RowIndex *index = ARENA_NEW(&samples->arena, RowIndex, 1);
    *index = (RowIndex){settings, args->split, kind, .files = *args->tables,
                        .ends = ARENA_NEW(&samples->arena, int64_t, args->tables->count)};
    if (!args->request.is_unlabelled) {
        index->labels = columns->label;
        index->group = columns->group;
    }
    samples->rows = index;
    samples->inputs_from = (FileRef){&args->files->origin, NULL, index->files.paths[0]};
    samples->labels_from = samples->inputs_from;
    for (int i = 0; i < index->files.count; i++)
        data_files_add(args->request.files, index->files.paths[i]);

    RowReading reading = {samples, index, args,
                          .labels = {.samples = samples, .args = args, .kind = kind}};
    bool is_read = read_rows(&reading, visitor, err);
    labels_free(&reading.labels);
    return is_read || rows_fail(samples, err);
}

bool rows_revisit(const Samples *samples, RowVisitor visitor, Error *err)
{
    RowPass pass = {samples->rows, visitor, .reading = NULL};
    return run_pass(&pass, err) || rows_fail(samples, err);
}

bool rows_fail(const Samples *samples, Error *err)
{
    const RowIndex *index = samples->rows;
    /* The tables to predict come from the command line. */
    bool is_named = index->labels.count || data_has_answers(index->settings);
    return is_named && data_fail_at(index->settings, split_names[index->split], err);
}

const char *rows_name_of(Arena *arena, const Samples *samples, int64_t index)
{
    const RowIndex *rows = samples->rows;
    int file = 0;
    while (rows->ends[file] <= index)
        file++;
    return arena_format(arena, "%s:%" PRId64, rows->files.paths[file], rows->lines[index]);
}

void rows_release(RowIndex *index)
{
    free(index->lines);
    free(index->group_keys);
    free(index->input_keys);
}
