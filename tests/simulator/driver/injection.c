/* Failures of the machine, on request: too little memory, and calls that fail. */
#include "tests/simulator/driver/driver.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* One number for each GPU in turn; the last stands for the rest. */
size_t device_capacity(int gpu)
{
    const char *list = getenv("LOCKSTEP_SIM_MEMORY");
    if (!list)
        return (size_t)16 << 30;
    for (;; gpu--) {
        char *end;
        size_t bytes = strtoull(list, &end, 10);
        if (*list < '0' || *list > '9' || (*end && *end != ','))
            sim_abort("LOCKSTEP_SIM_MEMORY must be like 1000000, or like 2000000,1000000");
        if (!gpu || !*end)
            return bytes;
        list = end + 1;
    }
}

/* cuda.h renames cuMemAlloc to cuMemAlloc_v2. */
static bool is_current_call(const char *name, size_t length)
{
    return strncmp(sim_call, name, length) == 0 && (!sim_call[length] || sim_call[length] == '_');
}

bool sim_injected(int gpu)
{
    const char *setting = getenv("LOCKSTEP_SIM_FAIL");
    if (!setting || gpu < 0)
        return false;
    size_t length = strcspn(setting, ":");
    int wanted;
    int victim = gpu;
    if (sscanf(setting + length, ":%d@%d", &wanted, &victim) < 1)
        sim_abort("LOCKSTEP_SIM_FAIL must be like cuMemAlloc:3, or like ncclAllReduce:2@1");
    static atomic_int calls[MAX_GPUS];
    return gpu == victim && is_current_call(setting, length) && (++calls[gpu] == wanted || !wanted);
}
