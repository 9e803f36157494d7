/* Paths between UTF-8 with slashes and what Windows takes. */
#include "base/os/files.h"
#include "base/os/platform.h"
#include "base/os/windows/win32.h"

#include <ctype.h>
#include <libgen.h>
#include <string.h>

#define VERBATIM L"\\\\?\\"
#define VERBATIM_SHARE VERBATIM L"UNC"

static bool is_separator(char letter)
{
    return letter == '/' || letter == '\\';
}

int path_root_length(const char *path)
{
    if (isalpha((unsigned char)path[0]) && path[1] == ':' && is_separator(path[2]))
        return 3;
    if (!is_separator(path[0]) || !is_separator(path[1]))
        return is_separator(path[0]);
    const char *end = path + 2;
    for (int part = 0; part < 2; part++) { /* the server and the share */
        end += strcspn(end, PATH_SEPARATORS);
        end += *end != '\0';
    }
    return (int)(end - path);
}

static bool refuse_path(DWORD code)
{
    SetLastError(code);
    return false;
}

bool wide_path(WidePath *wide, const char *path)
{
    if (strcmp(path, "/dev/null") == 0)
        path = "NUL";
    wchar_t given[PATH_MAX];
    wchar_t full[PATH_MAX];
    if (!MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, given, PATH_MAX))
        return false;
    DWORD length = GetFullPathNameW(given, PATH_MAX, full, NULL);
    if (!length || length >= PATH_MAX)
        return refuse_path(length ? ERROR_FILENAME_EXCED_RANGE : ERROR_INVALID_NAME);
    bool is_share = full[0] == '\\';
    bool is_device = is_share && (full[2] == '?' || full[2] == '.');
    /* It would name a hidden stream of another file. */
    if (!is_device && wcschr(full + 2, ':'))
        return refuse_path(ERROR_INVALID_NAME);
    /* A folder's limit leaves room for a name of 8.3 characters. */
    if (is_device || length < MAX_PATH - 12)
        wcscpy(wide->text, full);
    else
        wcscat(wcscpy(wide->text, is_share ? VERBATIM_SHARE : VERBATIM), full + is_share);
    return true;
}

static bool narrow_path(char *path, int room, wchar_t *wide)
{
    if (wcsncmp(wide, VERBATIM_SHARE L"\\", wcslen(VERBATIM_SHARE) + 1) == 0) {
        wide += wcslen(VERBATIM_SHARE) - 1;
        *wide = '\\';
    } else if (wcsncmp(wide, VERBATIM, wcslen(VERBATIM)) == 0) {
        wide += wcslen(VERBATIM);
    }
    for (wchar_t *at = wide; (at = wcschr(at, '\\'));)
        *at = '/';
    return WideCharToMultiByte(CP_UTF8, 0, wide, -1, path, room, NULL, NULL);
}

HANDLE path_handle(const char *path, DWORD flags)
{
    WidePath wide;
    if (!wide_path(&wide, path))
        return INVALID_HANDLE_VALUE;
    return CreateFileW(wide.text, FILE_READ_ATTRIBUTES, SHARE_ALL, NULL, OPEN_EXISTING,
                       FILE_FLAG_BACKUP_SEMANTICS | flags, NULL);
}

int path_fail(const char *path)
{
    win32_fail();
    if (errno != ENOENT)
        return -1;
    char parent[PATH_MAX];
    snprintf(parent, sizeof parent, "%s", path);
    DWORD attributes = INVALID_FILE_ATTRIBUTES;
    for (size_t length = SIZE_MAX;
         attributes == INVALID_FILE_ATTRIBUTES && strlen(parent) < length;) {
        length = strlen(parent);
        WidePath wide;
        if (wide_path(&wide, dirname(parent)))
            attributes = GetFileAttributesW(wide.text);
    }
    errno = attributes & FILE_ATTRIBUTE_DIRECTORY ? ENOENT : ENOTDIR;
    return -1;
}

static bool is_same_file(HANDLE one, HANDLE other)
{
    BY_HANDLE_FILE_INFORMATION a;
    BY_HANDLE_FILE_INFORMATION b;
    return GetFileInformationByHandle(one, &a) && GetFileInformationByHandle(other, &b) &&
           a.dwVolumeSerialNumber == b.dwVolumeSerialNumber &&
           a.nFileIndexHigh == b.nFileIndexHigh && a.nFileIndexLow == b.nFileIndexLow;
}

/* Takes the path within the volume, and tries each drive. */
static bool find_on_drives(char path[PATH_MAX], HANDLE file)
{
    struct {
        DWORD bytes;
        wchar_t text[PATH_MAX + 1];
    } name = {0};
    if (!GetFileInformationByHandleEx(file, FileNameInfo, &name, PATH_MAX * sizeof(wchar_t)) ||
        !narrow_path(path + 2, PATH_MAX - 2, name.text))
        return false;
    path[1] = ':';
    for (path[0] = 'Z'; path[0] >= 'C'; path[0]--) {
        HANDLE found = path_handle(path, 0);
        bool is_it = found != INVALID_HANDLE_VALUE && is_same_file(found, file);
        CloseHandle(found);
        if (is_it)
            return true;
    }
    return refuse_path(ERROR_PATH_NOT_FOUND);
}

bool handle_path(char path[PATH_MAX], HANDLE file)
{
    WidePath wide;
    DWORD length = GetFinalPathNameByHandleW(file, wide.text, PATH_MAX, VOLUME_NAME_DOS);
    if (length >= PATH_MAX)
        return refuse_path(ERROR_FILENAME_EXCED_RANGE);
    /* Wine's fails past 260 characters. */
    return length ? narrow_path(path, PATH_MAX, wide.text) : find_on_drives(path, file);
}

const char *path_at(char path[PATH_MAX], int folder, const char *name)
{
    if (folder == AT_FDCWD || path_root_length(name))
        return name;
    if (!handle_path(path, descriptor_handle(folder))) {
        win32_fail();
        return NULL;
    }
    PathText whole = folder_path(path, name);
    if (snprintf(path, PATH_MAX, "%s", whole.text) < PATH_MAX)
        return path;
    errno = ENAMETOOLONG;
    return NULL;
}

char *realpath(const char *path, char *resolved)
{
    HANDLE file = path_handle(path, 0);
    bool found = file != INVALID_HANDLE_VALUE && handle_path(resolved, file);
    if (!found)
        win32_fail();
    CloseHandle(file);
    return found ? resolved : NULL;
}

char *getcwd(char *path, int room)
{
    WidePath wide;
    if (GetCurrentDirectoryW(PATH_MAX, wide.text) && narrow_path(path, room, wide.text))
        return path;
    win32_fail();
    return NULL;
}

int chdir(const char *path)
{
    WidePath wide;
    return wide_path(&wide, path) && SetCurrentDirectoryW(wide.text) ? 0 : win32_fail();
}

char *dirname(char *path)
{
    char *root = path + path_root_length(path);
    char *end = root + strlen(root);
    while (end > root && is_separator(end[-1]))
        end--;
    while (end > root && !is_separator(end[-1]))
        end--;
    while (end > root && is_separator(end[-1]))
        end--;
    if (end == path)
        return ".";
    *end = '\0';
    return path;
}

const char *posix_temporary_folder(void)
{
    static _Thread_local char path[PATH_MAX];
    WidePath wide;
    if (!GetTempPathW(PATH_MAX, wide.text) || !narrow_path(path, sizeof path, wide.text))
        return ".";
    path[strlen(path) - 1] = '\0'; /* its last slash */
    return path;
}
