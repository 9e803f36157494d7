#include "cli/recipe/shipped.h"
#include "base/os/files.h"
#include "base/os/process.h"
#include "cli/recipe/recipe.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#define SUFFIX ".yaml"

static int is_recipe(const struct dirent *entry)
{
    return fnmatch("*" SUFFIX, entry->d_name, FNM_PERIOD) == 0;
}

static bool list_files(Shipped *shipped, Arena *arena, const char *folder, Error *err)
{
    struct dirent **entries;
    int count = scandir(folder, &entries, is_recipe, alphasort);
    if (count < 0)
        return fail(err,
                    "cannot read the shipped recipes in %s: %s; build or install Lockstep again",
                    folder, strerror(errno));
    *shipped = (Shipped){count, ARENA_NEW(arena, const char *, count + 1),
                         ARENA_NEW(arena, ShippedRecipe, count)};
    for (int i = 0; i < count; i++) {
        const char *file = entries[i]->d_name;
        shipped->names[i] = arena_format(arena, "%.*s", (int)(strlen(file) - strlen(SUFFIX)), file);
        shipped->recipes[i].file = arena_format(arena, "%s", file);
        free(entries[i]);
    }
    free(entries);
    return true;
}

static const char *summary_of(Arena *arena, const char *text)
{
    const char *comment = strstr(text, "\n# ");
    if (!comment)
        return "";
    comment += strlen("\n# ");
    return arena_format(arena, "%.*s", (int)strcspn(comment, "\n"), comment);
}

static bool read_recipe(ShippedRecipe *recipe, const Shipped *shipped, Arena *arena,
                        const char *folder, Error *err)
{
    SourcePosition start = {.file = arena_format(arena, "%s/%s", folder, recipe->file),
                            .folder = folder};
    ScopedFile file = {0};
    if (!file_map(&file, start.file, err))
        return false;
    recipe->text = file.size ? arena_format(arena, "%.*s", (int)file.size, file.bytes) : "";
    recipe->summary = summary_of(arena, recipe->text);

    Item *root;
    if (!document_parse(&root, arena, recipe->text, strlen(recipe->text), start, err))
        return false;
    const Item *base = item_find(root, recipe_extends.key);
    if (!base)
        return true;
    recipe->base = base->kind == ITEM_SCALAR ? shipped_find(shipped, base->text) : NULL;
    for (const ShippedRecipe *link = recipe->base; link; link = link->base)
        if (link == recipe)
            return item_refuse(err, base, recipe_extends.key, "it leads back to this recipe");
    return recipe->base ||
           item_expected(err, base, recipe_extends.key, "the name of a recipe in this folder");
}

bool shipped_read(Shipped *shipped, Arena *arena, Error *err)
{
    /* A link that the build and the installation both make. */
    const char *folder;
    if (!process_neighbour(&folder, arena, "lockstep-recipes", err) ||
        !list_files(shipped, arena, folder, err))
        return false;
    for (int i = 0; i < shipped->count; i++)
        if (!read_recipe(&shipped->recipes[i], shipped, arena, folder, err))
            return false;
    return true;
}

const ShippedRecipe *shipped_find(const Shipped *shipped, const char *name)
{
    for (int i = 0; i < shipped->count; i++)
        if (strcmp(shipped->names[i], name) == 0 || strcmp(shipped->recipes[i].file, name) == 0)
            return &shipped->recipes[i];
    return NULL;
}
