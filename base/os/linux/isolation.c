#include "base/os/isolation.h"

#include "base/os/linux/process.h"
#include "base/os/shared_memory.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

bool isolation_share(void **memory, size_t bytes, Error *err)
{
    *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    return *memory != MAP_FAILED ||
           fail_memory(err, "cannot make shared memory: %s", strerror(errno));
}

bool isolation_start(int *child, int *output, Isolation isolation, Error *err)
{
    if (!shared_file_new(output, err) || !process_fork(child, *output, err))
        return false;
    if (*child == 0) {
        isolation.work(isolation.context);
        _exit(ISOLATION_RETURNED);
    }
    return true;
}
