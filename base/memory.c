#include "base/memory.h"

#include "base/error.h"
#include "base/os/platform.h"

#include <stdlib.h>
#include <unistd.h>

void memory_exhausted(void)
{
    Error err;
    error_set(&err, ERROR_MEMORY,
              "the host is out of memory; " MEMORY_LIMIT_REMEDY ", or use fewer "
              "parallel.devices and data.workers");
    error_report(&err);
    _exit(EXIT_FAILURE);
}

void *memory_require(size_t bytes)
{
    void *memory = malloc(bytes);
    if (!memory)
        memory_exhausted();
    return memory;
}
