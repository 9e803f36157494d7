/* There is no fork, so the work runs in a new copy of this program. Pointers keep their meaning
 * there: the shared memory is at a fixed address, and Windows loads a running program's file at
 * the same address again. */
#include "base/os/isolation.h"

#include "base/os/process.h"
#include "base/os/windows/win32.h"
#include "base/shape.h"

#include <string.h>

#define SECTION_VARIABLE "LOCKSTEP_ISOLATION"
/* Far from both ends of the address space, where Windows places everything else. */
#define SHARED_ADDRESS ((void *)0x200000000000)

enum { SHARED_BYTES = 64 << 20 };

typedef struct SharedBlock {
    const void *landmark; /* in the parent's copy of the program */
    Isolation isolation;
    size_t used;
    _Alignas(128) char bytes[];
} SharedBlock;

static HANDLE section;
static SharedBlock *block;

static bool map_block(Error *err)
{
    block = MapViewOfFileEx(section, FILE_MAP_WRITE, 0, 0, 0, SHARED_ADDRESS);
    return block || fail_memory(err, "cannot make shared memory: %s", win32_error_text());
}

bool isolation_share(void **memory, size_t bytes, Error *err)
{
    SECURITY_ATTRIBUTES inherited = {sizeof inherited, .bInheritHandle = TRUE};
    if (!section)
        section = CreateFileMappingW(INVALID_HANDLE_VALUE, &inherited, PAGE_READWRITE, 0,
                                     sizeof *block + SHARED_BYTES, NULL);
    if (!block && !map_block(err))
        return false;
    if (bytes > SHARED_BYTES - block->used)
        return fail_memory(err, "cannot make %s of shared memory", bytes_text(bytes).text);
    *memory = block->bytes + block->used;
    block->used += round_up((int64_t)bytes, _Alignof(SharedBlock));
    return true;
}

bool isolation_start(int *child, int *output, Isolation isolation, Error *err)
{
    *output = temporary_file_open();
    if (*output < 0)
        return fail(err, "cannot make a file in %s: %s", P_tmpdir, strerror(errno));
    block->landmark = &block;
    block->isolation = isolation;
    ShortText variable = short_text(SECTION_VARIABLE "=%ld", HandleToLong(section));
    char *arguments[] = {process_invocation_name(), NULL};
    return process_start(child, arguments, variable.text, *output, err);
}

void isolation_resume(void)
{
    const char *handle = getenv(SECTION_VARIABLE);
    if (!handle)
        return;
    section = LongToHandle(strtol(handle, NULL, 10));
    Error err = {.message = "Windows loaded this program's second copy at another address"};
    if (!map_block(&err) || block->landmark != &block) {
        error_report(&err);
        _exit(EXIT_FAILURE);
    }
    block->isolation.work(block->isolation.context);
    _exit(ISOLATION_RETURNED);
}
