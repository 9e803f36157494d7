#include "cli/run/record.h"

#include "cli/recipe/recipe.h"

bool record_open(Record *record, Arena *arena, const char *path, Error *err)
{
    *record = (Record){.path = path};
    if (!folder_check_run(path, err) ||
        !recipe_load(&record->document, arena, folder_file(arena, path, FILE_RECIPE), NULL, 0, err))
        return false;
    return folder_load_json(&record->summary, path, FILE_SUMMARY, err) &&
           recipe_read(&record->recipe, record->document, arena, err);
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
