#include "cli/run/metrics.h"

#include "cli/run/folder.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

double metrics_number(const MetricsLine *line, const char *key)
{
    for (int i = 0; i < line->count; i++)
        if (*line->keys[i] == *key && strcmp(line->keys[i], key) == 0)
            return line->values[i];
    return NAN;
}

static bool skip(char **at, const char *expected)
{
    size_t length = strlen(expected);
    bool found = strncmp(*at, expected, length) == 0;
    *at += found ? length : 0;
    return found;
}

/* As strtod, which takes most of the time of a long file. Up to 15 digits and a power of ten up to
 * the 22nd are both exact, so their quotient is rightly rounded. */
static double scan_number(char **at)
{
    char *end = *at;
    double digits = 0;
    double divisor = 1;
    for (bool in_fraction = false; (*end >= '0' && *end <= '9') || (*end == '.' && !in_fraction);
         end++) {
        divisor *= in_fraction ? 10 : 1;
        in_fraction = in_fraction || *end == '.';
        digits = *end == '.' ? digits : 10 * digits + (*end - '0');
    }
    if ((*end != ',' && *end != '}') || digits > 1e15 || divisor > 1e22)
        return strtod(*at, at);
    *at = end;
    return digits / divisor;
}

/* Takes only a line laid out as the recorder does it, which spares Jansson's allocations. The text
 * stays as it is unless it is taken. */
static bool scan_numbers(MetricsLine *line, char *at)
{
    char *key_ends[METRICS_MAX_NUMBERS];
    line->validates = skip(&at, "{\"split\": \"valid\"");
    if (!line->validates && !skip(&at, "{\"split\": \"train\""))
        return false;
    for (line->count = 0; line->count < METRICS_MAX_NUMBERS && skip(&at, ", \""); line->count++) {
        line->keys[line->count] = at;
        key_ends[line->count] = at += strcspn(at, "\"\\");
        if (!skip(&at, "\": "))
            return false;
        const char *value = at;
        line->values[line->count] = skip(&at, "null") ? NAN : scan_number(&at);
        if (at == value)
            return false;
    }
    if (strcmp(at, "}\n") != 0)
        return false;
    for (int i = 0; i < line->count; i++)
        *key_ends[i] = '\0';
    return true;
}

static void take_numbers(MetricsLine *line, json_t *object)
{
    const char *split = json_string_value(json_object_get(object, "split"));
    line->validates = split && strcmp(split, "train") != 0;
    line->count = 0;
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value) {
        if (line->count == METRICS_MAX_NUMBERS || !(json_is_number(value) || json_is_null(value)))
            continue;
        line->keys[line->count] = key;
        line->values[line->count++] = json_is_null(value) ? NAN : json_number_value(value);
    }
}

/* Whether the text is an object. */
static bool visit_line(char *text, size_t size, MetricsVisitor *visit, void *context)
{
    MetricsLine line;
    if (scan_numbers(&line, text)) {
        visit(context, &line);
        return true;
    }
    json_t *object = json_loadb(text, size, 0, NULL);
    bool is_object = json_is_object(object);
    if (is_object) {
        take_numbers(&line, object);
        visit(context, &line);
    }
    json_decref(object);
    return is_object;
}

static bool visit_lines(MetricsCursor *cursor, FILE *file, const char *path, MetricsVisitor *visit,
                        void *context, Error *err)
{
    char *text = NULL;
    size_t room = 0;
    bool read = true;
    for (ssize_t size; read && (size = getline(&text, &room, file)) > 0;) {
        bool is_whole = text[size - 1] == '\n';
        bool is_object = visit_line(text, size, visit, context);
        if (!is_object && !is_whole)
            break;
        cursor->bytes += size;
        cursor->lines += is_whole;
        if (!is_object && text[strspn(text, " \r\n")])
            read = refuse(err,
                          "%s:%" PRId64 ": not a JSON object; restore the file, or remove the line",
                          path, cursor->lines);
    }
    if (read && ferror(file))
        read = refuse(err, "cannot read %s: %s", path, strerror(errno));
    free(text);
    return read;
}

bool metrics_visit(MetricsCursor *cursor, const char *folder, MetricsVisitor *visit, void *context,
                   Error *err)
{
    Arena arena = {0};
    const char *path = folder_file(&arena, folder, FILE_METRICS);
    FILE *file = fopen(path, "re");
    bool read = file && fseek(file, cursor->bytes, SEEK_SET) == 0
                    ? visit_lines(cursor, file, path, visit, context, err)
                    : refuse(err, "cannot read %s: %s", path, strerror(errno));
    if (file)
        fclose(file);
    arena_free(&arena);
    return read;
}
