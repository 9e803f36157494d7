#include "data/table/rows.h"

#include "data/table/cells.h"
#include "data/table/labels.h"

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
    int64_t *ends;  /* for each file, the samples up to its end */
    int64_t *lines; /* of each sample */
    size_t line_room;
    Lexicon groups; /* each with its first sample */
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
    /* Equal texts and images must not be on both sides of a split. Equal features are common. */
    bool joins_equal_inputs;
    Bytes identity;   /* of the latest row, if the visitor gives one */
    Lexicon inputs;   /* their hashes, each with its first sample */
    int32_t *parents; /* a union-find forest of the samples, whose trees are the groups */
    size_t parent_room;
} RowReading;

static int leading_columns(const RowIndex *index)
{
    return index->labels.count + (index->group != NULL);
}

static int32_t find_root(int32_t *parents, int32_t sample)
{
    while (parents[sample] != sample)
        sample = parents[sample] = parents[parents[sample]];
    return sample;
}

/* Joins a sample to the first one that had this key. */
static bool join(RowReading *reading, Lexicon *firsts, Bytes key, int32_t sample, Error *err)
{
    int64_t first = lexicon_find(firsts, key);
    if (first == ABSENT)
        return lexicon_add(firsts, key, sample, err);
    int32_t a = find_root(reading->parents, (int32_t)first);
    int32_t b = find_root(reading->parents, sample);
    reading->parents[larger(a, b)] = (int32_t)smaller(a, b);
    return true;
}

static bool add_group(RowReading *reading, Cell cell, int32_t sample, Error *err)
{
    if (cell.kind != CELL_TEXT || cell_trimmed(cell).size == 0)
        return refuse(err,
                      "%s has no value, so the row could fall on either side of a split; give it "
                      "one, or remove the row",
                      word_quoted(reading->index->group).text);
    Bytes name = cell_trimmed(cell);
    const Samples *train = reading->args->train;
    int64_t trained = train && train->rows ? lexicon_find(&train->rows->groups, name) : ABSENT;
    if (trained == ABSENT)
        return join(reading, &reading->index->groups, name, sample, err);
    ScratchArena arena = {0};
    return refuse(err,
                  "the group %s is in the training set too, at %s, so its scores would be too "
                  "good; move its rows to one file, or give a percentage as data.valid",
                  word_quoted(cell.value.data).text, rows_name_of(&arena, train, trained));
}

static bool add_to_groups(RowReading *reading, const InputRow *row, Error *err)
{
    int32_t sample = (int32_t)row->index;
    if (!ROOM(reading->parents, reading->parent_room, sample + 1, err))
        return false;
    reading->parents[sample] = sample;
    if (reading->index->group && !add_group(reading, row->cells[-1], sample, err))
        return false;
    if (!reading->joins_equal_inputs)
        return true;
    if (reading->identity.size)
        return join(reading, &reading->inputs, reading->identity, sample, err);
    uint64_t hash = 0;
    for (int i = 0; i < row->names.count; i++)
        hash = XXH3_64bits_withSeed(row->cells[i].value.data, row->cells[i].value.size, hash);
    return join(reading, &reading->inputs, (Bytes){&hash, sizeof hash}, sample, err);
}

static bool record(RowReading *reading, const InputRow *labels, const InputRow *inputs, Error *err)
{
    RowIndex *index = reading->index;
    if (!samples_check_count(labels->index + 1, err) ||
        !ROOM(index->lines, index->line_room, labels->index + 1, err))
        return false;
    index->lines[labels->index] = labels->line;
    if (!labels_add(&reading->labels, labels, err))
        return false;
    return (!index->group && !reading->joins_equal_inputs) || add_to_groups(reading, inputs, err);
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

static bool take_file(RowPass *pass, const char *path, Error *err)
{
    const RowIndex *index = pass->index;
    const DataSettings *settings = index->settings;
    TableRequest request = {.wants_other_columns = pass->visitor.columns.count == 0,
                            .header = (TableHeader)settings->header,
                            .delimiter = settings->delimiter,
                            .encoding = settings->encoding,
                            .quoting = (TableQuoting)settings->quoting,
                            .decimal = (DecimalMark)settings->decimal};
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

/* Numbers the trees by their first samples. Where no two samples are joined, there are no groups.
 */
static void number_groups(RowReading *reading)
{
    Samples *samples = reading->samples;
    int32_t *groups = reading->parents;
    int32_t count = 0;
    /* A parent comes before its child, and so has its number already. */
    for (int32_t i = 0; groups && i < samples->count; i++)
        groups[i] = groups[i] == i ? count++ : groups[groups[i]];
    if (!groups || count == samples->count)
        return;
    samples->groups = groups;
    samples->group_count = count;
    reading->parents = NULL;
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
                                       : "rows");
    if (reading->skipped)
        notes_add(args->request.notes, "ignored", "%s with no label in data.%s",
                  counted(reading->skipped, "row").text, split_names[args->split]);
    number_groups(reading);
    return labels_finish(&reading->labels, err);
}

/* A model that is given its own label learns nothing else. */
static bool check_columns(const ColumnSettings *columns, Texts inputs, LabelKind kind, Error *err)
{
    if ((columns->text.count > 0) + (columns->image != NULL) + (columns->features.count > 0) > 1)
        return settings_refuse(
            err, &columns->origin, NULL,
            "a model takes one kind of input; keep one of text, image and features");
    if (kind == LABELS_NONE)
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
    reading.joins_equal_inputs = args->split == SPLIT_TRAIN && data_holds_out(settings) &&
                                 (columns->text.count || columns->image);
    bool is_read = read_rows(&reading, visitor, err);
    labels_free(&reading.labels);
    lexicon_free(&reading.inputs);
    free(reading.parents);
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
    return index->labels.count && data_fail_at(index->settings, split_names[index->split], err);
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
    lexicon_free(&index->groups);
}
