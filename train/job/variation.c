#include "train/job/variation.h"

#include <inttypes.h>

const char *variation_overrides(Arena *arena, const Job *job, Variation variation)
{
    const BatchSettings *batch = &job->recipe.batch;
    const Placement *placement = &job->placement;
    const char *text = "";
    bool recut = variation.micro != batch->micro;
    if (recut && settings_given(&batch->origin, "per_device"))
        text = arena_format(arena, " batch.global=%" PRId64, batch->global);
    if (recut)
        text = arena_format(arena, "%s batch.micro=%" PRId64, text, variation.micro);
    if (recut && (settings_given(&batch->origin, "norm_group") ||
                  (variation.norm_group != variation.micro && job->model.has_batch_statistics)))
        text = arena_format(arena, "%s batch.norm_group=%" PRId64, text, variation.norm_group);
    if (variation.recompute != job->recipe.model.recompute)
        text = arena_format(arena, "%s model.recompute=true", text);
    if (variation.streams != placement->streams)
        text = arena_format(arena, "%s parallel.streams=%d", text, variation.streams);
    /* With more micro-batches, `auto` would start more processes. */
    bool would_grow = recut && placement->is_resizable && !placement->is_adaptive &&
                      job->recipe.parallel.devices.count == SETTING_AUTO &&
                      placement->devices < placement->host_cores;
    if (variation.devices != placement->devices || would_grow)
        text = arena_format(arena, "%s parallel.devices=%d", text, variation.devices);
    return text + strspn(text, " ");
}

const char *variation_effect(Arena *arena, const Job *job, Variation variation, bool training)
{
    const BatchSettings *batch = &job->recipe.batch;
    if (variation.micro == batch->micro)
        return "is slower, and changes no bit of the result";
    if (!training)
        return "changes the last digits of the score";
    bool mixes = dataset_info(job->dataset)->format.mixes;
    const char *text = mixes ? "changes the bits of the result and which samples are mixed"
                             : "changes the bits of the result";
    if (!job->model.has_batch_statistics)
        return arena_format(arena, "%s, with no BatchNorm to alter", text);
    if (variation.norm_group == batch->norm_group)
        return arena_format(arena, "%s, but not BatchNorm", text);
    return arena_format(arena,
                        "%s, and alters BatchNorm from groups of %" PRId64 " to groups of %" PRId64,
                        text, batch->norm_group, variation.norm_group);
}
