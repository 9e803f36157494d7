#include "base/os/files.h"
#include "cli/commands/command.h"
#include "cli/help/reference.h"
#include "cli/recipe/shipped.h"
#include "cli/show/output.h"
#include "train/job/job.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static void list(const Shipped *shipped)
{
    for (int i = 0; i < shipped->count; i++)
        printf("%-22s %s\n", shipped->names[i], shipped->recipes[i].summary);
}

static bool holds(const char *path, const char *text)
{
    ScopedFile file = {0};
    return file_map(&file, path, &(Error){0}) && file.size == strlen(text) &&
           memcmp(file.bytes, text, file.size) == 0;
}

static bool create(const char *path, const char *text, Error *err)
{
    if (!file_create(path, (Bytes){text, strlen(text)}, err))
        return false;
    puts(path);
    return true;
}

static const char *copy_path(Arena *arena, const char *folder, const char *file)
{
    return folder ? arena_format(arena, "%s/%s", folder, file) : file;
}

/* A base that is there already will do, unless it would make this another recipe. */
static bool check_free(Arena *arena, const ShippedRecipe *recipe, const char *folder, Error *err)
{
    const char *path = copy_path(arena, folder, recipe->file);
    if (file_exists(path))
        return refuse(err, "%s exists already; rename it, or name another folder with --out", path);
    for (const ShippedRecipe *base = recipe->base; base; base = base->base) {
        path = copy_path(arena, folder, base->file);
        if (file_exists(path) && !holds(path, base->text))
            return refuse(err,
                          "%s builds on %s, and yours is not the shipped one; rename it, or name "
                          "another folder with --out",
                          recipe->file, path);
    }
    return true;
}

/* The recipe itself comes last, so that the command can be repeated after a failure. */
static bool copy(Arena *arena, const ShippedRecipe *recipe, const char *folder, Error *err)
{
    const char *path = copy_path(arena, folder, recipe->file);
    return (!recipe->base || copy(arena, recipe->base, folder, err)) &&
           (file_exists(path) || create(path, recipe->text, err));
}

static bool init(Arena *arena, const Arguments *arguments, Error *err)
{
    Shipped shipped;
    if (!shipped_read(&shipped, arena, err))
        return false;
    const char *name = arguments->subject;
    if (!name) {
        list(&shipped);
        fputs("`lockstep init NAME` copies one of these to start from.\n", stderr);
        return true;
    }
    const ShippedRecipe *recipe = shipped_find(&shipped, name);
    if (!recipe)
        return word_refuse(err, name, shipped.names, "no shipped recipe is called %s",
                           word_quoted(name).text);
    const char *folder = arguments->option[OPTION_OUT];
    const char *schema = copy_path(arena, folder, SCHEMA_FILE);
    if (!check_free(arena, recipe, folder, err) || (folder && !folder_make(folder, err)))
        return false;
    json_auto_t *contents = reference_schema(&recipe_section);
    const char *text = json_format(arena, contents, JSON_INDENT(2) | JSON_NUMBERS);
    if (!file_exists(schema) && !create(schema, text, err))
        return false;
    return copy(arena, recipe, folder, err);
}

const Command init_command = {
    .name = "init",
    .usage = "[NAME] [--out DIR]",
    .summary = "Copies a shipped recipe to start from, or lists them.",
    .details = "With it come the recipes that it extends, and the schema for editors. It prints\n"
               "the files that it wrote, and overwrites none.\n\n"
               "  --out DIR   where to write; by default, this folder\n",
    .options = {[OPTION_OUT] = true},
    .act = init,
};
