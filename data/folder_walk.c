#include "data/folder_walk.h"

#include "base/os/extensions.h"
#include "base/words.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

static int is_child(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static int by_bytes(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

/* Archivers, file servers and desktops leave these beside the user's files. Synology's @eaDir has
 * a thumbnail of each photo. */
static bool is_hidden(const char *name)
{
    static const char *const names[] = {"__MACOSX",
                                        "@eaDir",
                                        "#recycle",
                                        "#snapshot",
                                        "@Recycle",
                                        "@Recently-Snapshot",
                                        "$RECYCLE.BIN",
                                        "lost+found",
                                        "Thumbs.db",
                                        "desktop.ini",
                                        "System Volume Information",
                                        NULL};
    return name[0] == '.' || words_find(names, name) >= 0;
}

bool folder_walk(const FolderEntry *folder, FolderVisitor *visit, void *subject, Error *err)
{
    struct dirent **children;
    int count = scandir(folder->path, &children, is_child, by_bytes);
    if (count < 0)
        return refuse(err, "cannot list %s: %s", folder->path, strerror(errno));
    ScratchArena arena = {0};
    bool visited = true;
    for (int i = 0; i < count; i++) {
        const char *name = children[i]->d_name;
        char *path = ARENA_NEW(&arena, char, strlen(folder->path) + strlen(name) + 2);
        stpcpy(stpcpy(stpcpy(path, folder->path), "/"), name);
        FolderEntry entry = {folder, path, name, folder_entry_type(children[i]),
                             .is_hidden = is_hidden(name)};
        visited = visited && visit(&entry, subject, err);
        free(children[i]);
    }
    free((void *)children);
    return visited;
}
