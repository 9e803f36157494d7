#include "data/text/listing.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

typedef struct Listing {
    Arena *arena;
    const char **paths;
    int count;
} Listing;

static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.' && strcmp(entry->d_name, "__MACOSX") != 0;
}

static int by_bytes(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

/* A link that leads in a circle ends at the system's limit on links in a path. */
static bool add_path(Listing *listing, const char *path, Error *err)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return refuse(err, "cannot read %s: %s", path, strerror(errno));
    if (!S_ISDIR(status.st_mode)) {
        ARENA_APPEND(listing->arena, listing->paths, listing->count, path);
        return true;
    }
    struct dirent **entries;
    int count = scandir(path, &entries, is_visible, by_bytes);
    if (count < 0)
        return refuse(err, "cannot list %s: %s", path, strerror(errno));
    bool added = true;
    for (int i = 0; i < count; i++) {
        const char *entry = arena_format(listing->arena, "%s/%s", path, entries[i]->d_name);
        added = added && add_path(listing, entry, err);
        free(entries[i]);
    }
    free((void *)entries);
    return added;
}

bool listing_make(TextFiles *files, const Source *source, Arena *arena, Error *err)
{
    if (source->path_count == 0)
        return refuse(err, "text has no images or labels; give a file, a folder or a list of them");
    Listing listing = {.arena = arena};
    for (int i = 0; i < source->path_count; i++) {
        int before = listing.count;
        if (!add_path(&listing, source->paths[i].text, err))
            return false;
        if (listing.count == before)
            return refuse(err, "the folder %s has no files", source->paths[i].text);
    }
    files->paths = listing.paths;
    files->count = listing.count;
    return true;
}
