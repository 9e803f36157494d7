#include "base/config/text_file.h"

#include "base/json.h"
#include "base/magic.h"

#include <math.h>

Bytes utf8_without_mark(Bytes text)
{
    bool is_marked = bytes_start_with(text, "\xEF\xBB\xBF");
    return is_marked ? (Bytes){(const char *)text.data + 3, text.size - 3} : text;
}

bool text_file_read(Bytes *text, Arena *arena, const char *path, Error *err)
{
    MappedFile file;
    if (!file_map(&file, path, err))
        return false;
    bool fits = file.size <= (size_t)TEXT_FILE_MAX_MIB << 20;
    Bytes rest = utf8_without_mark((Bytes){file.bytes, file.size});
    size_t size = fits ? rest.size : 0;
    *text = (Bytes){size ? arena_copy(arena, rest.data, size) : "", size};
    file_unmap(&file);
    if (!fits)
        return refuse(err, "%s: it is over the limit of %d MiB", path, TEXT_FILE_MAX_MIB);
    if (bytes_start_with(*text, "\xFF\xFE") || bytes_start_with(*text, "\xFE\xFF"))
        return refuse(err, "%s: it is UTF-16; save it as UTF-8", path);
    if (bytes_start_with(*text, "version https://git-lfs"))
        return refuse(err, "%s: it is a Git LFS pointer; fetch the file with `git lfs pull`", path);
    return size || refuse(err, "%s: it is empty", path);
}

static bool read_object(json_t **value, Bytes *text, size_t flags, Arena *arena, const char *path,
                        Error *err)
{
    Bytes whole;
    *value = NULL;
    if (!text_file_read(&whole, arena, path, err))
        return false;
    json_error_t error;
    json_t *read = json_loadb(whole.data, whole.size, JSON_REJECT_DUPLICATES | flags, &error);
    if (!read)
        return refuse(err, "%s:%d:%d: it is damaged, or is not JSON: %s", path, error.line,
                      error.column, json_problem(&error));
    if (!json_is_object(read)) {
        json_decref(read);
        return refuse(err, "%s: it is not a JSON object", path);
    }
    *value = read;
    if (text)
        *text = whole;
    return true;
}

bool text_file_read_object(json_t **value, Bytes *text, Arena *arena, const char *path, Error *err)
{
    return read_object(value, text, 0, arena, path, err);
}

/* Returns a new reference. */
static json_t *with_integers(json_t *value)
{
    double number = json_real_value(value);
    if (json_is_real(value) && number == floor(number) && fabs(number) <= 0x1p53)
        return json_integer((json_int_t)number);
    for (size_t i = 0; i < json_array_size(value); i++)
        json_array_set_new(value, i, with_integers(json_array_get(value, i)));
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at))
        json_object_iter_set_new(value, at, with_integers(json_object_iter_value(at)));
    return json_incref(value);
}

bool text_file_read_large_integers(json_t **value, Arena *arena, const char *path, Error *err)
{
    json_auto_t *read = NULL;
    bool is_read = read_object(&read, NULL, JSON_DECODE_INT_AS_REAL, arena, path, err);
    *value = is_read ? with_integers(read) : NULL;
    return is_read;
}
