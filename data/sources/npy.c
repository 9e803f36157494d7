/* NumPy's .npy: a magic string, a version, the header's length, the header, then the values. The
 * header is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (60000, 784), } */
#include "data/sources/array_pair.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

/* The bytes that are still to be read. */
typedef struct Cursor {
    const uint8_t *next;
    const uint8_t *end;
} Cursor;

static bool take_exactly(Cursor *cursor, const char *text)
{
    size_t length = strlen(text);
    if ((size_t)(cursor->end - cursor->next) < length || memcmp(cursor->next, text, length) != 0)
        return false;
    cursor->next += length;
    return true;
}

static void skip_spaces(Cursor *cursor)
{
    while (cursor->next < cursor->end && isspace(*cursor->next))
        cursor->next++;
}

static bool take(Cursor *cursor, const char *token)
{
    skip_spaces(cursor);
    return take_exactly(cursor, token);
}

static bool take_string(ShortText *string, Cursor *cursor)
{
    if (!take(cursor, "'") && !take(cursor, "\""))
        return false;
    const uint8_t *first = cursor->next;
    const uint8_t *quote = memchr(first, first[-1], cursor->end - first);
    if (!quote || quote - first >= (ptrdiff_t)sizeof string->text)
        return false;
    snprintf(string->text, sizeof string->text, "%.*s", (int)(quote - first), first);
    cursor->next = quote + 1;
    return true;
}

static bool take_size(int64_t *size, Cursor *cursor)
{
    skip_spaces(cursor);
    const uint8_t *first = cursor->next;
    for (*size = 0; cursor->next < cursor->end && isdigit(*cursor->next); cursor->next++) {
        if (*size >= INT64_MAX / 10)
            return false;
        *size = *size * 10 + (*cursor->next - '0');
    }
    if (cursor->next == first)
        return false;
    take_exactly(cursor, "L"); /* as Python 2 wrote a long */
    return true;
}

static bool refuse_header(Error *err)
{
    return refuse(err, "its .npy header is damaged; save it again with numpy.save");
}

static bool read_shape(Array *array, Cursor *cursor, Error *err)
{
    Shape *shape = &array->shape;
    shape->rank = 0;
    if (!take(cursor, "("))
        return refuse_header(err);
    while (!take(cursor, ")")) {
        int64_t size;
        if (shape->rank > 0 && !take(cursor, ","))
            return refuse_header(err);
        if (take(cursor, ")"))
            break;
        if (!take_size(&size, cursor))
            return refuse_header(err);
        if (!array_check_rank(shape->rank + 1, err))
            return false;
        shape->dims[shape->rank++] = size;
    }
    return true;
}

static bool read_order(Array *array, Cursor *cursor, Error *err)
{
    array->fortran_order = take(cursor, "True");
    return array->fortran_order || take(cursor, "False") || refuse_header(err);
}

static const struct {
    const char *code;
    NumberKind kind;
} types[] = {
    {"b1", NUMBER_BOOL},     {"u1", NUMBER_UNSIGNED}, {"u2", NUMBER_UNSIGNED},
    {"u4", NUMBER_UNSIGNED}, {"u8", NUMBER_UNSIGNED}, {"i1", NUMBER_SIGNED},
    {"i2", NUMBER_SIGNED},   {"i4", NUMBER_SIGNED},   {"i8", NUMBER_SIGNED},
    {"f2", NUMBER_FLOAT},    {"f4", NUMBER_FLOAT},    {"f8", NUMBER_FLOAT},
};

static const char *type_fault(char letter)
{
    switch (letter) {
    case 'O':
        return "pickled Python objects; save numpy.stack(x), with samples of one shape";
    case 'c':
        return "complex numbers; save numpy.stack([x.real, x.imag], axis=-1) or abs(x)";
    case 'S':
    case 'U':
        return "strings; for labels, save numpy.unique(y, return_inverse=True)[1]";
    default:
        return "a type that is not supported; save x.astype('float32')";
    }
}

static bool read_type(Array *array, Cursor *cursor, Error *err)
{
    ShortText descr;
    if (take(cursor, "["))
        return refuse(err, "it holds a structured array; save one field, x['name'], or "
                           "numpy.lib.recfunctions.structured_to_unstructured(x)");
    if (!take_string(&descr, cursor))
        return refuse_header(err);
    char order = descr.text[0];
    const char *code = descr.text + (order && strchr("<>|=", order));
    for (int i = 0; i < COUNT_OF(types); i++) {
        if (strcmp(code, types[i].code) == 0) {
            array->kind = types[i].kind;
            array->width = code[1] - '0';
            array->big_endian = order == '>';
            return true;
        }
    }
    return refuse(err, "its dtype '%s' means %s", descr.text, type_fault(code[0]));
}

static const struct {
    const char *key;
    bool (*read)(Array *array, Cursor *cursor, Error *err);
} entries[] = {{"descr", read_type}, {"fortran_order", read_order}, {"shape", read_shape}};

static bool read_header(Array *array, Cursor cursor, Error *err)
{
    bool seen[COUNT_OF(entries)] = {false};
    for (int count = 0; count < COUNT_OF(entries); count++) {
        ShortText key;
        if (!take(&cursor, count ? "," : "{") || !take_string(&key, &cursor) || !take(&cursor, ":"))
            return refuse_header(err);
        int entry = 0;
        while (entry < COUNT_OF(entries) && strcmp(key.text, entries[entry].key) != 0)
            entry++;
        if (entry == COUNT_OF(entries) || seen[entry])
            return refuse_header(err);
        seen[entry] = true;
        if (!entries[entry].read(array, &cursor, err))
            return false;
    }
    take(&cursor, ",");
    return take(&cursor, "}") || refuse_header(err);
}

static bool read_magic(Cursor *file, Error *err)
{
    if (take_exactly(file, "\x93NUMPY"))
        return true;
    if (take_exactly(file, "PK"))
        return refuse(err, "it is a zip archive, such as .npz; set data.format: npz");
    if (take_exactly(file, "\x80"))
        return refuse(err, "it is a pickle; load it in Python and write it with numpy.save");
    return refuse(err, "it is not a .npy file; check the path and data.format, or write it with "
                       "numpy.save, uncompressed");
}

/* Moves `file` past the header. */
static bool find_header(Cursor *header, Cursor *file, Error *err)
{
    enum { VERSION_BYTES = 2, LONGEST_LENGTH = 4 };
    if (file->end - file->next < VERSION_BYTES + LONGEST_LENGTH)
        return refuse_header(err);
    int major = *file->next++;
    int minor = *file->next++;
    if (major < 1 || major > 3 || minor != 0)
        return refuse(err, "its .npy version is %d.%d; save it as version 1.0, 2.0 or 3.0", major,
                      minor);
    int64_t length = 0;
    for (int i = 0; i < (major == 1 ? 2 : LONGEST_LENGTH); i++)
        length |= (int64_t)*file->next++ << 8 * i;
    if (length > file->end - file->next)
        return refuse_header(err);
    *header = (Cursor){file->next, file->next + length};
    file->next = header->end;
    return true;
}

bool npy_describe(Array *array, Bytes contents, Error *err)
{
    Cursor file = {contents.data, (const uint8_t *)contents.data + contents.size};
    Cursor header;
    if (!read_magic(&file, err) || !find_header(&header, &file, err) ||
        !read_header(array, header, err))
        return false;
    int64_t bytes = file.end - file.next;
    if (array_bytes(array) > bytes)
        return refuse(err,
                      "its header promises %s values, more than a file of %zu bytes can hold; it "
                      "is cut short or damaged, so save it again",
                      shape_text(array->shape).text, contents.size);
    /* NumPy would read the first of several arrays, and training would silently miss the rest. */
    if (array_bytes(array) < bytes)
        return refuse(err,
                      "it has trailing bytes after the %s values that its header promises; save "
                      "one array to a file",
                      shape_text(array->shape).text);
    array->values = file.next;
    return array_check_limits(array, err);
}

bool npy_parse(Array *array, const char *path, const HostShared *host_shared, Error *err)
{
    (void)host_shared;
    (void)path;
    return npy_describe(array, (Bytes){array->file.bytes, array->file.size}, err);
}

static bool open_npy(Samples *samples, const OpenArgs *args, Error *err)
{
    return array_pair_open(samples, args, npy_parse, err);
}

const Source npy_source = {"npy",
                           &array_modality,
                           .open = open_npy,
                           .load = array_pair_load,
                           .close = array_pair_close,
                           .has_numeric_targets = true,
                           .resizes_arrays = true};
