#include "data/text/listing.h"

#include "data/folder_walk.h"

#include <errno.h>
#include <glob.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

typedef struct ListingWalk {
    Listing *listing;
    Arena *arena;
    FileSet others;
    FileFilter *admits;
    FileId root; /* of the stated path that is being walked */
} ListingWalk;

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

/* A link that leads in a circle ends at the system's limit on links in a path. */
static bool add_entry(FolderEntry *entry, void *subject, Error *err)
{
    ListingWalk *walk = subject;
    Listing *listing = walk->listing;
    const char *path = arena_format(walk->arena, "%s", entry->path);
    if (entry->is_hidden) {
        path_count_add(&listing->hidden, path);
        return true;
    }
    struct stat status;
    if (stat(path, &status) != 0)
        return refuse(err, "cannot read %s: %s", path, strerror(errno));
    FileId id = file_id(&status);
    if (!entry->parent) {
        walk->root = id;
    } else if (file_set_has(&walk->others, id)) {
        path_count_add(&listing->left_out, path);
        return true;
    }
    if (S_ISDIR(status.st_mode))
        return folder_walk(entry, add_entry, walk, err);
    if (entry->parent && walk->admits && !walk->admits(path)) {
        path_count_add(&listing->foreign, path);
        return true;
    }
    ListedFile file = {path, status.st_size, id, walk->root};
    ARENA_APPEND(walk->arena, listing->files, listing->count, file);
    return true;
}

bool path_is_pattern(const char *path)
{
    return strpbrk(path, "*?[") && !file_exists(path);
}

/* A pattern's matches count as the entries of a folder. */
static bool add_path(ListingWalk *walk, const char *path, Error *err)
{
    FolderEntry stated = {.path = path};
    if (!path_is_pattern(path))
        return add_entry(&stated, walk, err);
    walk->root = (FileId){.inode = (ino_t)XXH3_64bits(path, strlen(path))};
    glob_t matches = {0};
    bool added = glob(path, 0, NULL, &matches) == 0 || refuse(err, "no file matches %s", path);
    for (size_t i = 0; added && i < matches.gl_pathc; i++)
        added =
            add_entry(&(FolderEntry){.path = matches.gl_pathv[i], .parent = &stated}, walk, err);
    globfree(&matches);
    return added;
}

bool listing_make(Listing *listing, const SplitFiles *source, const SplitFiles *others,
                  FileFilter *admits, Arena *arena, Error *err)
{
    *listing = (Listing){0};
    if (source->path_count == 0)
        return refuse(err,
                      "this format has no file of labels; give a file, a folder or a list of them");
    ListingWalk walk = {
        .listing = listing, .arena = arena, .others.arena = arena, .admits = admits};
    for (int i = 0; i < others->path_count; i++) {
        struct stat status;
        if (stat(others->paths[i].text, &status) == 0)
            file_set_add(&walk.others, file_id(&status));
    }
    for (int i = 0; i < source->path_count; i++) {
        int before = listing->count + listing->left_out.count;
        if (!add_path(&walk, source->paths[i].text, err))
            return false;
        if (listing->count + listing->left_out.count == before)
            return refuse(err, "the folder %s has no files%s", source->paths[i].text,
                          listing->foreign.count ? " of this format" : "");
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
