/* Finds and removes the caches of a folder, which may hold other files too. */
#include "base/os/extensions.h"
#include "base/os/files.h"
#include "data/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { KEY_DIGITS = 16 };

static const struct {
    const char *extension;
    const char *contents;
} kinds[] = {
    {"images", "decoded images"},    {"pack", "a table's images"}, {"tokens", "tokens"},
    {"tokenizer.json", "tokenizer"}, {"split", "held-out text"},   {"copies", "hashes of images"},
};

/* Of the files that make up a cache. The lock is last. */
static const char *const suffixes[] = {"", ".partial", ".sum", ".lock"};

/* False for a file that is no part of a cache. */
static bool identify(ListedCache *entry, Arena *arena, const char *file)
{
    if (strspn(file, "0123456789abcdef") != KEY_DIGITS)
        return false;
    for (int kind = 0; kind < COUNT_OF(kinds); kind++) {
        const char *name = arena_format(arena, "%.*s.%s", KEY_DIGITS, file, kinds[kind].extension);
        *entry = (ListedCache){name, .contents = kinds[kind].contents};
        for (int i = 0; i < COUNT_OF(suffixes); i++)
            if (strcmp(file, arena_format(arena, "%s%s", name, suffixes[i])) == 0)
                return true;
    }
    return false;
}

static int oldest_first(const void *first, const void *second)
{
    const ListedCache *a = first;
    const ListedCache *b = second;
    return a->made != b->made ? (a->made < b->made ? -1 : 1) : strcmp(a->name, b->name);
}

bool cache_list(CacheList *entries, Arena *arena, const char *folder, Error *err)
{
    *entries = (CacheList){0};
    FileNames files;
    if (!folder_list(&files, arena, folder, err))
        return false;
    for (int i = 0; i < files.count; i++) {
        ListedCache found;
        struct stat status;
        if (!identify(&found, arena, files.names[i]) ||
            lstat(folder_path(folder, files.names[i]).text, &status) != 0 ||
            !S_ISREG(status.st_mode))
            continue;
        if (!entries->count || strcmp(entries->items[entries->count - 1].name, found.name) != 0)
            ARENA_APPEND(arena, entries->items, entries->count, found);
        ListedCache *entry = &entries->items[entries->count - 1];
        entry->bytes += status.st_size;
        entry->made = larger(entry->made, status.st_mtim.tv_sec);
    }
    if (entries->count)
        qsort(entries->items, entries->count, sizeof *entries->items, oldest_first);
    return true;
}

bool cache_remove(bool *is_removed, const char *folder, const ListedCache *entry, Error *err)
{
    ScratchArena arena = {0};
    const char *path = folder_file(&arena, folder, entry->name);
    int lock = open(arena_format(&arena, "%s.lock", path), O_RDWR | O_CLOEXEC);
    *is_removed = lock < 0 || file_lock(lock, false);
    bool done = true;
    for (int i = 0; done && *is_removed && i < COUNT_OF(suffixes); i++) {
        const char *file = arena_format(&arena, "%s%s", path, suffixes[i]);
        done = unlink(file) == 0 || errno == ENOENT ||
               fail(err, "cannot remove %s: %s", file, strerror(errno));
    }
    if (lock >= 0)
        close(lock);
    return done;
}
