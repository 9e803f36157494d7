#include "cli/export/staging.h"

#include "base/os/extensions.h"
#include "base/os/files.h"
#include "base/os/temporary.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define FOLDER_STAGING ".lockstep-staging"
/* The names of the files being published, one to a line, the key file first. It tells them from
 * the user's own. */
#define FILE_JOURNAL ".lockstep-publishing"

static const char *in_out(Staging *staging, const char *name)
{
    return folder_file(&staging->arena, staging->out, name);
}

bool staging_was_interrupted(const char *out)
{
    return folder_has(out, FILE_JOURNAL);
}

static bool roll_back(Staging *staging, Error *err)
{
    char *names;
    if (!file_read_text(&names, &staging->arena, in_out(staging, FILE_JOURNAL), err))
        return false;
    for (const char *name; (name = string_split(&names, "\n"));) {
        if (!*name || path_name(name) != name)
            continue;
        if (unlink(in_out(staging, name)) != 0 && errno != ENOENT)
            return fail(err, "cannot remove %s: %s", in_out(staging, name), strerror(errno));
    }
    unlink(in_out(staging, FILE_JOURNAL));
    return true;
}

bool staging_open(Staging *staging, const char *out, Error *err)
{
    *staging = (Staging){.out = out, .lock = -1, .made_out = access(out, F_OK) != 0};
    if (!folder_make(out, err))
        return false;
    staging->lock = open(out, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (staging->lock < 0)
        return refuse(err, "cannot open %s: %s; choose another --out", out, strerror(errno));
    if (!file_lock(staging->lock, false) && errno == EWOULDBLOCK)
        return refuse(err, "another command is writing to %s; choose another --out", out);
    if (staging_was_interrupted(out) && !roll_back(staging, err))
        return false;
    staging->path = in_out(staging, FOLDER_STAGING);
    temporary_folder_remove(staging->path);
    return folder_make(staging->path, err);
}

/* The key file is the first. */
static bool list_files(FileNames *files, Staging *staging, const char *key_file, Error *err)
{
    Arena *arena = &staging->arena;
    FileNames staged;
    if (!folder_list(&staged, arena, staging->path, err))
        return false;
    ARENA_APPEND(arena, files->names, files->count, key_file);
    for (int i = 0; i < staged.count; i++)
        if (*staged.names[i] != '.' && strcmp(staged.names[i], key_file) != 0)
            ARENA_APPEND(arena, files->names, files->count, staged.names[i]);
    return true;
}

bool staging_publish(Staging *staging, const char *key_file, Error *err)
{
    FileNames files = {0};
    if (!list_files(&files, staging, key_file, err))
        return false;
    const char *journal = "";
    for (int i = 0; i < files.count; i++) {
        struct stat status;
        if (lstat(in_out(staging, files.names[i]), &status) == 0)
            return refuse(err, "%s already has a %s; choose another --out", staging->out,
                          files.names[i]);
        journal = arena_format(&staging->arena, "%s%s\n", journal, files.names[i]);
    }
    if (!file_replace(in_out(staging, FILE_JOURNAL), (Bytes){journal, strlen(journal)}, err))
        return false;
    for (int i = files.count - 1; i >= 0; i--) {
        const char *path = in_out(staging, files.names[i]);
        bool moved = rename(folder_file(&staging->arena, staging->path, files.names[i]), path) == 0;
        /* In this order on the disk too. Some network file systems cannot sync a folder. */
        if (!moved || (fsync(staging->lock) != 0 && errno != EINVAL))
            return fail(err, "cannot write %s: %s", path, strerror(errno));
    }
    staging->published = true;
    return true;
}

void staging_close(Staging *staging)
{
    fflush(stdout);
    temporary_folder_remove(staging->path);
    if (staging->published)
        unlink(in_out(staging, FILE_JOURNAL));
    if (staging->lock >= 0)
        close(staging->lock);
    if (!staging->published && staging->made_out && staging->path)
        rmdir(staging->out);
    arena_free(&staging->arena);
}
