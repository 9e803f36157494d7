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

int terminal_columns(int descriptor)
{
    struct winsize size = {0};
    ioctl(descriptor, TIOCGWINSZ, &size);
    return size.ws_col;
}
