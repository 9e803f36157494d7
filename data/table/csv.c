/* CSV and TSV files as tables. */
#include "data/table/csv_layout.h"

#include <string.h>

typedef struct Csv {
    CsvRecords records;
    Texts header;     /* empty if there is none */
    int width;        /* of a row, less the empty columns at the end */
    int header_cells; /* with those */
    int first_cells;  /* of the first row; 0 before it */
    bool holds_row;   /* the record was read to count its cells, and is still to be given */
} Csv;

static bool next_record(Table *table, Error *err)
{
    Csv *csv = table->state;
    bool is_read = csv_records_next(&csv->records, err);
    table->line = csv->records.line;
    return is_read;
}

static bool read_first_record(Table *table, CsvLayout layout, Error *err)
{
    Csv *csv = table->state;
    if (!text_stream_rewind(&table->stream, err))
        return false;
    for (int64_t skipped = 1; skipped < layout.first_line; skipped++)
        if (!text_stream_line(&(char *){0}, &(size_t){0}, &table->stream, err))
            return false;
    csv_records_start(&csv->records, &table->stream, layout.dialect);
    if (!next_record(table, err))
        return false;
    if (csv->records.count)
        return true;
    table->line = 0;
    return refuse(err, "it is empty");
}

/* As in `a, b, "c, d"`: every delimiter has a space after it. */
static bool is_padded(const CsvRecords *records)
{
    int extent = csv_records_extent(records);
    for (int i = 1; i < extent; i++)
        if (*(const char *)records->cells[i].data != ' ')
            return false;
    return extent > 1;
}

static bool csv_open(Table *table, Error *err)
{
    Csv *csv = table->state = ARENA_NEW(&table->arena, Csv, 1);
    CsvLayout layout;
    if (!csv_infer_layout(&layout, table, err))
        return false;
    table->delimiter = layout.dialect.delimiter;
    bool is_read = read_first_record(table, layout, err);
    layout.dialect.is_padded = is_read ? is_padded(&csv->records) : csv->records.is_malformed;
    if (layout.dialect.is_padded)
        is_read = read_first_record(table, layout, err);
    if (!is_read)
        return false;

    csv->header_cells = csv->records.count;
    csv->width = layout.has_header ? csv_records_extent(&csv->records) : csv->records.count;
    csv->holds_row = !layout.has_header;
    Texts names = {csv->width, ARENA_NEW(&table->arena, const char *, csv->width)};
    for (int i = 0; i < names.count; i++) {
        Bytes name = text_trimmed(csv->records.cells[i]);
        names.values[i] = layout.has_header ? arena_format(&table->arena, "%.*s", (int)name.size,
                                                           (const char *)name.data)
                                            : arena_format(&table->arena, "%d", i);
    }
    if (layout.has_header)
        csv->header = names;
    return table_choose_columns(table, names, err);
}

/* Files that were joined repeat their header. One column of text may well hold its own name. */
static bool repeats_header(const Csv *csv)
{
    if (csv->header.count < 2 || csv->records.count < csv->header.count)
        return false;
    for (int i = 0; i < csv->header.count; i++) {
        const char *name = csv->header.values[i], *cell = csv->records.cells[i].data;
        /* Numbers as names, which pandas writes, may also be a row. */
        if (*cell != *name || strcmp(cell, name) != 0 || column_number(name) >= 0)
            return false;
    }
    return true;
}

/* Empty cells may follow the last column, if the header or the first row has as many. In one row
 * alone they are the sign of a delimiter that should have been quoted. */
static bool check_width(Csv *csv, Error *err)
{
    int count = csv->records.count;
    if (!csv->first_cells)
        csv->first_cells = count;
    if (count == csv->width)
        return true;
    int extent = csv_records_extent(&csv->records);
    bool is_usual = count == csv->header_cells || count == csv->first_cells;
    if (count > csv->width && extent <= csv->width && is_usual)
        return true;
    char delimiter = csv->records.dialect.delimiter;
    ShortText name = delimiter == '\t' ? short_text("a tab") : short_text("'%c'", delimiter);
    error_set(err, ERROR_INPUT, "the row has %s, but the %s has %d",
              counted(extent > csv->width ? extent : count, "cell").text,
              csv->header.count ? "header" : "first row", csv->width);
    if (count < csv->width)
        return fail_remedy(err,
                           "give it every cell, and put quotes around one that has a line break");
    return fail_remedy(err,
                       "put quotes around a cell that has %s, or set data.delimiter if that is "
                       "not what divides the cells",
                       name.text);
}

static bool csv_next(bool *has_row, Table *table, Error *err)
{
    Csv *csv = table->state;
    do {
        if (!csv->holds_row && !next_record(table, err))
            return false;
        csv->holds_row = false;
    } while (repeats_header(csv));
    *has_row = csv->records.count > 0;
    if (!*has_row)
        return true;
    if (!check_width(csv, err))
        return false;
    for (int i = 0; i < table->columns.count; i++)
        cell_set_text(&table->cells[i], csv->records.cells[table->positions[i]]);
    return true;
}

static void csv_close(Table *table)
{
    csv_records_free(&((Csv *)table->state)->records);
}

const TableFormat csv_table_format = {csv_open, csv_next, csv_close};
