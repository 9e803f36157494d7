/* Listing folders. */
#include "base/memory.h"
#include "base/os/files.h"
#include "base/os/windows/win32.h"

#include <dirent.h>
#include <fnmatch.h>
#include <glob.h>
#include <string.h>

struct Directory {
    HANDLE search;
    WIN32_FIND_DATAW found;
    bool is_unread; /* `found` */
    struct dirent entry;
};

DIR *opendir(const char *path)
{
    DIR folder = {INVALID_HANDLE_VALUE, .is_unread = true};
    WidePath pattern;
    if (wide_path(&pattern, folder_path(path, "*").text))
        folder.search = FindFirstFileExW(pattern.text, FindExInfoBasic, &folder.found,
                                         FindExSearchNameMatch, NULL, FIND_FIRST_EX_LARGE_FETCH);
    if (folder.search != INVALID_HANDLE_VALUE)
        return memcpy(MEMORY_NEW(DIR), &folder, sizeof folder);
    path_fail(folder_path(path, "*").text);
    return NULL;
}

struct dirent *readdir(DIR *folder)
{
    if (!folder->is_unread && !FindNextFileW(folder->search, &folder->found)) {
        if (GetLastError() != ERROR_NO_MORE_FILES)
            win32_fail();
        return NULL;
    }
    folder->is_unread = false;
    struct dirent *entry = &folder->entry;
    WideCharToMultiByte(CP_UTF8, 0, folder->found.cFileName, -1, entry->d_name,
                        sizeof entry->d_name, NULL, NULL);
    DWORD attributes = folder->found.dwFileAttributes;
    entry->d_type = attributes & FILE_ATTRIBUTE_REPARSE_POINT ? 0
                    : attributes & FILE_ATTRIBUTE_DIRECTORY   ? S_IFDIR
                                                              : S_IFREG;
    return entry;
}

int closedir(DIR *folder)
{
    FindClose(folder->search);
    free(folder);
    return 0;
}

int alphasort(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

int scandir(const char *path, struct dirent ***entries, int (*admits)(const struct dirent *),
            int (*compare)(const struct dirent **, const struct dirent **))
{
    DIR *folder = opendir(path);
    if (!folder)
        return -1;
    ScratchArena arena = {0};
    struct dirent **found = NULL;
    int count = 0;
    for (const struct dirent *entry; errno = 0, entry = readdir(folder);) {
        size_t bytes = offsetof(struct dirent, d_name) + strlen(entry->d_name) + 1;
        if (admits(entry))
            ARENA_APPEND(&arena, found, count, memcpy(memory_require(bytes), entry, bytes));
    }
    int cause = errno;
    closedir(folder);
    if (cause) {
        while (count--)
            free(found[count]);
        errno = cause;
        return -1;
    }
    qsort(found, count, sizeof *found, (int (*)(const void *, const void *))compare);
    *entries = memory_require((count + 1) * sizeof *found);
    for (int i = 0; i < count; i++)
        (*entries)[i] = found[i];
    return count;
}

/* `start` is empty or ends in a slash. */
static void expand(glob_t *matches, const char *start, const char *pattern)
{
    Arena *arena = &matches->arena;
    int length = (int)strcspn(pattern, "/");
    const char *part = arena_format(arena, "%.*s", length, pattern);
    bool is_literal = !strpbrk(part, "*?[");
    FileNames files = {&part, 1};
    if (!is_literal)
        folder_list(&files, arena, *start ? start : ".", &(Error){0});
    for (int i = 0; i < files.count; i++) {
        if (!is_literal && fnmatch(part, files.names[i], FNM_PERIOD) != 0)
            continue;
        char *path = arena_format(arena, "%s%s%.1s", start, files.names[i], pattern + length);
        if (pattern[length])
            expand(matches, path, pattern + length + 1);
        else if (file_exists(path))
            ARENA_APPEND(arena, matches->gl_pathv, matches->gl_pathc, path);
    }
}

static int by_bytes(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

int glob(const char *pattern, int flags, void *on_error, glob_t *matches)
{
    (void)flags, (void)on_error;
    *matches = (glob_t){0};
    pattern = path_with_slashes(&matches->arena, pattern);
    int root = path_root_length(pattern);
    expand(matches, arena_format(&matches->arena, "%.*s", root, pattern), pattern + root);
    qsort(matches->gl_pathv, matches->gl_pathc, sizeof *matches->gl_pathv, by_bytes);
    return matches->gl_pathc ? 0 : GLOB_NOMATCH;
}

void globfree(glob_t *matches)
{
    arena_free(&matches->arena);
}
