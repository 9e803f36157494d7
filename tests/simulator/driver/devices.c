/* Which GPUs there are, and what they say of themselves. */
#include "tests/simulator/driver/driver.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static enum { FRESH, INITIALIZED, FORKED } state;
static int visible[MAX_GPUS];
static int visible_count;

/* The GPU that an ordinal, or an unambiguous start of a UUID, names; or -1. */
static int parse_gpu(const char *word, size_t length, int installed)
{
    if (length && strspn(word, "0123456789") >= length) {
        unsigned long index = strtoul(word, NULL, 10);
        return index < (unsigned long)installed ? (int)index : -1;
    }
    int found = -1;
    int matches = 0;
    for (int gpu = 0; gpu < installed; gpu++) {
        char uuid[64];
        snprintf(uuid, sizeof uuid, "GPU-%08x-0000-0000-0000-000000000000", (unsigned)gpu);
        if (length > strlen("GPU-") && strncmp(uuid, word, length) == 0) {
            found = gpu;
            matches++;
        }
    }
    return matches == 1 ? found : -1;
}

/* The list ends at the first entry that names no GPU. A repeated entry is an error. */
static CUresult choose_visible(int installed)
{
    visible_count = 0;
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    for (; !list && visible_count < installed; visible_count++)
        visible[visible_count] = visible_count;
    while (list) {
        size_t length = strcspn(list, ",");
        int gpu = parse_gpu(list, length, installed);
        if (gpu < 0)
            break;
        for (int i = 0; i < visible_count; i++)
            if (visible[i] == gpu)
                return CUDA_ERROR_INVALID_DEVICE;
        visible[visible_count++] = gpu;
        list = list[length] ? list + length + 1 : NULL;
    }
    return visible_count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

static void after_fork(void)
{
    state = FORKED;
    driver_mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

CUresult device_check_initialized(void)
{
    REQUIRE(state != FORKED, CUDA_ERROR_NOT_INITIALIZED, "the process was forked after cuInit");
    REQUIRE(state != FRESH, CUDA_ERROR_NOT_INITIALIZED, "cuInit has not succeeded");
    return CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags)
{
    HOLD(driver_mutex);
    sim_call = __func__;
    REQUIRE(!flags, CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
    if (state == FRESH) {
        uint64_t installed = sim_setting("LOCKSTEP_SIM_DEVICES", 1);
        if (installed > MAX_GPUS)
            sim_abort("LOCKSTEP_SIM_DEVICES may be at most %d", MAX_GPUS);
        TRY(choose_visible((int)installed));
        pthread_atfork(NULL, NULL, after_fork);
        blocks_explain_faults();
        state = INITIALIZED;
    }
    return device_check_initialized();
}

CUresult device_find(int *gpu, CUdevice device)
{
    REQUIRE(device >= 0 && device < visible_count, CUDA_ERROR_INVALID_DEVICE,
            "there is no device %d among %d", device, visible_count);
    *gpu = visible[device];
    return CUDA_SUCCESS;
}

/* One number for each GPU in turn; the last stands for the rest. */
int sim_capability(int gpu)
{
    const char *list = getenv("LOCKSTEP_SIM_CAPABILITY");
    if (!list)
        return 90;
    for (;; gpu--) {
        char *end;
        long capability = strtol(list, &end, 10);
        if (capability < 10 || capability > 999 || (*end && *end != ','))
            sim_abort("LOCKSTEP_SIM_CAPABILITY must be like 75, or like 90,75");
        if (!gpu || !*end)
            return (int)capability;
        list = end + 1;
    }
}

CUresult cuDriverGetVersion(int *version)
{
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
    ENTER(NEEDS_INIT);
    *count = visible_count;
    return CUDA_SUCCESS;
}

static CUresult check_device(CUdevice device)
{
    int gpu;
    return device_find(&gpu, device);
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    ENTER(NEEDS_INIT);
    TRY(check_device(ordinal));
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device)
{
    ENTER(NEEDS_INIT);
    TRY(check_device(device));
    snprintf(name, (size_t)length, "Simulated GPU");
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device)
{
    ENTER(NEEDS_INIT);
    TRY(check_device(device));
    *bytes = device_capacity(visible[device]);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    ENTER(NEEDS_INIT);
    int gpu;
    TRY(device_find(&gpu, device));
    /* Few SMs, so that grids sized by their number are small and their loops go round. */
    const int answers[][2] = {
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 132},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, sim_capability(gpu) / 10},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, sim_capability(gpu) % 10},
    };
    for (int i = 0; i < SIM_COUNT(answers); i++)
        if (answers[i][0] == (int)attribute) {
            *value = answers[i][1];
            return CUDA_SUCCESS;
        }
    sim_report("device attribute %d is not simulated", (int)attribute);
    return CUDA_ERROR_NOT_SUPPORTED;
}

/* The real NVRTC asks any driver that is loaded for its private cache, and does without one. */
CUresult cuGetExportTable(const void **table, const CUuuid *id)
{
    (void)id;
    *table = NULL;
    return CUDA_ERROR_NOT_SUPPORTED;
}
