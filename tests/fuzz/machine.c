/* The machine that the targets see: a scratch folder, little memory, and devices that never open.
 * The linker sends calls of X to __wrap_X, and calls of __real_X to X. */
// NOLINTBEGIN(bugprone-reserved-identifier)
#include "base/config/fields.h"
#include "base/hub/reference.h"
#include "base/os/temporary.h"
#include "data/table/duckdb.h"
#include "kernels/backend.h"
#include "tests/fuzz/fuzz.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pwd.h>
#include <sanitizer/asan_interface.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const char *folder;

static void remove_scratch(void)
{
    temporary_folder_remove(folder);
}

void scratch_make(Arena *arena)
{
    Error err;
    require(temporary_folder_new(&folder, arena, &err), &err);
    atexit(remove_scratch);
    const char *duckdb = getenv(DUCKDB_VARIABLE);
    duckdb = arena_format(arena, "%s", duckdb ? duckdb : "");
    clearenv();
    setenv(DUCKDB_VARIABLE, duckdb, true);
    setenv("HOME", folder, true);
    setenv("HF_HUB_OFFLINE", "1", true);
}

const char *scratch_folder(void)
{
    return folder;
}

const char *scratch_path(Arena *arena, const char *name)
{
    return arena_format(arena, "%s/%s", folder, name);
}

void scratch_put(const char *name, Bytes contents)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    unlink(path);
    if (!contents.size)
        return;
    int file = open(path, O_WRONLY | O_CREAT, 0600);
    Error err;
    require((write(file, contents.data, contents.size) == (ssize_t)contents.size) ||
                fail(&err, "cannot write %s: %s", path, strerror(errno)),
            &err);
    close(file);
}

Bytes file_contents(Arena *arena, const char *path)
{
    MappedFile file;
    Error err;
    require(file_map(&file, path, &err), &err);
    Bytes contents = {arena_copy(arena, file.bytes, file.size), file.size};
    file_unmap(&file);
    return contents;
}

extern const FieldType __real_field_path, __real_field_path_or_hub;

/* A path is expanded as usual. If it then leaves the folder, it names a file that is not there. */
static bool confine(Path *path, Arena *arena)
{
    size_t length = strlen(folder);
    if (strncmp(path->text, folder, length) != 0 || strcspn(path->text + length, "/") ||
        strstr(path->text, "/.."))
        path->text = scratch_path(arena, "absent");
    return true;
}

static bool read_path(void *member, const Field *field, const Item *item, const char *key,
                      Arena *arena, Error *err)
{
    return __real_field_path.read(member, field, item, key, arena, err) && confine(member, arena);
}

static bool read_path_or_hub(void *member, const Field *field, const Item *item, const char *key,
                             Arena *arena, Error *err)
{
    return __real_field_path_or_hub.read(member, field, item, key, arena, err) &&
           (hub_is_reference(((Path *)member)->text) || confine(member, arena));
}

static Item *write_path(const void *member, const Field *field, Arena *arena)
{
    return __real_field_path.write(member, field, arena);
}

const FieldType __wrap_field_path = {read_path, write_path, NULL, .noun = "path"};
const FieldType __wrap_field_path_or_hub = {read_path_or_hub, write_path, NULL, .noun = "path"};

struct passwd *__wrap_getpwnam(const char *name)
{
    static struct passwd user;
    user.pw_dir = (char *)folder;
    return strcmp(name, "me") == 0 ? &user : NULL;
}

/* AddressSanitizer would not see a read between a file's end and its last page's. */
static size_t slack_bytes(const MappedFile *file)
{
    return round_up((int64_t)file->size, getpagesize()) - file->size;
}

bool __real_file_map(MappedFile *file, const char *path, Error *err);
void __real_file_unmap(MappedFile *file);

bool __wrap_file_map(MappedFile *file, const char *path, Error *err)
{
    bool mapped = __real_file_map(file, path, err);
    if (file->size)
        __asan_poison_memory_region(file->bytes + file->size, slack_bytes(file));
    return mapped;
}

void __wrap_file_unmap(MappedFile *file)
{
    if (file->size)
        __asan_unpoison_memory_region(file->bytes + file->size, slack_bytes(file));
    __real_file_unmap(file);
}

/* A larger allocation fails, as it would under a memory cap. */
const char *__asan_default_options(void)
{
    return "max_allocation_size_mb=256:allocator_may_return_null=1:quarantine_size_mb=16:"
           "malloc_context_size=8";
}

int64_t __wrap_system_memory_bytes(void)
{
    return 256 << 20;
}

int __wrap_system_cores(void)
{
    return 2;
}

static bool probe_two(DeviceProbe *probe, Error *err)
{
    (void)err;
    *probe = (DeviceProbe){.devices = 2, .bf16 = SUPPORT_NATIVE};
    return true;
}

const char source_fingerprint[] = "";

const Backend cpu_backend = {"cpu",
                             "CPU device",
                             .fast_precision_needs = "a GPU",
                             .uses_host_memory = true,
                             .devices_are_threads = true,
                             .probe = probe_two};
const Backend cuda_backend = {"cuda", "GPU", .probe = probe_two};
// NOLINTEND(bugprone-reserved-identifier)
