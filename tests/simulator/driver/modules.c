/* Modules and launches. A module's code is ignored: its kernels were compiled into this library. */
#include "tests/simulator/driver/driver.h"
#include "tests/simulator/driver/kernel.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

#define FATBIN_MAGIC 0xba55ed50U

enum {
    MAX_ARGUMENT_BYTES = 4096,
    MAX_BLOCK_THREADS = 1024,
    MAX_BLOCK_DEPTH = 64,
    MAX_GRID_HEIGHT = 65535,
    IMAGE_ALIGNMENT = 8,
};

struct CUmod_st {
    Handle handle;
};

struct CUfunc_st {
    Handle handle;
    CUmodule module;
    const SimKernel *kernel;
};

typedef struct Launch {
    const SimKernel *kernel;
    uint3 grid, block;
    int gpu;
    _Alignas(16) uint64_t words[MAX_ARGUMENT_BYTES / sizeof(uint64_t)]; /* queued as far as used */
} Launch;

static SimKernel *kernels;

void sim_register(SimKernel *kernel)
{
    kernel->next = kernels;
    kernels = kernel;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    ENTER(NEEDS_NO_CAPTURE);
    REQUIRE(image && (uintptr_t)image % IMAGE_ALIGNMENT == 0, CUDA_ERROR_INVALID_VALUE,
            "the image is NULL, or not aligned to %d bytes", IMAGE_ALIGNMENT);
    uint32_t magic;
    memcpy(&magic, image, sizeof magic);
    REQUIRE(magic == FATBIN_MAGIC, CUDA_ERROR_INVALID_IMAGE, "the image is not a fatbin");
    *module = handle_new(HANDLE_MODULE, sizeof **module);
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module)
{
    ENTER(NEEDS_NO_CAPTURE);
    TRY(handle_check_current(module, HANDLE_MODULE));
    schedule_drain(driver_context);
    module->handle.kind = HANDLE_DESTROYED;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    ENTER(NEEDS_CONTEXT);
    TRY(handle_check_current(module, HANDLE_MODULE));
    for (const SimKernel *kernel = kernels; kernel; kernel = kernel->next)
        if (strcmp(kernel->name, name) == 0) {
            *function = handle_new(HANDLE_FUNCTION, sizeof **function);
            (*function)->module = module;
            (*function)->kernel = kernel;
            return CUDA_SUCCESS;
        }
    return CUDA_ERROR_NOT_FOUND;
}

static bool run_launch(void *arguments)
{
    Launch *launch = arguments;
    sim_call = launch->kernel->name;
    Launch marked = {0};
    launch->kernel->mark_pointers(marked.words);
    for (size_t i = 0; i < launch->kernel->argument_bytes / sizeof(uint64_t); i++)
        if (marked.words[i] == SIM_POINTER_MARK)
            fences_translate(&launch->words[i], launch->gpu, i * sizeof(uint64_t));
    sim_run_grid(launch->kernel, launch->words, launch->grid, launch->block, launch->gpu);
    return true;
}

static CUresult check_limits(const SimKernel *kernel, uint3 grid, uint3 block)
{
    double threads = (double)block.x * block.y * block.z;
    REQUIRE(threads > 0 && threads <= MAX_BLOCK_THREADS && block.z <= MAX_BLOCK_DEPTH,
            CUDA_ERROR_INVALID_VALUE, "%s: no GPU runs a block of %u x %u x %u", kernel->name,
            block.x, block.y, block.z);
    REQUIRE(grid.x && grid.y && grid.z && grid.x <= INT32_MAX && grid.y <= MAX_GRID_HEIGHT &&
                grid.z <= MAX_GRID_HEIGHT,
            CUDA_ERROR_INVALID_VALUE, "%s: no GPU runs a grid of %u x %u x %u", kernel->name,
            grid.x, grid.y, grid.z);
    REQUIRE(kernel->argument_bytes <= MAX_ARGUMENT_BYTES, CUDA_ERROR_INVALID_VALUE,
            "%s: the arguments take more than %d bytes", kernel->name, MAX_ARGUMENT_BYTES);
    return CUDA_SUCCESS;
}

/* Whether LOCKSTEP_SIM_SPOIL is "FAULT:NAME", and the kernel's name starts with NAME. */
static bool is_spoiled(const SimKernel *kernel, const char *fault)
{
    const char *setting = getenv("LOCKSTEP_SIM_SPOIL");
    size_t length = strlen(fault);
    if (!setting || strncmp(setting, fault, length) != 0 || setting[length] != ':')
        return false;
    const char *name = setting + length + 1;
    return strncmp(kernel->name, name, strlen(name)) == 0;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **parameters, void **extra)
{
    ENTER(NEEDS_CONTEXT);
    TRY(handle_check_current(function, HANDLE_FUNCTION));
    TRY(handle_check(function->module, HANDLE_MODULE));
    TRY(handle_check_current(stream, HANDLE_STREAM));
    const SimKernel *kernel = function->kernel;
    REQUIRE(!shared_bytes && !extra, CUDA_ERROR_NOT_SUPPORTED,
            "%s: dynamic shared memory and `extra` are not simulated", kernel->name);
    REQUIRE(parameters && parameters[0], CUDA_ERROR_INVALID_VALUE, "%s: there are no arguments",
            kernel->name);
    Launch launch = {
        kernel, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, driver_context->gpu, {0}};
    TRY(check_limits(kernel, launch.grid, launch.block));
    static unsigned flickers;
    if (is_spoiled(kernel, "skip") || (is_spoiled(kernel, "graph") && stream->capture) ||
        (is_spoiled(kernel, "flicker") && flickers++ % 2))
        return CUDA_SUCCESS;
    if (is_spoiled(kernel, "crash") || is_spoiled(kernel, "hang"))
        raise(is_spoiled(kernel, "crash") ? SIGKILL : SIGSTOP);
    REQUIRE(!is_spoiled(kernel, "error"), CUDA_ERROR_LAUNCH_FAILED, "%s is spoiled", kernel->name);
    memcpy(launch.words, parameters[0], kernel->argument_bytes);
    size_t bytes = offsetof(Launch, words) + kernel->argument_bytes;
    return stream_submit(stream, fences_surround((Task){run_launch, &launch, bytes, false}));
}
