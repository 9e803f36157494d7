#include "cli/recipe/recipe.h"
#include "base/os/extensions.h"
#include "base/os/files.h"
#include "cli/recipe/merge.h"
#include "cli/run/folder.h"
#include "cli/run/location.h"
#include "model/io/pretrained.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

const Field recipe_extends = {
    .key = "extends",
    .type = &field_path,
    .help = "A recipe that this one is merged over. Maps merge key by key. Lists are replaced, and "
            "so is a map whose `type` or `format` changes. A null restores a key's default.",
};

/* A file on its way to being read, and those that extend it. */
typedef struct RecipeLink {
    const char *path;
    const char *real_path;
    const Item *mention; /* the `extends` that names it; NULL for the recipe itself */
    const struct RecipeLink *extender;
    int depth;
} RecipeLink;

static bool resolve(const char **real_path, Arena *arena, const char *path, Error *err)
{
    char resolved[PATH_MAX];
    if (!realpath(path, resolved))
        return refuse(err, "cannot read %s: %s", path, strerror(errno));
    *real_path = arena_format(arena, "%s", resolved);
    return true;
}

static const char *chain_text(Arena *arena, const RecipeLink *link)
{
    if (!link->extender)
        return link->path;
    return arena_format(arena, "%s extends %s", chain_text(arena, link->extender), link->path);
}

static bool check_chain(const RecipeLink *link, Arena *arena, Error *err)
{
    for (const RecipeLink *other = link->extender; other; other = other->extender)
        if (strcmp(other->real_path, link->real_path) == 0)
            return refuse(err, "a cycle: %s", chain_text(arena, link));
    return link->depth < RECIPE_MAX_FILES ||
           refuse(err, "the chain has more files than the limit of %d", RECIPE_MAX_FILES);
}

/* Says what was given in place of a recipe, where the parser could only name an odd byte. */
static bool check_is_recipe(const char *path, Arena *arena, Error *err)
{
    static const struct {
        const char *names, *remedy;
    } kinds[] = {
        {"*.onnx", ONNX_IS_OUTPUT},
        {"*.@(pt|pth|bin|ckpt|gguf|h5|keras)",
         "weights are read only as safetensors, so save them as that"},
        {"*.@(csv|tsv|jsonl|parquet|npy|npz|jpg|jpeg|png|webp|tif|tiff|dcm)",
         "name the recipe or the run first, and the data after it or as data.train=PATH"},
    };
    if (path_is_folder(path) && folder_has(path, FILE_RECIPE))
        return refuse(
            err, "%s is a run folder; continue it with `lockstep resume`, or name its " FILE_RECIPE,
            path);
    if (!file_exists(path) && file_exists(arena_format(arena, "%s.yaml", path)))
        return refuse(err, "there is no %s; did you mean %s.yaml?", path, path);
    for (int i = 0; i < COUNT_OF(kinds); i++)
        if (glob_matches_any_case(kinds[i].names, path_name(path)))
            return refuse(err, "%s is not a recipe or a run; %s", path, kinds[i].remedy);
    return true;
}

static bool read_file(Item **root, RecipeLink *link, Arena *arena, Error *err)
{
    SourcePosition start = {.file = link->path, .layer = RECIPE_MAX_FILES - link->depth};
    MappedFile file;
    if (!file_map(&file, link->path, err) || !resolve(&link->real_path, arena, link->path, err) ||
        !resolve(&start.folder, arena, dirname(arena_format(arena, "%s", link->path)), err) ||
        !check_chain(link, arena, err)) {
        file_unmap(&file);
        if (link->mention)
            item_locate(err, link->mention, recipe_extends.key);
        return false;
    }
    bool parsed = document_parse(root, arena, (const char *)file.bytes, file.size, start, err);
    file_unmap(&file);
    if (parsed)
        location_apply(*root, arena, start.folder);
    return parsed && ((*root)->kind == ITEM_MAP ||
                      item_expected(err, *root, NULL, "a recipe of keys with values"));
}

/* The settings tables never see `extends` or `sweep`, so they could not suggest them. */
static bool check_spelling(const Item *layer, Error *err)
{
    const char *const keys[] = {"seed", recipe_extends.key, SWEEP_KEY, NULL};
    for (int i = 0; i < layer->count; i++) {
        const char *key = layer->keys[i]->text;
        const char *meant = nearest_word(key, keys);
        if (meant && meant != keys[0] && strcmp(meant, key) != 0 && !word_slip(key))
            return item_refuse(err, layer->keys[i], NULL, "unknown key %s; did you mean %s?",
                               word_quoted(key).text, meant);
    }
    return true;
}

static bool load_chain(Item **root, RecipeLink link, Arena *arena, Error *err)
{
    Item *layer;
    if (!read_file(&layer, &link, arena, err))
        return false;
    const Item *mention = item_find(layer, recipe_extends.key);
    item_remove(layer, recipe_extends.key);
    if (!check_spelling(layer, err))
        return false;
    *root = NULL;
    if (item_given(mention)) {
        Path path;
        if (!field_path.read(&path, &recipe_extends, mention, recipe_extends.key, arena, err))
            return false;
        RecipeLink base = {
            .path = path.text, .mention = mention, .extender = &link, .depth = link.depth + 1};
        if (!load_chain(root, base, arena, err))
            return false;
    }
    merge_layer(root, arena, layer);
    /* A missing section is reported against the file that the user named. */
    (*root)->place = layer->place;
    return true;
}

bool recipe_override_place(SourcePosition *place, Arena *arena, Error *err)
{
    *place = (SourcePosition){.file = "command line", .layer = RECIPE_MAX_FILES + 1};
    return resolve(&place->folder, arena, ".", err);
}

bool recipe_override(Item **root, Item **sweep, Arena *arena, const char *const *overrides,
                     int override_count, Error *err)
{
    SourcePosition place;
    if (!recipe_override_place(&place, arena, err))
        return false;
    for (int i = 0; i < override_count; i++, place.layer++)
        if (!merge_override(root, arena, overrides[i], place, err))
            return false;
    *sweep = item_given(item_find(*root, SWEEP_KEY)) ? item_find(*root, SWEEP_KEY) : NULL;
    item_remove(*root, SWEEP_KEY);
    if (item_find(*root, recipe_extends.key))
        return position_refuse(err, place, recipe_extends.key,
                               "only a recipe file can state this key");
    Item *model = item_find(*root, "model");
    return pretrained_supply_type(model, arena, err);
}

bool recipe_load_sweep(Item **root, Item **sweep, Arena *arena, const char *path,
                       const char *const *overrides, int override_count, Error *err)
{
    return check_is_recipe(path, arena, err) &&
           load_chain(root, (RecipeLink){.path = arena_format(arena, "%s", path)}, arena, err) &&
           recipe_override(root, sweep, arena, overrides, override_count, err);
}

bool recipe_load(Item **root, Arena *arena, const char *path, const char *const *overrides,
                 int override_count, Error *err)
{
    Item *sweep;
    return recipe_load_sweep(root, &sweep, arena, path, overrides, override_count, err);
}
