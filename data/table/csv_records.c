#include "data/table/csv_records.h"

#include "base/memory.h"

#include <inttypes.h>
#include <stdlib.h>

#define QUOTES_AS_TEXT "if this file's quotes are only text, set data.quoting=none"

enum { STRICT = CSV_STRICT | CSV_REPALL_NL };

static int is_never_space(unsigned char character)
{
    (void)character;
    return false;
}

static void reset_parser(CsvRecords *records)
{
    csv_free(&records->parser);
    csv_init(&records->parser, STRICT);
    csv_set_delim(&records->parser, records->dialect.delimiter);
    csv_set_space_func(&records->parser, records->dialect.is_padded ? NULL : is_never_space);
    csv_set_blk_size(&records->parser, 1 << 16);
}

void csv_records_start(CsvRecords *records, TextStream *stream, CsvDialect dialect)
{
    records->stream = stream;
    records->dialect = dialect;
    if (!records->cells)
        records->cells = memory_require(MAX_TABLE_COLUMNS * sizeof(Bytes));
    reset_parser(records);
}

void csv_records_free(CsvRecords *records)
{
    csv_free(&records->parser);
    free(records->cells);
    free(records->unquoted);
}

/* Cells past the limit are only counted. */
static void add_cell(CsvRecords *records, Bytes cell)
{
    if (records->count < MAX_TABLE_COLUMNS)
        records->cells[records->count] = cell;
    records->count++;
}

/* A line without quotes needs no parser and no copy. */
static void split_in_place(CsvRecords *records, char *line, size_t size)
{
    for (char *start = line, *end = line + size; start <= end;) {
        char *stop = memchr(start, records->dialect.delimiter, end - start);
        stop = stop ? stop : end;
        Bytes cell = {start, stop - start};
        if (records->dialect.is_padded)
            cell = text_trimmed(cell);
        ((char *)cell.data)[cell.size] = 0;
        add_cell(records, cell);
        start = stop + 1;
    }
}

static void on_cell(void *text, size_t size, void *context)
{
    CsvRecords *records = context;
    size_t needed = records->unquoted_size + size + 1;
    if (needed > records->unquoted_capacity) {
        records->unquoted_capacity = 2 * needed;
        char *grown = realloc(records->unquoted, records->unquoted_capacity);
        if (!grown)
            memory_exhausted();
        records->unquoted = grown;
    }
    memcpy(records->unquoted + records->unquoted_size, text, size);
    records->unquoted[needed - 1] = 0;
    records->unquoted_size = needed;
    add_cell(records, (Bytes){NULL, size});
}

static void on_record(int terminator, void *context)
{
    (void)terminator;
    ((CsvRecords *)context)->is_complete = true;
}

/* A quote within a cell that does not start with one is text, as in `5" nail`. Any other stray
 * quote is refused, since a lenient parser would let it swallow rows. */
static bool parse_line(CsvRecords *records, const char *line, size_t size)
{
    struct csv_parser *parser = &records->parser;
    for (size_t done = 0;;) {
        done += csv_parse(parser, line + done, size - done, on_cell, on_record, records);
        if (done == size)
            break;
        if (csv_error(parser) != CSV_EPARSE)
            memory_exhausted();
        if (parser->quoted)
            return false;
        csv_set_opts(parser, STRICT & ~CSV_STRICT);
        done += csv_parse(parser, line + done, 1, on_cell, on_record, records);
        csv_set_opts(parser, STRICT);
    }
    csv_parse(parser, "\n", 1, on_cell, on_record, records);
    return true;
}

static bool give_up_record(CsvRecords *records, Error *err)
{
    records->is_malformed = true;
    reset_parser(records);
    return fail_remedy(err, QUOTES_AS_TEXT);
}

static bool read_line(char **line, size_t *size, CsvRecords *records, Error *err)
{
    if (text_stream_line(line, size, records->stream, err))
        return true;
    records->line = records->stream->line;
    return false;
}

static bool parse_quoted(CsvRecords *records, char *line, size_t size, Error *err)
{
    records->is_complete = false;
    records->unquoted_size = 0;
    for (size_t total = 0;;) {
        if (!parse_line(records, line, size)) {
            int64_t last = records->stream->line - 1;
            if (last == records->line)
                error_set(err, ERROR_INPUT,
                          "text follows a cell's closing quote; within quotes, "
                          "write a quote as \"\"");
            else
                error_set(err, ERROR_INPUT,
                          "a quote is not closed, or text follows the one that "
                          "closes it on line %" PRId64,
                          last);
            return give_up_record(records, err);
        }
        if (records->is_complete)
            break;
        total += size + 1;
        if (!read_line(&line, &size, records, err))
            return false;
        if (!line || total > MAX_ROW_BYTES) {
            error_set(err, ERROR_INPUT, "a quote is not closed %s",
                      line ? short_text("within a row's limit of %d MiB", MAX_ROW_BYTES >> 20).text
                           : "before the end of the file");
            return give_up_record(records, err);
        }
    }
    const char *text = records->unquoted;
    for (int i = 0; i < smaller(records->count, MAX_TABLE_COLUMNS); i++) {
        records->cells[i].data = text;
        text += records->cells[i].size + 1;
    }
    return true;
}

int csv_records_extent(const CsvRecords *records)
{
    int extent = records->count;
    while (extent > 0 && text_trimmed(records->cells[extent - 1]).size == 0)
        extent--;
    return extent;
}

bool csv_records_next(CsvRecords *records, Error *err)
{
    records->is_malformed = false;
    do {
        records->count = 0;
        records->line = records->stream->line;
        char *line;
        size_t size;
        if (!read_line(&line, &size, records, err))
            return false;
        if (!line)
            return true;
        if (!records->dialect.has_quoting || !memchr(line, '"', size))
            split_in_place(records, line, size);
        else if (!parse_quoted(records, line, size, err))
            return false;
        records->is_malformed = records->count > MAX_TABLE_COLUMNS;
        if (records->is_malformed)
            return refuse(err, "the row has %s, which is past the limit of %s",
                          counted(records->count, "cell").text, count_text(MAX_TABLE_COLUMNS).text);
    } while (csv_records_extent(records) == 0);
    return true;
}
