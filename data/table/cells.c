#include "data/table/cells.h"

#include "base/memory.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <utf8proc.h>

static bool is_among(Bytes text, const char *const *words)
{
    for (; *words; words++)
        if (text.size && ascii_lower(**words) == ascii_lower(*(const char *)text.data) &&
            strlen(*words) == text.size && strncasecmp(text.data, *words, text.size) == 0)
            return true;
    return false;
}

bool cell_is_missing(Cell cell)
{
    /* As R, Excel, pandas, databases and the UCI data sets write it. "None" is often a class. */
    static const char *const spellings[] = {"NA",   "N/A", "#N/A", "<NA>", "NaN",
                                            "null", "\\N", "?",    NULL};
    if (cell.kind != CELL_TEXT)
        return cell.kind == CELL_MISSING;
    Bytes text = cell_trimmed(cell);
    if (text.size == 0)
        return true;
    char first = *(const char *)text.data;
    bool is_formula_error =
        first == '#' && text.size > 4 && strchr("!?", ((const char *)text.data)[text.size - 1]);
    if (is_formula_error) /* #DIV/0!, #REF!, #NAME? */
        return isupper(((const unsigned char *)text.data)[2]);
    return (first < '0' || first > '9') && is_among(text, spellings);
}

bool cell_flag(bool *flag, Cell cell)
{
    static const char *const ones[] = {"1", "1.0", "1,0", "true", "yes", NULL};
    static const char *const zeros[] = {"0", "0.0", "0,0", "false", "no", NULL};
    if (cell.kind != CELL_TEXT)
        return false;
    Bytes text = cell_trimmed(cell);
    *flag = is_among(text, ones);
    return *flag || is_among(text, zeros);
}

Bytes text_composed(char *buffer, size_t room, Bytes text)
{
    const uint8_t *bytes = text.data;
    size_t ascii = 0;
    while (ascii < text.size && bytes[ascii] < 0x80)
        ascii++;
    if (ascii == text.size || text.size > room)
        return text;
    uint8_t *composed;
    ptrdiff_t size =
        utf8proc_map(bytes, (ptrdiff_t)text.size, &composed, UTF8PROC_STABLE | UTF8PROC_COMPOSE);
    if (size < 0)
        memory_exhausted();
    if ((size_t)size <= room)
        text = (Bytes){memcpy(buffer, composed, size), size};
    free(composed);
    return text;
}
