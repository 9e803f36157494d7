/* Opening, reading, writing and mapping files. The descriptors are the C library's. */
#include "base/os/files.h"
#include "base/os/windows/win32.h"

#include <string.h>
#include <sys/mman.h>
#include <zlib.h>

enum { MOST_BYTES_AT_ONCE = 1 << 30 };

static DWORD disposition(int flags)
{
    if (flags & O_CREAT)
        return flags & O_EXCL ? CREATE_NEW : OPEN_ALWAYS;
    return OPEN_EXISTING;
}

static HANDLE create(const char *path, int flags)
{
    WidePath wide;
    if (!wide_path(&wide, path))
        return INVALID_HANDLE_VALUE;
    bool writes = flags & (O_WRONLY | O_RDWR);
    DWORD access = (writes ? GENERIC_WRITE : 0) | (flags & O_WRONLY ? 0 : GENERIC_READ);
    /* An open folder keeps its name, which is then as good as Linux's /proc/self/fd/N. */
    DWORD sharing = flags & O_DIRECTORY ? SHARE_ALL & ~FILE_SHARE_DELETE : SHARE_ALL;
    DWORD options = (writes ? 0 : FILE_FLAG_BACKUP_SEMANTICS) |
                    (flags & O_NOFOLLOW ? FILE_FLAG_OPEN_REPARSE_POINT : 0);
    SECURITY_ATTRIBUTES security = {sizeof security, .bInheritHandle = !(flags & O_CLOEXEC)};
    return CreateFileW(wide.text, access | FILE_READ_ATTRIBUTES, sharing, &security,
                       disposition(flags), options, NULL);
}

static bool prepare(int descriptor, int flags)
{
    struct stat status;
    if (!(flags & (O_DIRECTORY | O_TRUNC | O_APPEND)))
        return true;
    if (fstat(descriptor, &status) != 0)
        return false;
    if (flags & O_DIRECTORY) {
        errno = ENOTDIR;
        return S_ISDIR(status.st_mode);
    }
    if (!S_ISREG(status.st_mode))
        return true;
    /* The seek is for a child, which gets the handle without O_APPEND. */
    return (flags & O_TRUNC ? ftruncate(descriptor, 0) : lseek(descriptor, 0, SEEK_END)) >= 0;
}

int open(const char *path, int flags, ...)
{
    HANDLE file = create(path, flags);
    if (file == INVALID_HANDLE_VALUE) {
        path_fail(path);
        if (errno == EACCES)
            errno = path_is_folder(path) && flags & (O_WRONLY | O_RDWR) ? EISDIR : EACCES;
        return -1;
    }
    int descriptor = _open_osfhandle((intptr_t)file, flags & (O_APPEND | O_CLOEXEC));
    if (descriptor >= 0 && prepare(descriptor, flags))
        return descriptor;
    if (descriptor >= 0)
        close(descriptor);
    else
        CloseHandle(file);
    return -1;
}

int openat(int folder, const char *name, int flags, ...)
{
    char room[PATH_MAX];
    const char *path = path_at(room, folder, name);
    return path ? open(path, flags) : -1;
}

FILE *fopen(const char *path, const char *mode)
{
    bool updates = strchr(mode, '+');
    int flags = updates ? O_RDWR : *mode == 'r' ? O_RDONLY : O_WRONLY;
    if (*mode != 'r')
        flags |= O_CREAT | (*mode == 'a' ? O_APPEND : O_TRUNC) | (strchr(mode, 'x') ? O_EXCL : 0);
    int descriptor = open(path, flags | O_CLOEXEC);
    if (descriptor < 0)
        return NULL;
    FILE *file = fdopen(descriptor, (char[]){*mode, 'b', updates ? '+' : '\0', '\0'});
    if (!file)
        close(descriptor);
    return file;
}

/* zlib's would not call our open. Only for reading. */
gzFile gzopen(const char *path, const char *mode)
{
    if (path_is_folder(path)) {
        errno = EISDIR;
        return NULL;
    }
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    gzFile file = descriptor < 0 ? NULL : gzdopen(descriptor, mode);
    if (descriptor >= 0 && !file)
        close(descriptor);
    return file;
}

int temporary_file_open(void)
{
    char path[MAX_PATH];
    if (!GetTempFileNameA(P_tmpdir, "lck", 0, path))
        return win32_fail();
    return _open(path, O_RDWR | O_BINARY | O_CLOEXEC | _O_TEMPORARY | _O_SHORT_LIVED);
}

/* Unlike POSIX, Windows moves the file's position, so it is put back. Threads that do this at once
 * leave it anywhere. */
static ssize_t transfer(int descriptor, void *buffer, size_t bytes, off_t offset, bool writes)
{
    HANDLE file = descriptor_handle(descriptor);
    LARGE_INTEGER position = {0};
    if (!SetFilePointerEx(file, position, &position, FILE_CURRENT))
        return win32_fail();
    OVERLAPPED place = {.Offset = (DWORD)offset, .OffsetHigh = (DWORD)(offset >> 32)};
    DWORD wanted = (DWORD)smaller((int64_t)bytes, MOST_BYTES_AT_ONCE);
    DWORD done = 0;
    bool moved = writes ? WriteFile(file, buffer, wanted, &done, &place)
                        : ReadFile(file, buffer, wanted, &done, &place);
    ssize_t result = moved || GetLastError() == ERROR_HANDLE_EOF ? (ssize_t)done : win32_fail();
    SetFilePointerEx(file, position, NULL, FILE_BEGIN);
    return result;
}

ssize_t pread(int descriptor, void *buffer, size_t bytes, off_t offset)
{
    return transfer(descriptor, buffer, bytes, offset, false);
}

ssize_t pwrite(int descriptor, const void *buffer, size_t bytes, off_t offset)
{
    return transfer(descriptor, (void *)buffer, bytes, offset, true);
}

/* A folder needs none: rename writes through. */
int fsync(int descriptor)
{
    struct stat status;
    if (fstat(descriptor, &status) == 0 && S_ISDIR(status.st_mode))
        return 0;
    return FlushFileBuffers(descriptor_handle(descriptor)) ? 0 : win32_fail();
}

int ftruncate(int descriptor, off_t size)
{
    FILE_END_OF_FILE_INFO end = {.EndOfFile.QuadPart = size};
    HANDLE file = descriptor_handle(descriptor);
    return SetFileInformationByHandle(file, FileEndOfFileInfo, &end, sizeof end) ? 0 : win32_fail();
}

/* The C library's is true of NUL too. */
int isatty(int descriptor)
{
    DWORD mode;
    return GetConsoleMode(descriptor_handle(descriptor), &mode) != 0;
}

void *mmap(void *address, size_t bytes, int protection, int flags, int descriptor, off_t offset)
{
    (void)address, (void)protection, (void)flags;
    HANDLE section =
        CreateFileMappingW(descriptor_handle(descriptor), NULL, PAGE_READONLY, 0, 0, NULL);
    void *view = NULL;
    if (section)
        view = MapViewOfFile(section, FILE_MAP_READ, (DWORD)(offset >> 32), (DWORD)offset, bytes);
    if (!view)
        win32_fail();
    CloseHandle(section);
    return view;
}

int munmap(void *address, size_t bytes)
{
    (void)bytes;
    return UnmapViewOfFile(address) ? 0 : win32_fail();
}
