/* What the files of this folder share. */
#pragma once

#define WIN32_LEAN_AND_MEAN
#define NOGDI
#include <windows.h>

#include "base/error.h"

enum { SHARE_ALL = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE };

/* Sets errno from GetLastError, and returns -1. */
int win32_fail(void);
/* The system's words for GetLastError. */
const char *win32_error_text(void);

/* An absolute path in UTF-16, in the form that has no limit of 260 characters where it needs it. */
typedef struct WidePath {
    wchar_t text[PATH_MAX + 8];
} WidePath;

/* Failure sets GetLastError. */
bool wide_path(WidePath *wide, const char *path);
/* CreateFile for any file or folder, with no access to its contents. */
HANDLE path_handle(const char *path, DWORD flags);
/* win32_fail, with ENOTDIR if the path leads through a file. */
int path_fail(const char *path);
/* Where an open file is now. */
bool handle_path(char path[PATH_MAX], HANDLE file);
/* `name` within an open folder, as the functions named *at take it. NULL sets errno. */
const char *path_at(char path[PATH_MAX], int folder, const char *name);

static inline HANDLE descriptor_handle(int descriptor)
{
    return (HANDLE)_get_osfhandle(descriptor); // NOLINT(performance-no-int-to-ptr)
}

/* A file that goes when it is closed; -1 sets errno. */
int temporary_file_open(void);

/* The exit code of a process that `signal` killed. Its low byte is the status that a shell gives.
 */
#define KILLED_BY(signal) (0xE0000080U + (signal))
/* The signal that an exit code stands for, or 0. */
int signal_of_exit_code(DWORD code);
void signals_begin(void);
/* Lets signals be sent to a process that has not yet run. */
void signals_prepare(HANDLE process);

/* In a process that isolation_start made, does its work and exits. */
void isolation_resume(void);
