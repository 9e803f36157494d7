#include "base/os/extensions.h"

#include "base/memory.h"
#include "base/os/files.h"
#include "base/os/windows/win32.h"
#include "base/shape.h"

#include <dirent.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <malloc.h>
#include <string.h>

/* A lock bars readers too, so it is on a byte that no file has. */
static const OVERLAPPED locked_byte = {.OffsetHigh = INT32_MAX};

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
    char *first = *rest;
    *rest = first ? strpbrk(first, delimiters) : NULL;
    if (*rest)
        *(*rest)++ = '\0';
    return first;
}

bool string_contains_any_case(const char *text, const char *part)
{
    size_t length = strlen(part);
    for (; strncasecmp(text, part, length) != 0; text++)
        if (!*text)
            return false;
    return true;
}

typedef struct Sorting {
    size_t size;
    int (*compare)(const void *first, const void *second, void *context);
    void *context;
    char *spare;
} Sorting;

static void merge_sort(const Sorting *sorting, char *items, size_t count)
{
    if (count < 2)
        return;
    size_t size = sorting->size;
    size_t half = count / 2 * size;
    char *right = items + half;
    const char *end = items + count * size;
    merge_sort(sorting, items, count / 2);
    merge_sort(sorting, right, count - count / 2);
    char *left = memcpy(sorting->spare, items, half);
    for (; left < sorting->spare + half; items += size) {
        bool is_left = right == end || sorting->compare(left, right, sorting->context) <= 0;
        char **next = is_left ? &left : &right;
        memcpy(items, *next, size);
        *next += size;
    }
}

/* Stable, as glibc's is. The C library's would order equal items otherwise. */
void sort_with(void *items, size_t count, size_t size,
               int (*compare)(const void *first, const void *second, void *context), void *context)
{
    Sorting sorting = {size, compare, context, memory_require(count / 2 * size + 1)};
    merge_sort(&sorting, items, count);
    free(sorting.spare);
}

/* A folder has no bytes to lock. A mutex stands in for it, until the thread ends. */
static bool folder_lock(const struct stat *folder, bool wait)
{
    ShortText name = short_text("Global\\lockstep-%x-%" PRIx64, folder->st_dev, folder->st_ino);
    HANDLE mutex = CreateMutexA(NULL, FALSE, name.text);
    errno = EWOULDBLOCK;
    return mutex && WaitForSingleObject(mutex, wait ? INFINITE : 0) != WAIT_TIMEOUT;
}

bool file_lock(int descriptor, bool wait)
{
    struct stat status;
    if (fstat(descriptor, &status) == 0 && S_ISDIR(status.st_mode))
        return folder_lock(&status, wait);
    OVERLAPPED place = locked_byte;
    DWORD flags = LOCKFILE_EXCLUSIVE_LOCK | (wait ? 0 : LOCKFILE_FAIL_IMMEDIATELY);
    return LockFileEx(descriptor_handle(descriptor), flags, 0, 1, 0, &place) || !win32_fail();
}

void file_unlock(int descriptor)
{
    OVERLAPPED place = locked_byte;
    UnlockFileEx(descriptor_handle(descriptor), 0, 1, 0, &place);
}

mode_t folder_entry_type(const struct dirent *entry)
{
    return entry->d_type;
}

void *aligned_new(size_t alignment, size_t bytes)
{
    return _aligned_malloc(bytes, alignment);
}

void aligned_free(void *memory)
{
    _aligned_free(memory);
}

/* They take a privilege that users do not have. */
void pages_prefer_huge(void *memory, size_t bytes)
{
    (void)memory, (void)bytes;
}

/* Unlocking pages that are not locked takes them out of the working set. */
void pages_release(const void *memory, size_t bytes)
{
    VirtualUnlock((void *)memory, bytes);
}

const char *library_file_of(const void *symbol)
{
    static _Thread_local char file[PATH_MAX];
    DWORD flags =
        GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
    HMODULE library;
    bool found = GetModuleHandleExA(flags, symbol, &library) &&
                 GetModuleFileNameA(library, file, sizeof file);
    return found ? file : NULL;
}

/* All libraries search the same folders. */
const char *library_locate(Arena *arena, const char *name, const char *asker, const char *detour)
{
    (void)arena, (void)asker, (void)detour;
    return name;
}

const char *usual_cache_folder(Arena *arena)
{
    const char *folder = getenv("LOCALAPPDATA");
    return folder && *folder ? path_with_slashes(arena, folder) : NULL;
}

int terminal_columns(int descriptor)
{
    CONSOLE_SCREEN_BUFFER_INFO screen;
    if (!GetConsoleScreenBufferInfo(descriptor_handle(descriptor), &screen))
        return 0;
    return screen.srWindow.Right - screen.srWindow.Left + 1;
}
