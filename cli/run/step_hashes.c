#include "cli/run/step_hashes.h"

#include "base/os/files.h"
#include "cli/run/folder.h"
#include "cli/run/metrics.h"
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

typedef struct StepHashes {
    Arena arena;
    MappedFile file;
    struct LoggedStep {
        int64_t step;
        uint64_t digest;
    } * logged;
    int64_t logged_count;
    int64_t next_logged;
    int64_t steps;
} StepHashes;

static void step_hashes_free(StepHashes *step_hashes)
{
    file_unmap(&step_hashes->file);
    arena_free(&step_hashes->arena);
}

static void take_logged_step(void *context, const MetricsLine *line)
{
    StepHashes *step_hashes = context;
    double step = metrics_number(line, "step");
    if (line->validates || !(step >= 1 && step <= INT32_MAX))
        return;
    struct LoggedStep logged = {(int64_t)step, step_hashes_digest(metrics_number(line, "loss"),
                                                                  metrics_number(line, "grad_norm"),
                                                                  metrics_number(line, "lr"))};
    ARENA_APPEND(&step_hashes->arena, step_hashes->logged, step_hashes->logged_count, logged);
    step_hashes->steps = larger(step_hashes->steps, logged.step);
}

static bool step_hashes_map(StepHashes *step_hashes, const char *folder, Error *err)
{
    if (folder_has(folder, FILE_STEP_HASHES) &&
        !file_map(&step_hashes->file, folder_file(&step_hashes->arena, folder, FILE_STEP_HASHES),
                  err))
        return false;
    step_hashes->steps = (int64_t)(step_hashes->file.size / sizeof(uint64_t));
    return true;
}

bool step_hashes_count_steps(int64_t *steps, const char *folder, Error *err)
{
    StepHashes step_hashes = {0};
    bool mapped = step_hashes_map(&step_hashes, folder, err);
    *steps = step_hashes.steps;
    step_hashes_free(&step_hashes);
    return mapped;
}

static bool step_hashes_read(StepHashes *step_hashes, const char *folder, Error *err)
{
    return step_hashes_map(step_hashes, folder, err) &&
           metrics_visit(&(MetricsCursor){0}, folder, take_logged_step, step_hashes, err);
}

/* 0 if it is unknown. Steps are asked for in order. */
static uint64_t digest_of(StepHashes *step_hashes, int64_t step)
{
    while (step_hashes->next_logged < step_hashes->logged_count &&
           step_hashes->logged[step_hashes->next_logged].step < step)
        step_hashes->next_logged++;
    if (step_hashes->next_logged < step_hashes->logged_count &&
        step_hashes->logged[step_hashes->next_logged].step == step)
        return step_hashes->logged[step_hashes->next_logged].digest;
    uint64_t digest = 0;
    if ((size_t)offset_after(step) <= step_hashes->file.size)
        memcpy(&digest, step_hashes->file.bytes + offset_after(step - 1), sizeof digest);
    return digest;
}

static FirstDivergence find_divergence(StepHashes *one, StepHashes *other)
{
    FirstDivergence divergence = {0};
    for (int64_t step = 1; step <= smaller(one->steps, other->steps); step++) {
        uint64_t digest = digest_of(one, step), others = digest_of(other, step);
        if (!digest || !others)
            continue;
        if (digest != others)
            return (FirstDivergence){divergence.last_alike, step};
        divergence.last_alike = step;
    }
    return divergence;
}

bool step_hashes_find_divergence(FirstDivergence *divergence, const char *one, const char *other,
                                 Error *err)
{
    StepHashes step_hashes_of_runs[2] = {0};
    bool read = step_hashes_read(&step_hashes_of_runs[0], one, err) &&
                step_hashes_read(&step_hashes_of_runs[1], other, err);
    if (read)
        *divergence = find_divergence(&step_hashes_of_runs[0], &step_hashes_of_runs[1]);
    for (int i = 0; i < COUNT_OF(step_hashes_of_runs); i++)
        step_hashes_free(&step_hashes_of_runs[i]);
    return read;
}
