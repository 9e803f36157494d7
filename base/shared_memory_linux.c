#include "base/shape.h"
#include "base/shared_memory.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

bool shared_file_new(int *descriptor, Error *err)
{
    *descriptor = memfd_create("lockstep", 0);
    return *descriptor >= 0 || fail(err, "cannot make shared memory: %s", strerror(errno));
}

bool shared_map(void **memory, int descriptor, int64_t offset, size_t bytes, Error *err)
{
    /* Unlike ftruncate, this never shrinks the file, so ranks may race to grow it. */
    int cause = descriptor < 0 ? 0 : posix_fallocate(descriptor, offset + (off_t)bytes - 1, 1);
    if (!cause) {
        int flags = descriptor < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
        *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, descriptor, offset);
        cause = *memory == MAP_FAILED ? errno : 0;
    }
    if (cause)
        return fail_memory(err, "cannot get %s of shared memory: %s",
                           bytes_text((int64_t)bytes).text, strerror(cause));
    madvise(*memory, bytes, MADV_HUGEPAGE);
    return true;
}

void shared_unmap(void *memory, size_t bytes)
{
    munmap(memory, bytes);
}

void shared_wait(atomic_uint *word, unsigned value, double seconds)
{
    time_t whole = (time_t)seconds;
    struct timespec limit = {whole, (long)((seconds - (double)whole) * 1e9)};
    syscall(SYS_futex, word, FUTEX_WAIT, value, &limit, NULL, 0);
}

void shared_wake_all(atomic_uint *word)
{
    syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}
