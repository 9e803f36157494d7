#include "cli/record.h"

#include "cli/recipe.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

bool record_open(Record *record, Arena *arena, const char *path, Error *err)
{
    *record = (Record){.path = path};
    if (!folder_check_run(path, err) ||
        !recipe_load(&record->document, arena, folder_file(arena, path, FILE_RECIPE), NULL, 0, err))
        return false;
    record->summary = folder_read_json(path, FILE_SUMMARY);
    return settings_read(&record->recipe, &recipe_section, record->document, "", arena, err);
}

void record_close(Record *record)
{
    json_decref(record->summary);
    record->summary = NULL;
}

const char *record_status(const Record *record)
{
    const char *status = json_string_value(json_object_get(record->summary, "status"));
    return status ? status : "unfinished";
}

static bool visit_lines(FILE *file, const char *path, MetricsVisitor *visit, void *context,
                        Error *err)
{
    char *text = NULL;
    size_t room = 0;
    bool read = true;
    ssize_t size;
    for (int64_t number = 1; read && (size = getline(&text, &room, file)) > 0; number++) {
        json_t *line = json_loadb(text, size, 0, NULL);
        if (json_is_object(line))
            visit(context, line);
        else if (text[size - 1] == '\n' && text[strspn(text, " \r\n")])
            read = refuse(err,
                          "%s:%" PRId64 ": not a JSON object; restore the file, or remove the line",
                          path, number);
        json_decref(line);
    }
    free(text);
    return read;
}

bool record_visit_metrics(const char *folder, MetricsVisitor *visit, void *context, Error *err)
{
    Arena arena = {0};
    const char *path = folder_file(&arena, folder, FILE_METRICS);
    FILE *file = fopen(path, "re");
    bool read = file ? visit_lines(file, path, visit, context, err)
                     : refuse(err, "cannot read %s: %s", path, strerror(errno));
    if (file)
        fclose(file);
    arena_free(&arena);
    return read;
}
