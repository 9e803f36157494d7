#include "cli/run/step_hashes.h"

#include "cli/show/output.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

uint64_t step_hashes_digest(double loss, double gradient_norm, double rate)
{
    double values[] = {loss, gradient_norm, rate};
    for (int i = 0; i < COUNT_OF(values); i++)
        values[i] = isfinite(values[i]) ? as_written(values[i]) : INFINITY;
    return XXH3_64bits(values, sizeof values) | 1;
}

static off_t offset_after(int64_t steps)
{
    return steps * (off_t)sizeof(uint64_t);
}

bool step_hashes_open(int *descriptor, Folder *folder, int64_t steps, Error *err)
{
    const char *path = folder_file(&folder->arena, folder->path, FILE_STEP_HASHES);
    int opened = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (opened >= 0)
        *descriptor = opened;
    return (opened >= 0 && ftruncate(opened, offset_after(steps)) == 0) ||
           fail(err, "cannot write %s: %s", path, strerror(errno));
}

void step_hashes_write(int descriptor, int64_t step, uint64_t digest)
{
    ssize_t written = pwrite(descriptor, &digest, sizeof digest, offset_after(step - 1));
    (void)written;
}

/* The mapping is empty if the folder has no such file. */
static bool map_hashes(MappedFile *file, const char *folder, Error *err)
{
    return !folder_has(folder, FILE_STEP_HASHES) ||
           file_map(file, folder_path(folder, FILE_STEP_HASHES).text, err);
}

bool step_hashes_count_steps(int64_t *steps, const char *folder, Error *err)
{
    ScopedFile file = {0};
    bool mapped = map_hashes(&file, folder, err);
    *steps = (int64_t)(file.size / sizeof(uint64_t));
    return mapped;
}

bool step_hashes_find_divergence(FirstDivergence *divergence, const char *one, const char *other,
                                 Error *err)
{
    MappedFile files[2] = {0};
    bool mapped = map_hashes(&files[0], one, err) && map_hashes(&files[1], other, err);
    const uint64_t *a = (const void *)files[0].bytes, *b = (const void *)files[1].bytes;
    int64_t steps = smaller((int64_t)files[0].size, (int64_t)files[1].size) / (int64_t)sizeof *a;
    *divergence = (FirstDivergence){0};
    for (int64_t i = 0; mapped && i < steps && !divergence->first_different; i++) {
        if (!a[i] || !b[i]) /* unknown */
            continue;
        if (a[i] == b[i])
            divergence->last_same = i + 1;
        else
            divergence->first_different = i + 1;
    }
    file_unmap(&files[0]);
    file_unmap(&files[1]);
    return mapped;
}
