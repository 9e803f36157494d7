#include "cli/run/base_weights.h"

#include "cli/run/saved.h"
#include "cli/run/session.h"
#include "model/io/config.h"
#include "train/job/downloads.h"

#include <inttypes.h>

bool base_weights_identify(Job *job, Error *err)
{
    const ModelSettings *model = &job->recipe.model;
    const char **base = &job->model.meta.base;
    if (!job->model.has_lora || *base)
        return true;
    if (!model->weights.text) {
        *base = arena_format(&job->arena, "seed %" PRId64, job->recipe.seed);
        return true;
    }
    const char *path = weights_file(&job->arena, model->weights.text);
    ScopedSafetensors stored = {0};
    if (!downloads_restore_weights(job, err) || !config_check_weights(model, &job->arena, err) ||
        !safetensors_open(&stored, path, err))
        return false;
    *base = arena_format(&job->arena, "%016" PRIx64, safetensors_fingerprint(path));
    return true;
}

static bool check_base(Job *job, const WeightsMeta *saved, Error *err)
{
    const ModelSettings *model = &job->recipe.model;
    Error cause;
    if (!base_weights_identify(job, &cause))
        return settings_refuse(err, &model->origin, "weights",
                               "this run has only its LoRA adapters, and their base weights are "
                               "gone; restore them, or say where they are now with "
                               "model.weights=PATH (%s)",
                               cause.message);
    const char *now = job->model.meta.base;
    return strcmp(saved->base, now) == 0 ||
           settings_refuse(err, &model->origin, "weights",
                           "this run has only its LoRA adapters, and their base weights have "
                           "changed: the fingerprint of %s was %.32s, and is now %s; restore them, "
                           "or say where they are now with model.weights=PATH",
                           model->weights.text ? pretrained_name(job) : "the starting weights",
                           saved->base, now);
}

bool base_weights_load(Snapshot *snapshot, Job *job, const WeightsMeta *saved, Error *err)
{
    if (job->model.has_lora != (saved->base != NULL))
        return settings_refuse(err, &job->recipe.model.origin, "lora",
                               "this run was trained %s it; leave this key as the run has it",
                               saved->base ? "with" : "without");
    if (!saved->base)
        return true;
    if (!check_base(job, saved, err))
        return false;
    if (!snapshot_has_frozen(snapshot))
        return true;
    /* What they say of the head was said when the run began. */
    Notes notes = job->notes;
    Warnings warnings = job->warnings;
    bool loaded = session_start_weights(snapshot, job, err);
    job->notes = notes;
    job->warnings = warnings;
    return loaded;
}
