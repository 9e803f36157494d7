/* stat and its kin. */
#include "base/os/windows/win32.h"

#include <string.h>
#include <xxhash.h>

static int64_t join(DWORD high, DWORD low)
{
    return (int64_t)((uint64_t)high << 32 | low);
}

/* Windows counts tenths of a microsecond since 1601. */
static struct timespec unix_time(FILETIME time)
{
    const int64_t ticks_per_second = 10000000;
    const int64_t seconds_before_1970 = 11644473600;
    int64_t ticks = join(time.dwHighDateTime, time.dwLowDateTime);
    return (struct timespec){ticks / ticks_per_second - seconds_before_1970,
                             (long)(ticks % ticks_per_second) * 100};
}

/* Other reparse points, such as the files of a cloud drive, are what they seem. */
static bool is_link(HANDLE file)
{
    FILE_ATTRIBUTE_TAG_INFO tag;
    return GetFileInformationByHandleEx(file, FileAttributeTagInfo, &tag, sizeof tag) &&
           (tag.FileAttributes & FILE_ATTRIBUTE_REPARSE_POINT) &&
           IsReparseTagNameSurrogate(tag.ReparseTag);
}

static int describe(struct stat *status, HANDLE file)
{
    DWORD type = GetFileType(file);
    if (type == FILE_TYPE_CHAR || type == FILE_TYPE_PIPE) {
        *status = (struct stat){.st_mode = type == FILE_TYPE_CHAR ? S_IFCHR : S_IFIFO};
        return 0;
    }
    BY_HANDLE_FILE_INFORMATION about;
    if (!GetFileInformationByHandle(file, &about))
        return win32_fail();
    bool is_folder = about.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY;
    bool is_writable = is_folder || !(about.dwFileAttributes & FILE_ATTRIBUTE_READONLY);
    *status = (struct stat){
        .st_dev = about.dwVolumeSerialNumber,
        .st_ino = join(about.nFileIndexHigh, about.nFileIndexLow),
        .st_mode = (is_folder ? S_IFDIR : S_IFREG) | S_IRUSR | (is_writable ? S_IWUSR : 0),
        .st_nlink = about.nNumberOfLinks,
        .st_size = join(about.nFileSizeHigh, about.nFileSizeLow),
        .st_mtim = unix_time(about.ftLastWriteTime),
    };
    /* Some network drives number no files, which would then all be one. */
    char path[PATH_MAX];
    if ((status->st_ino == 0 || status->st_ino == UINT64_MAX) && handle_path(path, file))
        status->st_ino = XXH3_64bits(path, strlen(path));
    return 0;
}

int fstat(int descriptor, struct stat *status)
{
    return describe(status, descriptor_handle(descriptor));
}

int fstatat(int folder, const char *name, struct stat *status, int flags)
{
    char room[PATH_MAX];
    const char *path = path_at(room, folder, name);
    if (!path)
        return -1;
    bool follows = !(flags & AT_SYMLINK_NOFOLLOW);
    HANDLE file = path_handle(path, follows ? 0 : FILE_FLAG_OPEN_REPARSE_POINT);
    if (file == INVALID_HANDLE_VALUE)
        return path_fail(path);
    int result = describe(status, file);
    if (result == 0 && !follows && is_link(file))
        status->st_mode = S_IFLNK;
    CloseHandle(file);
    return result;
}

int stat(const char *path, struct stat *status)
{
    return fstatat(AT_FDCWD, path, status, 0);
}

int lstat(const char *path, struct stat *status)
{
    return fstatat(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);
}

int faccessat(int folder, const char *name, int mode, int flags)
{
    struct stat status = {0};
    if (fstatat(folder, name, &status, flags) != 0)
        return -1;
    if (!(mode & W_OK) || status.st_mode & S_IWUSR)
        return 0;
    errno = EACCES;
    return -1;
}

int access(const char *path, int mode)
{
    return faccessat(AT_FDCWD, path, mode, 0);
}
