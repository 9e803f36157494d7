#include "data/table/labels.h"

#include "base/config/numeral.h"
#include "data/table/cells.h"
#include "data/table/class_names.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_LABEL_BYTES = 4096 };

/* Whether each label column gives one number of the target, and none names classes. */
static bool is_columnwise(LabelKind kind, int columns)
{
    return kind == LABELS_NUMBERS || columns > 1;
}

bool labels_are_given(const InputRow *row, LabelKind kind)
{
    int missing = 0;
    for (int i = 0; i < row->names.count; i++)
        missing += cell_is_missing(row->cells[i]);
    if (missing == row->names.count || (missing && kind == LABELS_NUMBERS))
        return false;
    /* Hugging Face's mark for a hidden label. */
    return row->cells->kind != CELL_TEXT || strcmp(row->cells->value.data, "-1") != 0 ||
           table_class_names(row->table, 0).count == 0;
}

void labels_skip(LabelReader *reader, const InputRow *row)
{
    Cell cell = row->cells[0];
    reader->skipped_na |= cell.kind == CELL_TEXT && strcmp(cell.value.data, "NA") == 0;
}

static ShortText cell_text(Cell cell)
{
    if (cell.kind == CELL_TEXT)
        return word_quoted(cell.value.data);
    return short_text("%s", cell.kind == CELL_MISSING ? "empty"
                            : cell.kind == CELL_LIST  ? "a list"
                                                      : "binary data");
}

static bool read_number(float *value, const InputRow *row, int column, Error *err)
{
    Cell cell = row->cells[column];
    bool is_number = false;
    double number = 0;
    if (cell.kind == CELL_TEXT && !table_number(&is_number, &number, row->table, cell, err))
        return false;
    if (!is_number || !(fabs(number) <= FLT_MAX))
        return refuse(err,
                      "%s is %s, but regression needs a finite number; correct it%s, or for "
                      "classes set task: classification",
                      word_quoted(row->names.values[column]).text, cell_text(cell).text,
                      row->index ? "" : ", set data.header: present if this is a header");
    *value = (float)number;
    return true;
}

static bool read_flag(float *value, const InputRow *row, int column, Error *err)
{
    bool flag;
    if (!cell_flag(&flag, row->cells[column]))
        return refuse(err,
                      "%s is %s, but each of multilabel's columns holds 0 or 1; correct it, or for "
                      "numbers set task: regression",
                      word_quoted(row->names.values[column]).text,
                      cell_text(row->cells[column]).text);
    *value = flag;
    return true;
}

static bool add_values(LabelReader *reader, const InputRow *row, Error *err)
{
    Samples *samples = reader->samples;
    int width = row->names.count;
    samples->value_count = width;
    if (!RESERVE(samples->values, reader->value_room, (row->index + 1) * width, err))
        return false;
    float *values = samples->values + row->index * width;
    for (int i = 0; i < width; i++) {
        bool is_read = reader->kind == LABELS_NUMBERS ? read_number(&values[i], row, i, err)
                                                      : read_flag(&values[i], row, i, err);
        if (!is_read)
            return false;
    }
    return true;
}

/* A label's text, or the name that the file has for it. */
static bool name_of(Bytes *name, char buffer[MAX_LABEL_BYTES], Cell cell, const InputRow *row,
                    Error *err)
{
    if (cell.kind != CELL_TEXT)
        return refuse(err, "the label is %s; %s", cell_text(cell).text,
                      cell.kind == CELL_LIST ? "for several classes a row, set task: multilabel"
                                             : "name a column of classes as data.columns.label");
    *name = text_composed(buffer, MAX_LABEL_BYTES, cell_trimmed(cell));
    Texts declared = table_class_names(row->table, 0);
    Numeral number;
    if (declared.count && numeral_parse(&number, cell.value.data)) {
        if (!number.exact || number.integer < 0 || number.integer >= declared.count)
            return refuse(err, "the label is %s, but the file names only %s; correct it",
                          cell_text(cell).text, counted(declared.count, "class").text);
        *name = (Bytes){declared.values[number.integer], strlen(declared.values[number.integer])};
    }
    if (name->size == 0 || name->size > MAX_LABEL_BYTES)
        return refuse(err,
                      "the label has %zu bytes, and a class's name has 1 to %d; name a column of "
                      "classes as data.columns.label",
                      name->size, MAX_LABEL_BYTES);
    return true;
}

/* Each item follows a separator, and one ends the list, so that an empty list has a spelling. */
static bool spell_list(Bytes *spelling, LabelReader *reader, const InputRow *row, Error *err)
{
    Cell list = row->cells[0];
    size_t size = 0;
    for (int i = 0; i <= list.count; i++) {
        char buffer[MAX_LABEL_BYTES];
        Bytes name = {"", 0};
        if (i < list.count && !name_of(&name, buffer, list.items[i], row, err))
            return false;
        if (!RESERVE(reader->list, reader->list_room, size + 1 + name.size, err))
            return false;
        reader->list[size] = LIST_SEPARATOR[0];
        memcpy(reader->list + size + 1, name.data, name.size);
        size += 1 + name.size;
    }
    *spelling = (Bytes){reader->list, size};
    return true;
}

static bool add_spelling(int32_t *entry, LabelReader *reader, const InputRow *row, Error *err)
{
    char buffer[MAX_LABEL_BYTES];
    Bytes spelling;
    bool is_list = row->cells->kind == CELL_LIST && reader->kind == LABELS_SET;
    if (is_list ? !spell_list(&spelling, reader, row, err)
                : !name_of(&spelling, buffer, row->cells[0], row, err))
        return false;
    *entry = (int32_t)string_map_find(&reader->spellings, spelling);
    if (*entry != ABSENT)
        return true;
    *entry = (int32_t)reader->spellings.count;
    return string_map_add(&reader->spellings, spelling, *entry, err);
}

static Texts copy_texts(Arena *arena, Texts texts)
{
    const char **copies = ARENA_NEW(arena, const char *, texts.count + 1);
    for (int i = 0; i < texts.count; i++)
        copies[i] = arena_format(arena, "%s", texts.values[i]);
    return (Texts){texts.count, copies};
}

bool labels_add(LabelReader *reader, const InputRow *row, Error *err)
{
    Samples *samples = reader->samples;
    if (!RESERVE(samples->labels, reader->label_room, row->index + 1, err))
        return false;
    samples->labels[row->index] = 0;
    if (row->names.count == 0)
        return true;
    bool columnwise = is_columnwise(reader->kind, row->names.count);
    /* The recipe's spelling of a column, so that the header's case is no part of the result. */
    Texts stated = reader->args->settings->columns.label;
    if (row->index == 0 && columnwise)
        reader->declared =
            copy_texts(&samples->arena, labels_are_numbers(stated, NULL) ? row->names : stated);
    else if (row->index == 0)
        reader->declared = copy_texts(&samples->arena, table_class_names(row->table, 0));
    if (columnwise)
        return add_values(reader, row, err);
    return add_spelling(&samples->labels[row->index], reader, row, err);
}

void labels_free(LabelReader *reader)
{
    string_map_free(&reader->spellings);
    free(reader->list);
}
