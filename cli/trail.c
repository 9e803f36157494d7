#include "cli/trail.h"

#include "base/files.h"
#include "cli/folder.h"
#include "cli/metrics.h"
#include "cli/output.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

uint64_t trail_digest(double loss, double gradient_norm, double rate)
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

bool trail_open(int *descriptor, Folder *folder, int64_t steps, Error *err)
{
    const char *path = folder_file(&folder->arena, folder->path, FILE_TRAIL);
    int opened = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (opened >= 0)
        *descriptor = opened;
    return (opened >= 0 && ftruncate(opened, offset_after(steps)) == 0) ||
           fail(err, "cannot write %s: %s", path, strerror(errno));
}

void trail_write(int descriptor, int64_t step, uint64_t digest)
{
    ssize_t written = pwrite(descriptor, &digest, sizeof digest, offset_after(step - 1));
    (void)written;
}

typedef struct Trail {
    Arena arena;
    MappedFile file;
    struct LoggedStep {
        int64_t step;
        uint64_t digest;
    } * logged;
    int64_t logged_count;
    int64_t next_logged;
    int64_t steps;
} Trail;

static void trail_free(Trail *trail)
{
    file_unmap(&trail->file);
    arena_free(&trail->arena);
}

static void take_logged_step(void *context, const MetricsLine *line)
{
    Trail *trail = context;
    double step = metrics_number(line, "step");
    if (line->validates || !(step >= 1 && step <= INT32_MAX))
        return;
    struct LoggedStep logged = {(int64_t)step, trail_digest(metrics_number(line, "loss"),
                                                            metrics_number(line, "grad_norm"),
                                                            metrics_number(line, "lr"))};
    ARENA_APPEND(&trail->arena, trail->logged, trail->logged_count, logged);
    trail->steps = larger(trail->steps, logged.step);
}

static bool trail_map(Trail *trail, const char *folder, Error *err)
{
    if (folder_has(folder, FILE_TRAIL) &&
        !file_map(&trail->file, folder_file(&trail->arena, folder, FILE_TRAIL), err))
        return false;
    trail->steps = (int64_t)(trail->file.size / sizeof(uint64_t));
    return true;
}

bool trail_count_steps(int64_t *steps, const char *folder, Error *err)
{
    Trail trail = {0};
    bool mapped = trail_map(&trail, folder, err);
    *steps = trail.steps;
    trail_free(&trail);
    return mapped;
}

static bool trail_read(Trail *trail, const char *folder, Error *err)
{
    return trail_map(trail, folder, err) &&
           metrics_visit(&(MetricsCursor){0}, folder, take_logged_step, trail, err);
}

/* 0 if it is unknown. Steps are asked for in order. */
static uint64_t digest_of(Trail *trail, int64_t step)
{
    while (trail->next_logged < trail->logged_count &&
           trail->logged[trail->next_logged].step < step)
        trail->next_logged++;
    if (trail->next_logged < trail->logged_count && trail->logged[trail->next_logged].step == step)
        return trail->logged[trail->next_logged].digest;
    uint64_t digest = 0;
    if ((size_t)offset_after(step) <= trail->file.size)
        memcpy(&digest, trail->file.bytes + offset_after(step - 1), sizeof digest);
    return digest;
}

static Parting find_parting(Trail *one, Trail *other)
{
    Parting parting = {0};
    for (int64_t step = 1; step <= smaller(one->steps, other->steps); step++) {
        uint64_t digest = digest_of(one, step), others = digest_of(other, step);
        if (!digest || !others)
            continue;
        if (digest != others)
            return (Parting){parting.last_alike, step};
        parting.last_alike = step;
    }
    return parting;
}

bool trail_find_parting(Parting *parting, const char *one, const char *other, Error *err)
{
    Trail trails[2] = {0};
    bool read = trail_read(&trails[0], one, err) && trail_read(&trails[1], other, err);
    if (read)
        *parting = find_parting(&trails[0], &trails[1]);
    for (int i = 0; i < COUNT_OF(trails); i++)
        trail_free(&trails[i]);
    return read;
}
