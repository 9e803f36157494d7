#include "data/table/csv_layout.h"

#include "base/os/extensions.h"
#include "base/words.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

enum { SURVEYED_RECORDS = 100, SURVEYED_QUOTES = 1000 };

/* How the first records look with one delimiter. */
typedef struct Survey {
    char delimiter;
    int matches;          /* the most of the requested names that a record has */
    int64_t header_line;  /* of that record, or else of the first that is no title */
    int width;            /* the commonest count of cells */
    int agreeing;         /* the records that have it; 0 if it is 1 */
    bool has_other_comma; /* one that is not between digits */
} Survey;

typedef struct Inference {
    Table *table;
    NameIndex names; /* those of the request that are not numbers */
    int64_t first_line;
    CsvRecords records;
} Inference;

static int count_matches(const CsvRecords *records, NameIndex names)
{
    int matches = 0;
    for (int i = 0; i < records->count && matches < names.count; i++)
        matches += name_index_has(names, records->cells[i].data);
    return matches;
}

static bool has_other_comma(const CsvRecords *records)
{
    for (int i = 0; i < records->count; i++) {
        const char *cell = records->cells[i].data;
        for (const char *at = cell; (at = strchr(at, ',')); at++)
            if (at == cell || !isdigit((unsigned char)at[-1]) || !isdigit((unsigned char)at[1]))
                return true;
    }
    return false;
}

typedef struct RecordShape {
    int64_t line;
    int width, extent;
} RecordShape;

static void summarize(Survey *survey, const RecordShape *shapes, int count)
{
    int most = 0;
    for (int i = 0; i < count; i++) {
        int same = 0;
        for (int j = 0; j < count; j++)
            same += shapes[j].width == shapes[i].width;
        if (same > most || (same == most && shapes[i].width > survey->width)) {
            most = same;
            survey->width = shapes[i].width;
        }
    }
    survey->agreeing = survey->width > 1 ? most : 0;
    /* A title has one cell, which a spreadsheet pads with empty ones. */
    for (int i = 0; i < count && !survey->header_line; i++)
        if (shapes[i].extent > 1 || survey->width == 1)
            survey->header_line = shapes[i].line;
}

static bool survey_delimiter(Survey *survey, Inference *inference, char delimiter, Error *err)
{
    Table *table = inference->table;
    CsvRecords *records = &inference->records;
    if (!text_stream_rewind(&table->stream, err))
        return false;
    bool has_quoting = table->request->quoting != QUOTING_NONE;
    csv_records_start(records, &table->stream, (CsvDialect){delimiter, has_quoting, true});
    *survey = (Survey){.delimiter = delimiter};
    RecordShape shapes[SURVEYED_RECORDS];
    int count = 0;
    for (int i = 0; i < SURVEYED_RECORDS; i++) {
        bool is_read = csv_records_next(records, err);
        if (!is_read && !records->is_malformed) {
            table->line = records->line;
            return false;
        }
        if (is_read && records->count == 0)
            break;
        if (!is_read || records->line < inference->first_line)
            continue;
        shapes[count++] = (RecordShape){records->line, records->count, csv_records_extent(records)};
        survey->has_other_comma |= has_other_comma(records);
        bool is_searching = survey->matches < inference->names.count;
        int matches = is_searching ? count_matches(records, inference->names) : 0;
        if (matches > survey->matches) {
            survey->matches = matches;
            survey->header_line = records->line;
        }
    }
    summarize(survey, shapes, count);
    return true;
}

/* Positive if the first is the likelier, and 0 if the rows do not tell. */
static int64_t compare_surveys(const Survey *first, const Survey *second)
{
    if (first->matches != second->matches)
        return first->matches - second->matches;
    if (first->matches && first->header_line != second->header_line)
        return second->header_line - first->header_line;
    return first->agreeing - second->agreeing;
}

static bool infer_delimiter(Survey *best, Inference *inference, Error *err)
{
    /* In a file of one column, the first stands. */
    bool is_tsv = glob_matches_any_case("*.@(tsv|tab)?(.*)", path_name(inference->table->path));
    const char *delimiters = is_tsv ? "\t,;|" : ",\t;|";
    if (!survey_delimiter(best, inference, delimiters[0], err))
        return false;
    char rival = 0;
    for (const char *delimiter = delimiters + 1; *delimiter; delimiter++) {
        Survey survey;
        if (!survey_delimiter(&survey, inference, *delimiter, err))
            return false;
        int64_t advantage = compare_surveys(&survey, best);
        bool is_tied = advantage == 0 && survey.agreeing && best->delimiter != '\t';
        /* Text seldom holds tabs, and commas between digits are decimal ones. */
        bool wins_tie = *delimiter == '\t' || (best->delimiter == ',' && !survey.has_other_comma);
        if (advantage > 0 || (is_tied && wins_tie)) {
            *best = survey;
            rival = 0;
        } else if (is_tied) {
            rival = *delimiter;
        }
    }
    if (rival && !best->matches)
        return refuse(err, "both '%c' and '%c' divide its rows evenly; set data.delimiter to one",
                      best->delimiter, rival);
    return true;
}

/* Sets 0 if neither the request nor Excel's line `sep=;` gives one. */
static bool find_stated_delimiter(char *delimiter, Inference *inference, Error *err)
{
    Table *table = inference->table;
    char *line;
    size_t size;
    if (!text_stream_line(&line, &size, &table->stream, err)) {
        table->line = 1;
        return false;
    }
    *delimiter = 0;
    const char *hint = line ? line + (*line == '"') : "";
    if (strncasecmp(hint, "sep=", 4) == 0 && hint[4] && !isalnum((unsigned char)hint[4])) {
        *delimiter = hint[4];
        inference->first_line = 2;
    }
    const char *given = table->request->delimiter;
    if (given && words_include("tab \\t", given))
        given = "\t";
    if (given)
        *delimiter = *given;
    if ((given && strlen(given) != 1) || (*delimiter & 0x80) ||
        (*delimiter && strchr("\"\r\n", *delimiter)))
        return refuse(err,
                      "data.delimiter must be `tab`, or one ASCII character other than a quote");
    return true;
}

/* Whether a cell with a quote is as CSV would write it, and then whether it has a doubled one. */
static bool is_well_quoted(bool *has_doubled, const char *cell, size_t size)
{
    if (size < 2 || cell[0] != '"' || cell[size - 1] != '"')
        return false;
    for (size_t i = 1; i < size - 1; i++) {
        if (cell[i] != '"')
            continue;
        if (++i == size - 1 || cell[i] != '"')
            return false;
        *has_doubled = true;
    }
    return true;
}

/* What one line, split at every tab, says: 1 for quoting, -1 against, or 0. Of the lines of a row
 * that has a quoted line break at most one is whole, so that such a row never counts against. */
static int vote_on_quoting(const CsvRecords *records, int width)
{
    bool has_doubled = false, has_stray = false;
    for (int i = 0; i < records->count; i++) {
        Bytes cell = text_trimmed(records->cells[i]);
        if (memchr(cell.data, '"', cell.size))
            has_stray |= !is_well_quoted(&has_doubled, cell.data, cell.size);
    }
    if (has_stray)
        return records->count == width ? -1 : 1;
    return has_doubled;
}

/* pandas and Excel quote the cells of a TSV file, but in GLUE's and many others a quote is text. */
static bool infer_tsv_quoting(bool *has_quoting, Inference *inference, int width, Error *err)
{
    Table *table = inference->table;
    CsvRecords *records = &inference->records;
    if (!text_stream_rewind(&table->stream, err))
        return false;
    csv_records_start(records, &table->stream, (CsvDialect){.delimiter = '\t'});
    int votes = 0, balance = 0;
    /* A bad line is reported when its turn comes. */
    while (votes < SURVEYED_QUOTES && csv_records_next(records, &(Error){0}) && records->count) {
        int vote = vote_on_quoting(records, width);
        votes += vote != 0;
        balance += vote;
    }
    *has_quoting = balance >= 0;
    return true;
}

static bool infer(CsvLayout *layout, Inference *inference, Error *err)
{
    const TableRequest *request = inference->table->request;
    char delimiter;
    if (!find_stated_delimiter(&delimiter, inference, err))
        return false;
    Survey survey;
    if (delimiter ? !survey_delimiter(&survey, inference, delimiter, err)
                  : !infer_delimiter(&survey, inference, err))
        return false;
    layout->dialect = (CsvDialect){survey.delimiter, request->quoting != QUOTING_NONE, false};
    layout->first_line = larger(layout->has_header ? survey.header_line : 0, inference->first_line);
    if (survey.delimiter == '\t' && request->quoting == QUOTING_AUTO && survey.width > 1)
        return infer_tsv_quoting(&layout->dialect.has_quoting, inference, survey.width, err);
    return true;
}

bool csv_infer_layout(CsvLayout *layout, Table *table, Error *err)
{
    const TableRequest *request = table->request;
    ScratchArena arena = {0};
    Texts names = {0};
    for (int i = 0; i < request->columns.count; i++)
        if (column_number(request->columns.values[i]) < 0)
            ARENA_APPEND(&arena, names.values, names.count, request->columns.values[i]);
    bool has_only_numbers = request->columns.count && !names.count;
    layout->has_header =
        request->header == HEADER_AUTO ? !has_only_numbers : request->header == HEADER_PRESENT;
    if (!layout->has_header && names.count)
        return refuse(err,
                      "with data.header: absent, a column is given by its number from 0, not "
                      "as %s",
                      word_quoted(names.values[0]).text);
    Inference inference = {table, name_index_new(&arena, names), .first_line = 1};
    bool is_inferred = infer(layout, &inference, err);
    csv_records_free(&inference.records);
    return is_inferred;
}
