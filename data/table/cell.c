#include "data/table/cell.h"

#include "base/magic.h"
#include "data/table/text_stream.h"
#include "data/text/utf8.h"

static bool is_visible_ascii(char character)
{
    return character > ' ' && character <= '~';
}

Bytes cell_trimmed(Cell cell)
{
    const char *text = cell.value.data;
    size_t size = cell.value.size;
    if (size && !is_visible_ascii(text[size - 1]))
        size -= utf8_trailing_spaces(cell.value);
    while (size && !is_visible_ascii(*text)) {
        size_t first = 1;
        while (first < size && (text[first] & 0xC0) == 0x80)
            first++;
        if (!utf8_is_blank((Bytes){text, first}))
            break;
        text += first;
        size -= first;
    }
    return (Bytes){text, size};
}

Cell cell_of_text(Bytes text)
{
    Cell cell = {.kind = CELL_TEXT, .value = text};
    Bytes word = cell_trimmed(cell);
    bool is_nan =
        word.size == 3 && (bytes_start_with(word, "NaN") || bytes_start_with(word, "nan"));
    return word.size == 0 || is_nan ? (Cell){.kind = CELL_MISSING, .value = {"", 0}} : cell;
}

bool cell_of_string(Cell *cell, char *text, size_t size, Error *err)
{
    if (memchr(text, 0, size))
        return refuse(err, "its text has a NUL character; remove that");
    size = text_unify_line_ends(text, size);
    text[size] = 0;
    *cell = cell_of_text((Bytes){text, size});
    return true;
}
