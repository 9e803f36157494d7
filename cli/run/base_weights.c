#include "cli/run/base_weights.h"

#include "cli/run/saved.h"
#include "model/io/config.h"
#include "model/io/transfer.h"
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

/* Without model.weights, the base is drawn from the seed again. */
static bool read_base(Snapshot *snapshot, Job *job, Error *err)
{
    const ModelSettings *settings = &job->recipe.model;
    const Model *model = &job->model;
    if (!settings->weights.text) {
        for (int i = 0; i < model->weight_count; i++)
            if (model->weights[i].kind != WEIGHT_PARAMETER)
                snapshot_initialize(snapshot, model, (Range){i, 1}, job->recipe.seed);
        return true;
    }
    /* The notes and warnings were given when the run began. */
    ScratchArena arena = {0};
    return downloads_restore_weights(job, err) &&
           transfer_load(snapshot, model, settings, false, &(Notes){.arena = &arena},
                         &(Warnings){.arena = &arena}, err);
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
    return !snapshot_has_frozen(snapshot) || read_base(snapshot, job, err) ||
           settings_fail(err, &job->recipe.model.origin, "weights");
}
