#include "base/memory.h"

#include <stdlib.h>
#include <unistd.h>

void memory_exhausted(void)
{
    static const char message[] = "lockstep: the host is out of memory; raise the job's limit or "
                                  "`ulimit -v`, or use fewer parallel.devices and data.workers\n";
    /* Not through stdio, which allocates. */
    ssize_t written = write(STDERR_FILENO, message, sizeof message - 1);
    (void)written;
    _exit(EXIT_FAILURE);
}

void *memory_require(size_t bytes)
{
    void *memory = malloc(bytes);
    if (!memory)
        memory_exhausted();
    return memory;
}
