#include "base/os/extensions.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

bool glob_matches(const char *pattern, const char *text)
{
    return fnmatch(pattern, text, FNM_EXTMATCH) == 0;
}

bool glob_matches_any_case(const char *pattern, const char *text)
{
    return fnmatch(pattern, text, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

char *string_split(char **rest, const char *delimiters)
{
    return strsep(rest, delimiters);
}

bool string_contains_any_case(const char *text, const char *part)
{
    return strcasestr(text, part) != NULL;
}

void sort_with(void *items, size_t count, size_t size,
               int (*compare)(const void *first, const void *second, void *context), void *context)
{
    qsort_r(items, count, size, compare, context);
}

bool file_lock(int descriptor, bool wait)
{
    return TEMP_FAILURE_RETRY(flock(descriptor, wait ? LOCK_EX : LOCK_EX | LOCK_NB)) == 0;
}

void file_unlock(int descriptor)
{
    flock(descriptor, LOCK_UN);
}

mode_t folder_entry_type(const struct dirent *entry)
{
    return DTTOIF(entry->d_type);
}

void *aligned_new(size_t alignment, size_t bytes)
{
    void *memory;
    return posix_memalign(&memory, alignment, bytes) == 0 ? memory : NULL;
}

void aligned_free(void *memory)
{
    free(memory);
}

void pages_prefer_huge(void *memory, size_t bytes)
{
    madvise(memory, bytes, MADV_HUGEPAGE);
}

void pages_release(const void *memory, size_t bytes)
{
    madvise((void *)memory, bytes, MADV_DONTNEED);
}

const char *library_file_of(const void *symbol)
{
    Dl_info found;
    return dladdr(symbol, &found) ? found.dli_fname : NULL;
}

/* The folders that a library's own dlopen would try, in order; NULL if that is not known. */
static const Dl_serinfo *search_path(Arena *arena, const char *file)
{
    void *library = dlopen(file, RTLD_LAZY | RTLD_NOLOAD);
    if (!library)
        return NULL;
    Dl_serinfo size;
    Dl_serinfo *path = NULL;
    if (dlinfo(library, RTLD_DI_SERINFOSIZE, &size) == 0) {
        path = arena_allocate(arena, size.dls_size);
        *path = size;
        path = dlinfo(library, RTLD_DI_SERINFO, path) == 0 ? path : NULL;
    }
    dlclose(library);
    return path;
}

const char *library_locate(Arena *arena, const char *name, const char *asker, const char *detour)
{
    const char *const steps[] = {"", detour};
    const Dl_serinfo *path = search_path(arena, asker);
    for (int step = 0; path && step < COUNT_OF(steps); step++) {
        const Dl_serpath *folders = path->dls_serpath;
        for (unsigned i = 0; i < path->dls_cnt; i++) {
            const char *file =
                arena_format(arena, "%s/%s%s", folders[i].dls_name, steps[step], name);
            if (access(file, R_OK) == 0)
                return file;
        }
    }
    return name;
}

const char *usual_cache_folder(Arena *arena)
{
    const char *home = getenv("HOME");
    return home && *home ? arena_format(arena, "%s/.cache", home) : NULL;
}

int terminal_columns(int descriptor)
{
    struct winsize size = {0};
    ioctl(descriptor, TIOCGWINSZ, &size);
    return size.ws_col;
}
