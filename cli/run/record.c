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
    const char *status = json_text_at(record->summary, "status");
    return status ? status : "unfinished";
}

static bool share_fingerprint(const Record *const *runs, int count, const char *key)
{
    const json_t *first = json_object_get(runs[0]->summary, key);
    for (int i = 0; i < count; i++)
        if (!json_is_string(first) || !json_equal(first, json_object_get(runs[i]->summary, key)))
            return false;
    return true;
}

Differences records_compare(Arena *arena, const Record *const *runs, int count)
{
    const void **recipes = ARENA_NEW(arena, const void *, count);
    for (int i = 0; i < count; i++)
        recipes[i] = &runs[i]->recipe;
    Differences found = difference_list(arena, &recipe_section, recipes, count);
    for (Difference *one = found.keys; one < found.keys + found.count; one++) {
        const char *key = strcmp(one->key, "model.weights") ? "data_fingerprint" : "start_weights";
        if (one->effect == EFFECT_BY_CONTENT)
            one->effect = share_fingerprint(runs, count, key) ? EFFECT_NEUTRAL : EFFECT_DIRECT;
    }
    return found;
}
