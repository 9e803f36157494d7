#include "cli/run/location.h"

#include "base/config/settings.h"
#include "base/os/extensions.h"
#include "cli/run/folder.h"

#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define UP "../"

typedef struct Ancestor {
    const char *path;
    struct stat status;
} Ancestor;

/* Paths are plain here, and escaped as in a recipe wherever they are stored. */
typedef struct Location {
    Arena *arena;
    Ancestor *ancestors; /* the folder, its parent and so on; the root is no project */
    int depth;
    json_t *record; /* location.json, or NULL */
} Location;

Item *location_item(Arena *arena, const char *path)
{
    return field_path.write(&(Path){path}, NULL, arena);
}

bool location_is_absolute(const char *path)
{
    return glob_matches("@(/|[A-Za-z]:[/\\\\]|\\\\\\\\)*", path);
}

/* NULL if the text is no path. */
static const char *unescape(Arena *arena, const char *text, const char *start)
{
    Item *item = item_scalar(arena, text);
    item->place.folder = start;
    Path path;
    return field_path.read(&path, NULL, item, "", arena, &(Error){0}) ? path.text : NULL;
}

static json_t *read_json(const char *folder, const char *name)
{
    return json_load_file(folder_path(folder, name).text, 0, NULL);
}

static Location location_open(Arena *arena, const char *folder)
{
    Location location = {arena, .record = read_json(folder, FILE_LOCATION)};
    char real[PATH_MAX];
    for (char *path = realpath(folder, real); path && path[path_root_length(path)];
         path = dirname(path)) {
        Ancestor ancestor = {.path = arena_format(arena, "%s", path)};
        stat(path, &ancestor.status);
        ARENA_APPEND(arena, location.ancestors, location.depth, ancestor);
    }
    return location;
}

static bool exists(const char *path)
{
    return path && access(path, F_OK) == 0;
}

/* A folder keeps its inode when it is renamed, and a copy has another. */
static bool has_recorded_inode(const Location *location, int level)
{
    const json_t *inode = json_array_get(json_object_get(location->record, "inodes"), level);
    return level < location->depth &&
           json_integer_value(inode) == (json_int_t)location->ancestors[level].status.st_ino;
}

static const char *below(const Location *location, int level, const char *rest)
{
    if (level >= location->depth)
        return NULL;
    return unescape(location->arena, arena_format(location->arena, "./%s", rest),
                    location->ancestors[level].path);
}

static const char *earlier_folder(const Location *location)
{
    return json_text_at(location->record, "folder");
}

static bool has_moved(const Location *location)
{
    const char *earlier = earlier_folder(location);
    return earlier && location->depth &&
           strcmp(earlier, location_item(location->arena, location->ancestors->path)->text) != 0;
}

/* Whether the folder that was `level` above this one is still in its old place. */
static bool project_remains(const Location *location, int level)
{
    const char *earlier = unescape(location->arena, earlier_folder(location), "/");
    char *project = arena_format(location->arena, "%s", earlier ? earlier : "");
    for (int i = 0; i < level; i++)
        project = dirname(project);
    return exists(project);
}

/* Where a recorded path has moved to; NULL if it stays. */
static const char *relocate(const Location *location, const char *stored)
{
    const json_t *paths = json_object_get(location->record, "paths");
    const char *rest = json_text_at(paths, stored);
    if (!rest || !has_moved(location))
        return NULL;
    int level = 0;
    for (; strncmp(rest, UP, strlen(UP)) == 0; rest += strlen(UP))
        level++;
    const char *moved = below(location, level, rest);
    /* Taken out of its project, the folder may lie beside other files of the same names. */
    bool moved_alone = has_recorded_inode(location, 0) && !has_recorded_inode(location, level);
    if (exists(unescape(location->arena, stored, "/")) && (moved_alone || !exists(moved)))
        return NULL;
    if (exists(moved))
        return moved;
    if (project_remains(location, level))
        return NULL;
    /* The folder may have changed its depth within the project, too. */
    for (int other = 1; *rest && other < location->depth; other++)
        if (exists(below(location, other, rest)))
            return below(location, other, rest);
    return moved;
}

/* From the nearest ancestor that the path passes through, under any name: so a link within the
 * project moves with it, wherever it leads. NULL if they share only the root. */
static json_t *relative_path(const Location *location, const char *path)
{
    int level = location->depth;
    const char *rest = NULL;
    for (const char *end = path; *end;) {
        end += 1 + strcspn(end + 1, "/");
        struct stat status;
        if (stat(arena_format(location->arena, "%.*s", (int)(end - path), path), &status) != 0)
            break;
        for (int i = 0; i <= level && i < location->depth; i++) {
            const struct stat *ancestor = &location->ancestors[i].status;
            if (ancestor->st_dev == status.st_dev && ancestor->st_ino == status.st_ino) {
                level = i;
                rest = end + (*end == '/');
            }
        }
    }
    if (!rest)
        return NULL;
    const char *text = *rest ? location_item(location->arena, rest)->text : "";
    while (level--)
        text = arena_format(location->arena, UP "%s", text);
    return json_string(text);
}

static void put_path(json_t *paths, const Location *location, const char *stored, const char *now)
{
    json_t *relative = now ? relative_path(location, now) : NULL;
    if (relative)
        json_object_set_new(paths, stored, relative);
}

static void put_document(json_t *paths, const Location *location, const Item *item)
{
    if (item->kind == ITEM_SCALAR && location_is_absolute(item->text) &&
        !json_object_get(paths, item->text))
        put_path(paths, location, item->text, unescape(location->arena, item->text, "/"));
    for (int i = 0; i < item->count; i++)
        put_document(paths, location, item->values[i]);
}

json_t *location_describe(const char *folder, const Item *document)
{
    ScratchArena arena = {0};
    Location location = location_open(&arena, folder);
    json_t *paths = json_object();
    put_document(paths, &location, document);
    /* Files that are written only once, such as parent.json, still name the earlier places. */
    const char *stored;
    json_t *relative;
    json_object_foreach (json_object_get(location.record, "paths"), stored, relative) {
        const char *moved = relocate(&location, stored);
        if (!json_object_get(paths, stored))
            put_path(paths, &location, stored, moved ? moved : unescape(&arena, stored, "/"));
    }
    json_t *inodes = json_array();
    for (int i = 0; i < location.depth; i++)
        json_array_append_new(inodes,
                              json_integer((json_int_t)location.ancestors[i].status.st_ino));
    const char *here = location.depth ? location.ancestors->path : "/";
    json_t *record = json_pack("{s:s, s:o, s:o}", "folder", location_item(&arena, here)->text,
                               "inodes", inodes, "paths", paths);
    json_decref(location.record);
    return record;
}

static const char *stated_parent(Arena *arena, const char *folder)
{
    json_auto_t *parent = read_json(folder, FILE_PARENT);
    const char *named = json_text_at(parent, "folder");
    const char *path = NULL;
    if (named)
        path = location_is_absolute(named) ? arena_format(arena, "%s", named)
                                           : arena_format(arena, "%s/%s", folder, named);
    return path;
}

json_t *location_describe_run(const char *folder, const Item *recipe)
{
    ScratchArena arena = {0};
    Item *all = item_new(&arena, ITEM_LIST);
    item_append(&arena, all, arena_copy(&arena, recipe, sizeof *recipe));
    const char *parent = stated_parent(&arena, folder);
    if (parent && !folder_has(folder, FILE_LOCATION))
        item_append(&arena, all, location_item(&arena, parent));
    return location_describe(folder, all);
}

const char *location_find(Arena *arena, const char *folder, const char *path)
{
    Location location = location_open(arena, folder);
    const char *moved = relocate(&location, location_item(arena, path)->text);
    json_decref(location.record);
    return moved ? moved : path;
}

static void apply(Item *item, const Location *location)
{
    const char *moved = item->kind == ITEM_SCALAR ? relocate(location, item->text) : NULL;
    if (moved)
        item->text = location_item(location->arena, moved)->text;
    for (int i = 0; i < item->count; i++)
        apply(item->values[i], location);
}

void location_apply(Item *document, Arena *arena, const char *folder)
{
    if (!folder_has(folder, FILE_LOCATION))
        return;
    Location location = location_open(arena, folder);
    apply(document, &location);
    json_decref(location.record);
}

const char *location_parent(Arena *arena, const char *folder)
{
    const char *parent = stated_parent(arena, folder);
    return parent ? location_find(arena, folder, parent) : NULL;
}

const char *location_note(Arena *arena, const char *folder)
{
    Location location = location_open(arena, folder);
    const char *note = NULL;
    const char *stored;
    json_t *relative;
    json_object_foreach (json_object_get(location.record, "paths"), stored, relative) {
        const char *moved = note ? NULL : relocate(&location, stored);
        if (moved && strcmp(location_item(arena, moved)->text, stored) != 0)
            note = arena_format(arena, "follow the project to its new place: %s is now %s", stored,
                                moved);
    }
    json_decref(location.record);
    return note;
}
