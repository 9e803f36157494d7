/* A sweep is continued by giving its command again, so the paths in that move with the project. */
#include "cli/run/location.h"
#include "cli/sweep/manifest.h"

#include <string.h>
#include <unistd.h>

static const char *absolute_recipe(Arena *arena, const Manifest *manifest)
{
    return location_is_absolute(manifest->recipe)
               ? manifest->recipe
               : folder_file(arena, manifest->directory, manifest->recipe);
}

/* NULL unless the value of "key=value" is an absolute path. */
static const char *override_path(const char *override)
{
    const char *equals = strchr(override, '=');
    return equals && location_is_absolute(equals + 1) ? equals + 1 : NULL;
}

bool manifest_record_location(const Manifest *manifest, Item *recipes, Arena *arena, Error *err)
{
    item_append(arena, recipes, location_item(arena, manifest->directory));
    item_append(arena, recipes, location_item(arena, absolute_recipe(arena, manifest)));
    ScopedLock lock = -1;
    if (!manifest_lock(&lock, manifest, "location", true, err))
        return false;
    Folder folder = {0};
    bool recorded =
        folder_hold(&folder, manifest->path, err) &&
        folder_write_json(&folder, FILE_LOCATION, location_describe(folder.path, recipes), err);
    folder_close(&folder);
    return recorded;
}

void manifest_relocate(Manifest *manifest, Arena *arena)
{
    const char *before = absolute_recipe(arena, manifest);
    const char *recipe = location_find(arena, manifest->path, before);
    /* Some folder is always in the directory's new place, so it follows only the recipe there. */
    if (recipe != before || access(manifest->directory, F_OK) != 0)
        manifest->directory = location_find(arena, manifest->path, manifest->directory);
    if (recipe != before)
        manifest->recipe = recipe;
    /* The trials' recipes have these paths too, so they are recorded. */
    for (int i = 0; i < manifest->override_count; i++) {
        const char *word = manifest->overrides[i];
        const char *path = override_path(word);
        if (path)
            manifest->overrides[i] = arena_format(arena, "%.*s%s", (int)(path - word), word,
                                                  location_find(arena, manifest->path, path));
    }
}
