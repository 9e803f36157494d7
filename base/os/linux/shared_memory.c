#include "base/os/shared_memory.h"
#include "base/os/system.h"
#include "base/shape.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* Linux 6.1 has it, but older C libraries lack the name. */
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

enum { LARGEST_PAGE_BYTES = 1 << 16, HUGE_PAGE_BYTES = 2 << 20 };

bool shared_file_new(int *descriptor, Error *err)
{
    *descriptor = memfd_create("lockstep", 0);
    return *descriptor >= 0 || fail(err, "cannot make shared memory: %s", strerror(errno));
}

void shared_file_close(int descriptor)
{
    close(descriptor);
}

bool shared_file_open(int *descriptor, int process, int theirs, Error *err)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", process, theirs);
    *descriptor = open(path, O_RDWR | O_CLOEXEC);
    return *descriptor >= 0 || fail(err,
                                    "cannot share memory through %s: %s; the tasks of a host need "
                                    "one user and one PID namespace",
                                    path, strerror(errno));
}

int64_t shared_grain(size_t bytes)
{
    return bytes >= HUGE_PAGE_BYTES / 2 ? HUGE_PAGE_BYTES : LARGEST_PAGE_BYTES;
}

static size_t padded(size_t bytes)
{
    return round_up((int64_t)bytes, shared_grain(bytes));
}

/* Takes more addresses than it needs, and gives back those on either side. */
static char *map_aligned(size_t bytes, size_t grain, int descriptor, int64_t offset)
{
    int private = MAP_PRIVATE | MAP_ANONYMOUS;
    char *range = mmap(NULL, bytes + grain, PROT_NONE, private, -1, 0);
    if (range == MAP_FAILED)
        return range;
    size_t before = -(uintptr_t)range % grain;
    char *memory = mmap(range + before, bytes, PROT_READ | PROT_WRITE,
                        MAP_FIXED | (descriptor < 0 ? private : MAP_SHARED), descriptor, offset);
    int cause = errno;
    munmap(range, memory == MAP_FAILED ? before + bytes : before);
    munmap(range + before + bytes, grain - before);
    errno = cause;
    return memory;
}

bool shared_map(void **memory, int descriptor, int64_t offset, size_t bytes, Error *err)
{
    size_t grain = shared_grain(bytes);
    bytes = padded(bytes);
    /* Linux would promise more than it has, and kill the process later. */
    if (grain == HUGE_PAGE_BYTES && bytes > (size_t)system_memory_bytes())
        return fail_memory(err, "cannot allocate %s: this process may use %s of memory",
                           bytes_text((int64_t)bytes).text, bytes_text(system_memory_bytes()).text);
    /* Unlike ftruncate, this never shrinks the file, so ranks may race to grow it. */
    int cause = descriptor < 0 ? 0 : posix_fallocate(descriptor, offset + (off_t)bytes - 1, 1);
    if (!cause) {
        *memory = map_aligned(bytes, grain, descriptor, offset);
        cause = *memory == MAP_FAILED ? errno : 0;
    }
    if (cause)
        return fail_memory(err, "cannot get %s of shared memory: %s",
                           bytes_text((int64_t)bytes).text, strerror(cause));
    /* Here and below, a refusal costs only speed. */
    if (grain == HUGE_PAGE_BYTES)
        madvise(*memory, bytes, MADV_HUGEPAGE);
    return true;
}

/* Most systems give a shared file huge pages only when told to make them at once, from at least one
 * small page each. Adding zero makes that page and changes nothing. */
void shared_claim(void *memory, size_t bytes)
{
    if (shared_grain(bytes) != HUGE_PAGE_BYTES)
        return;
    char *first = (char *)memory - (uintptr_t)memory % HUGE_PAGE_BYTES;
    char *page = first;
    for (; page < (char *)memory + bytes; page += HUGE_PAGE_BYTES)
        atomic_fetch_add((volatile atomic_char *)page, 0);
    madvise(first, page - first, MADV_COLLAPSE);
}

/* The first is for a file's pages, and the second for private ones. */
void shared_discard(void *memory, size_t bytes)
{
    bytes -= bytes % LARGEST_PAGE_BYTES;
    madvise(memory, bytes, MADV_REMOVE);
    madvise(memory, bytes, MADV_DONTNEED);
}

void shared_unmap(void *memory, size_t bytes)
{
    munmap(memory, padded(bytes));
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
