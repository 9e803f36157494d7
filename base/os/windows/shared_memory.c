/* A section of memory cannot grow as a file does. So each part of a "file" is a section, named
 * after its offset and the descriptor, which is the id of the process that made the file. */
#include "base/os/shared_memory.h"

#include "base/memory.h"
#include "base/os/system.h"
#include "base/os/windows/win32.h"
#include "base/shape.h"

#include <inttypes.h>
#include <math.h>

enum { GRAIN_BYTES = 1 << 16, MOST_WOKEN = 64 };

/* A section keeps its name only while a handle to it is open. */
typedef struct View {
    void *memory;
    HANDLE section;
    struct View *next;
} View;

static View *views;
/* WaitOnAddress works within a process. Between processes, all sleep on this semaphore. */
static HANDLE bell;
static SRWLOCK lock = SRWLOCK_INIT;

bool shared_file_new(int *descriptor, Error *err)
{
    (void)err;
    *descriptor = (int)GetCurrentProcessId();
    return true;
}

void shared_file_close(int descriptor)
{
    (void)descriptor;
}

bool shared_file_open(int *descriptor, int process, int theirs, Error *err)
{
    (void)process, (void)err;
    *descriptor = theirs;
    return true;
}

int64_t shared_grain(size_t bytes)
{
    (void)bytes;
    return GRAIN_BYTES;
}

/* The first process to come makes the section, and the others get that one. */
static void *map_section(int descriptor, int64_t offset, size_t bytes)
{
    ShortText name = short_text("lockstep-%d-memory-%" PRIx64, descriptor, offset);
    HANDLE section = CreateFileMappingA(INVALID_HANDLE_VALUE, NULL, PAGE_READWRITE,
                                        (DWORD)(bytes >> 32), (DWORD)bytes, name.text);
    void *memory = section ? MapViewOfFile(section, FILE_MAP_WRITE, 0, 0, bytes) : NULL;
    if (!memory) {
        if (section)
            CloseHandle(section);
        return NULL;
    }
    View *view = MEMORY_NEW(View);
    AcquireSRWLockExclusive(&lock);
    *view = (View){memory, section, views};
    views = view;
    if (!bell)
        bell = CreateSemaphoreA(NULL, 0, MOST_WOKEN, short_text("lockstep-%d", descriptor).text);
    ReleaseSRWLockExclusive(&lock);
    return memory;
}

bool shared_map(void **memory, int descriptor, int64_t offset, size_t bytes, Error *err)
{
    bytes = round_up((int64_t)bytes, GRAIN_BYTES);
    /* Windows would page it to the disk. */
    if (bytes > (size_t)system_memory_bytes())
        return fail_memory(err, "cannot allocate %s: this process may use %s of memory",
                           bytes_text((int64_t)bytes).text, bytes_text(system_memory_bytes()).text);
    *memory = descriptor < 0 ? VirtualAlloc(NULL, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE)
                             : map_section(descriptor, offset, bytes);
    return *memory || fail_memory(err, "cannot get %s of shared memory: %s",
                                  bytes_text((int64_t)bytes).text, win32_error_text());
}

void shared_unmap(void *memory, size_t bytes)
{
    (void)bytes;
    AcquireSRWLockExclusive(&lock);
    View **link = &views;
    while (*link && (*link)->memory != memory)
        link = &(*link)->next;
    View *view = *link;
    if (view) {
        *link = view->next;
        UnmapViewOfFile(memory);
        CloseHandle(view->section);
        free(view);
    } else {
        VirtualFree(memory, 0, MEM_RELEASE);
    }
    ReleaseSRWLockExclusive(&lock);
}

/* There are no huge pages to ask for. */
void shared_claim(void *memory, size_t bytes)
{
    (void)memory, (void)bytes;
}

void shared_discard(void *memory, size_t bytes)
{
    bytes -= bytes % GRAIN_BYTES;
    if (bytes && VirtualAlloc(memory, bytes, MEM_RESET, PAGE_READWRITE))
        VirtualUnlock(memory, bytes);
}

static bool is_in_section(const void *word)
{
    MEMORY_BASIC_INFORMATION region;
    return bell && VirtualQuery(word, &region, sizeof region) && region.Type == MEM_MAPPED;
}

void shared_wait(atomic_uint *word, unsigned value, double seconds)
{
    /* Another sleeper may use up the wake that was meant for this one, so the nap is short. */
    enum { NAP_MILLISECONDS = 1 };
    if (!is_in_section(word))
        WaitOnAddress(word, &value, sizeof value, (DWORD)ceil(seconds * 1000));
    else if (*word == value)
        WaitForSingleObject(bell, NAP_MILLISECONDS);
}

void shared_wake_all(atomic_uint *word)
{
    if (is_in_section(word))
        ReleaseSemaphore(bell, MOST_WOKEN, NULL);
    else
        WakeByAddressAll(word);
}
