#include "data/sources/image_paths.h"

#include "data/sources/image_scan.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

static bool is_file(FoundImage *found)
{
    errno = ENOENT;
    return stat(found->path.text, &found->status) == 0 && S_ISREG(found->status.st_mode);
}

/* Annotations often lie beside an image, under its name. */
static bool add_stem(ImageFinder *finder, const char *path, Error *err)
{
    const char *suffix = path_suffix(path);
    ImageKind kind = image_kind_by_name(path);
    if (*suffix && kind == IMAGE_NONE && !image_kind_of(&kind, AT_FDCWD, path, err))
        return fail_within(err, "%s", path);
    if (kind == IMAGE_NONE)
        return true;
    Bytes stem = {path, strlen(path) - strlen(suffix)};
    suffix = arena_format(&finder->arena, "%s", suffix);
    int64_t known = string_map_find(&finder->stems, stem);
    if (known != ABSENT) {
        finder->matches[known].other_suffix = suffix;
        return true;
    }
    ARENA_APPEND(&finder->arena, finder->matches, finder->match_count,
                 ((struct StemMatch){.suffix = suffix}));
    return string_map_add(&finder->stems, stem, finder->match_count - 1, err);
}

/* Each folder is listed once, so the work is linear in the rows and the files. */
static bool list_folder_of(ImageFinder *finder, const char *path, Error *err)
{
    ScratchArena arena = {0};
    Bytes start = {path, path_name(path) - path};
    if (string_map_find(&finder->folders, start) != ABSENT)
        return true;
    const char *folder = arena_format(&arena, "%.*s", (int)start.size, path);
    FileNames files = {0};
    if (path_is_folder(folder) && !folder_list(&files, &arena, folder, err))
        return false;
    for (int i = 0; i < files.count; i++)
        if (!add_stem(finder, arena_format(&arena, "%s%s", folder, files.names[i]), err))
            return false;
    return string_map_add(&finder->folders, start, 0, err);
}

static bool add_suffix(FoundImage *found, ImageFinder *finder, Error *err)
{
    char *path = found->path.text;
    size_t length = strlen(path);
    if (!list_folder_of(finder, path, err))
        return false;
    int64_t known = string_map_find(&finder->stems, (Bytes){path, length});
    if (known == ABSENT)
        return true;
    struct StemMatch match = finder->matches[known];
    if (match.other_suffix)
        return refuse(err,
                      "%s may be the %s or the %s file of that name; give the suffix in the table, "
                      "or remove one",
                      path, match.suffix, match.other_suffix);
    snprintf(path + length, sizeof found->path.text - length, "%s", match.suffix);
    return true;
}

static PathText path_from(const char *folder, const char *name)
{
    if (!path_root_length(name))
        return folder_path(folder, name);
    PathText path;
    snprintf(path.text, sizeof path.text, "%s", name);
    return path;
}

bool image_find(FoundImage *found, ImageFinder *finder, const char *folder, const char *name,
                Error *err)
{
    found->path = path_from(folder, name);
    if (is_file(found))
        return true;
    ScratchArena arena = {0};
    char *slashed = arena_format(&arena, "%s", name);
    for (char *at = strchr(slashed, '\\'); at; at = strchr(at, '\\'))
        *at = '/';
    found->path = path_from(folder, slashed);
    if (is_file(found))
        return true;
    if (!add_suffix(found, finder, err))
        return false;
    if (is_file(found))
        return true;
    if (errno_is_transient(errno))
        return fail(err, "cannot read %s: %s", found->path.text, strerror(errno));
    return refuse(err,
                  "there is no image file %s (%s); correct the row, or set data.root to the folder "
                  "that the paths start from",
                  found->path.text, strerror(errno));
}

void image_finder_release(ImageFinder *finder)
{
    string_map_free(&finder->folders);
    string_map_free(&finder->stems);
    arena_free(&finder->arena);
}
