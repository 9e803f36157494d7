/* Loading DLLs. */
#include "base/os/extensions.h"
#include "base/os/files.h"
#include "base/os/windows/win32.h"

#include <dlfcn.h>
#include <glob.h>
#include <pthread.h>

/* Where a Python environment has CUDA's libraries: in PyTorch's wheel, or in NVIDIA's own. */
static const char *const wheel_folders[] = {"torch/lib", "nvidia/*/bin", "nvidia/*/bin/x86_64"};

static _Thread_local char failure[PATH_MAX];

static void add_folders(const char **path, Arena *arena, const char *start, const char *pattern)
{
    if (!start || !path_root_length(start))
        return;
    glob_t found;
    glob(folder_file(arena, start, pattern), 0, NULL, &found);
    for (size_t i = found.gl_pathc; i--;) /* the latest version first */
        *path = arena_format(arena, "%s;%s", *path, found.gl_pathv[i]);
    globfree(&found);
}

static void add_wheels(const char **path, Arena *arena, const char *python)
{
    for (int i = 0; i < COUNT_OF(wheel_folders); i++)
        add_folders(path, arena, python, folder_file(arena, "Lib/site-packages", wheel_folders[i]));
}

/* They join PATH, because cuDNN and NVRTC load their own parts by name. */
static void extend_search_path(void)
{
    ScratchArena arena = {0};
    const char *path = getenv("PATH") ? getenv("PATH") : "";
    char *programs = arena_format(&arena, "%s", path);
    add_wheels(&path, &arena, getenv("VIRTUAL_ENV"));
    add_wheels(&path, &arena, getenv("CONDA_PREFIX"));
    add_folders(&path, &arena, getenv("CUDA_PATH"), "bin/x64");
    add_folders(&path, &arena, getenv("CUDA_PATH"), "bin");
    while (programs) {
        const char *folder = string_split(&programs, ";");
        if (folder_has(folder, "python.exe"))
            add_wheels(&path, &arena, folder);
    }
    SetEnvironmentVariableA("PATH", path);
}

void *dlopen(const char *file, int flags)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, extend_search_path);
    WidePath wide;
    HMODULE library = NULL;
    if (flags & RTLD_NOLOAD)
        library = GetModuleHandleA(file);
    else if (path_name(file) == file)
        library = LoadLibraryA(file);
    else if (wide_path(&wide, file))
        library = LoadLibraryExW(wide.text, NULL, LOAD_WITH_ALTERED_SEARCH_PATH);
    if (!library && GetLastError() == ERROR_MOD_NOT_FOUND)
        snprintf(failure, sizeof failure, "%s, or a DLL that it needs, was not found", file);
    else if (!library)
        snprintf(failure, sizeof failure, "%s: %s", file, win32_error_text());
    return library;
}

void *dlsym(void *library, const char *name)
{
    return (void *)GetProcAddress(library, name);
}

char *dlerror(void)
{
    return failure;
}
