#include "kernels/cuda/nvrtc.h"

#include "kernels/cuda/dnn.h"

#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

/* The folders that cuDNN's own dlopen would try, in order; NULL if that is not known. */
static const Dl_serinfo *cudnn_search_path(Arena *arena)
{
    void *asker = dlopen("libcudnn_graph.so." QUOTE_EXPANDED(CUDNN_MAJOR), RTLD_LAZY | RTLD_NOLOAD);
    if (!asker)
        return NULL;
    Dl_serinfo size;
    Dl_serinfo *path = NULL;
    if (dlinfo(asker, RTLD_DI_SERINFOSIZE, &size) == 0) {
        path = arena_allocate(arena, size.dls_size);
        *path = size;
        path = dlinfo(asker, RTLD_DI_SERINFO, path) == 0 ? path : NULL;
    }
    dlclose(asker);
    return path;
}

/* In PyTorch's wheels that path should lead to NVRTC's folder, but cuDNN 9.10's misnames it. */
static const char *locate(Arena *arena, const char *name)
{
    const char *const steps[] = {"", "../../cuda_nvrtc/lib/"};
    const Dl_serinfo *path = cudnn_search_path(arena);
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

bool nvrtc_find(Nvrtc *nvrtc, Error *err)
{
    struct {
        int (*nvrtcVersion)(int *major, int *minor);
    } table;
    const Symbol symbols[] = {LIBRARY_SYMBOL(table, nvrtcVersion)};
    Arena arena = {0};
    Library library = {
        .file = locate(&arena, arena_format(&arena, "libnvrtc.so.%d", dnn_toolkit())),
        .remedy = "attention in bf16 needs it, so " NVRTC_REMEDY,
        .symbols = symbols,
        .symbol_count = COUNT_OF(symbols),
    };
    bool loaded = library_load(&library, err);
    arena_free(&arena);
    if (!loaded)
        return false;
    int major = 0;
    int minor = 0;
    table.nvrtcVersion(&major, &minor);
    snprintf(nvrtc->version.text, sizeof nvrtc->version.text, "%d.%d", major, minor);
    nvrtc->symbol = table.nvrtcVersion;
    return true;
}
