#include "data/table/cell.h"

#include "data/table/text_stream.h"
#include "data/text/utf8.h"

Bytes text_trimmed_slowly(Bytes text)
{
    const char *start = text.data;
    size_t size = text.size - utf8_trailing_spaces(text);
    while (size) {
        size_t first = 1;
        while (first < size && (start[first] & 0xC0) == 0x80)
            first++;
        if (!utf8_is_blank((Bytes){start, first}))
            break;
        start += first;
        size -= first;
    }
    return (Bytes){start, size};
}

bool cell_set_string(Cell *cell, char *text, size_t size, Error *err)
{
    if (memchr(text, 0, size))
        return refuse(err, "its text has a NUL character; remove that");
    size = text_unify_line_ends(text, size);
    text[size] = 0;
    cell_set_text(cell, (Bytes){text, size});
    return true;
}
