#include "data/text/listing.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

typedef struct FolderWalk {
    Listing *listing;
    Arena *arena;
    FileSet others;
} FolderWalk;

void path_count_add(PathCount *paths, const char *path)
{
    if (paths->count++ == 0)
        paths->first = path;
}

const char *path_count_text(Arena *arena, PathCount paths)
{
    return paths.count > 1 ? arena_format(arena, "%s and %d more", paths.first, paths.count - 1)
                           : paths.first;
}

static int is_child(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static int by_bytes(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

static bool add_path(FolderWalk *walk, const char *path, const FileId *root, Error *err);

static bool add_folder(FolderWalk *walk, const char *path, FileId root, Error *err)
{
    struct dirent **entries;
    int count = scandir(path, &entries, is_child, by_bytes);
    if (count < 0)
        return refuse(err, "cannot list %s: %s", path, strerror(errno));
    bool added = true;
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        const char *entry = arena_format(walk->arena, "%s/%s", path, name);
        if (name[0] == '.' || strcmp(name, "__MACOSX") == 0)
            path_count_add(&walk->listing->hidden, entry);
        else if (added)
            added = add_path(walk, entry, &root, err);
        free(entries[i]);
    }
    free((void *)entries);
    return added;
}

/* `root` is NULL for a path of the source itself. A link that leads in a circle ends at the
 * system's limit on links in a path. */
static bool add_path(FolderWalk *walk, const char *path, const FileId *root, Error *err)
{
    Listing *listing = walk->listing;
    struct stat status;
    if (stat(path, &status) != 0)
        return refuse(err, "cannot read %s: %s", path, strerror(errno));
    FileId id = file_id(&status);
    if (root && file_set_has(&walk->others, id)) {
        path_count_add(&listing->left_out, path);
        return true;
    }
    if (S_ISDIR(status.st_mode))
        return add_folder(walk, path, root ? *root : id, err);
    ListedFile file = {path, status.st_size, id, root ? *root : id};
    ARENA_APPEND(walk->arena, listing->files, listing->count, file);
    return true;
}

bool listing_make(Listing *listing, const SplitFiles *source, const SplitFiles *others,
                  Arena *arena, Error *err)
{
    *listing = (Listing){0};
    if (source->path_count == 0)
        return refuse(err, "text has no images or labels; give a file, a folder or a list of them");
    FolderWalk walk = {.listing = listing, .arena = arena, .others.arena = arena};
    for (int i = 0; i < others->path_count; i++) {
        struct stat status;
        if (stat(others->paths[i].text, &status) == 0)
            file_set_add(&walk.others, file_id(&status));
    }
    for (int i = 0; i < source->path_count; i++) {
        int before = listing->count + listing->left_out.count;
        if (!add_path(&walk, source->paths[i].text, NULL, err))
            return false;
        if (listing->count + listing->left_out.count == before)
            return refuse(err, "the folder %s has no files", source->paths[i].text);
    }
    return true;
}

TextFiles listing_files(const Listing *listing, Arena *arena)
{
    const char **paths = ARENA_NEW(arena, const char *, listing->count);
    for (int i = 0; i < listing->count; i++)
        paths[i] = listing->files[i].path;
    return (TextFiles){.paths = paths, .count = listing->count};
}
