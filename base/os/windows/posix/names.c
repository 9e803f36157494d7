/* Making, moving and removing files and folders. */
#include "base/os/files.h"
#include "base/os/system.h"
#include "base/os/windows/win32.h"

#include <libgen.h>
#include <string.h>

/* Virus scanners and indexers hold a new file for a moment. */
static const double patience_seconds = 5;

/* Unlike MoveFileEx, this replaces a file that is open, on NTFS. mingw 10 lacks the declarations.
 */
static bool replace_open_file(const WidePath *from, const WidePath *to)
{
    const FILE_INFO_BY_HANDLE_CLASS rename_info_ex = 22; /* FileRenameInfoEx */
    struct {
        DWORD flags;
        HANDLE root;
        DWORD bytes;
        WidePath name;
    } request = {FILE_RENAME_FLAG_REPLACE_IF_EXISTS | FILE_RENAME_FLAG_POSIX_SEMANTICS, NULL,
                 (DWORD)(wcslen(to->text) * sizeof(wchar_t)), *to};
    HANDLE file = CreateFileW(from->text, DELETE, SHARE_ALL, NULL, OPEN_EXISTING,
                              FILE_FLAG_WRITE_THROUGH, NULL);
    bool replaced = file != INVALID_HANDLE_VALUE &&
                    SetFileInformationByHandle(file, rename_info_ex, &request, sizeof request);
    CloseHandle(file);
    return replaced;
}

int rename(const char *path, const char *new_path)
{
    WidePath from;
    WidePath to;
    if (!wide_path(&from, path) || !wide_path(&to, new_path))
        return win32_fail();
    double deadline = system_seconds() + patience_seconds;
    while (!MoveFileExW(from.text, to.text, MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH)) {
        win32_fail();
        int cause = errno;
        bool may_be_held = cause == EACCES || cause == EBUSY;
        if (may_be_held && path_is_folder(new_path))
            cause = EISDIR;
        else if (may_be_held && replace_open_file(&from, &to))
            return 0;
        errno = cause;
        if (!may_be_held || cause == EISDIR || system_seconds() > deadline)
            return -1;
        system_sleep(0.02);
    }
    return 0;
}

int renameat(int folder, const char *name, int new_folder, const char *new_name)
{
    char rooms[2][PATH_MAX];
    const char *from = path_at(rooms[0], folder, name);
    const char *to = path_at(rooms[1], new_folder, new_name);
    return from && to ? rename(from, to) : -1;
}

int unlink(const char *path)
{
    WidePath wide;
    return wide_path(&wide, path) && DeleteFileW(wide.text) ? 0 : win32_fail();
}

int rmdir(const char *path)
{
    WidePath wide;
    return wide_path(&wide, path) && RemoveDirectoryW(wide.text) ? 0 : win32_fail();
}

int remove(const char *path)
{
    return path_is_folder(path) ? rmdir(path) : unlink(path);
}

int mkdir(const char *path, mode_t mode)
{
    (void)mode;
    WidePath wide;
    return wide_path(&wide, path) && CreateDirectoryW(wide.text, NULL) ? 0 : path_fail(path);
}

char *mkdtemp(char *pattern)
{
    char *digits = pattern + strlen(pattern) - strlen("XXXXXX");
    for (unsigned number = GetCurrentProcessId() * 4099;; number++) {
        snprintf(digits, sizeof "XXXXXX", "%06x", number & 0xffffff);
        if (mkdir(pattern, 0700) == 0)
            return pattern;
        if (errno != EEXIST)
            return NULL;
    }
}

int symlink(const char *target, const char *link)
{
    ScratchArena arena = {0};
    if (!path_root_length(target))
        target = folder_file(&arena, dirname(arena_format(&arena, "%s", link)), target);
    WidePath from;
    WidePath to;
    bool made = wide_path(&from, target) && wide_path(&to, link) &&
                (CreateHardLinkW(to.text, from.text, NULL) || MoveFileW(from.text, to.text));
    return made ? 0 : win32_fail();
}
