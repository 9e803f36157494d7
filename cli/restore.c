#include "cli/restore.h"

#include "cli/checkpoints.h"
#include "cli/continuation.h"
#include "cli/output.h"
#include "cli/recipe.h"
#include "cli/timing.h"
#include "model/checkpoint.h"

#include <inttypes.h>

typedef struct Restorer {
    Arena arena;
    Job *job;
    const char *folder;
    bool extending;
    Recipe earlier; /* of the run so far */
} Restorer;

static bool check_notes(Restorer *restorer, const Checkpoint *checkpoint, const char *path,
                        Error *err)
{
    if (checkpoint->format > CHECKPOINT_FORMAT)
        return refuse(
            err, "%s has format %" PRId64 ", and this Lockstep reads up to %d; use a newer one",
            path, checkpoint->format, CHECKPOINT_FORMAT);
    const char *recipe = NULL;
    json_t *data = NULL;
    if (json_unpack(checkpoint->notes, "{s:s, s:o}", "recipe", &recipe, "data_fingerprint", &data))
        return refuse(err, "%s does not say which run it is of", path);
    Item *document;
    Place place = {.file = path, .folder = "/"};
    if (!document_parse(&document, &restorer->arena, recipe, strlen(recipe), place, err) ||
        !continuation_check_recipe(&restorer->earlier, restorer->job, document, restorer->folder,
                                   restorer->extending, err))
        return false;

    json_t *now = json_fingerprint(dataset_info(restorer->job->dataset)->fingerprint);
    bool same =
        json_equal(data, now) ||
        refuse(err,
               "the run in %s cannot go on, as its data has changed: the fingerprint of its "
               "samples and labels was %s, and is now %s; restore the files, or start a "
               "new run",
               restorer->folder, json_string_value(data), json_string_value(now));
    json_decref(now);
    return same;
}

/* Weights that can no longer be read are no obstacle: the checkpoint has all that is needed. */
static bool check_start_weights(const Restorer *restorer, const json_t *before, Error *err)
{
    const ModelSettings *model = &restorer->job->recipe.model;
    uint64_t fingerprint = start_weights_fingerprint(restorer->job);
    json_t *now = json_fingerprint(fingerprint);
    bool same = before ? model->weights.text && (!fingerprint || json_equal(before, now))
                       : !model->weights.text;
    json_decref(now);
    return same || refuse(err,
                          "the run in %s cannot go on, as model.weights is not what it started "
                          "from; undo that, or start a new run",
                          restorer->folder);
}

static bool take(Snapshot *snapshot, History *history, Restorer *restorer,
                 const Checkpoint *checkpoint, const char *path, Error *err)
{
    Job *job = restorer->job;
    json_t *start_weights = json_object_get(checkpoint->notes, "start_weights");
    if (!check_notes(restorer, checkpoint, path, err) ||
        !check_start_weights(restorer, start_weights, err))
        return false;
    if (!checkpoint_read(snapshot, checkpoint, &job->optimizer, err))
        return fail_within(err, "%s", path);
    if (snapshot->state.steps > job->timeline.steps)
        return settings_refuse(err, &job->recipe.train.origin, "duration",
                               "it is %s, but the run is already at step %" PRId64,
                               counted(job->timeline.steps, "step").text, snapshot->state.steps);
    const json_t *notes = checkpoint->notes;
    *history = (History){
        .checkpoint_step = snapshot->state.steps,
        .metrics_bytes = json_integer_value(json_object_get(notes, "metrics_bytes")),
        .training_seconds = json_number_value(json_object_get(notes, "training_seconds")),
        .times = times_read(json_object_get(notes, "time")),
        .warmup_steps = json_integer_value(json_object_get(notes, "warmup_steps")),
        .noise = noise_from_notes(json_object_get(notes, "noise")),
        .start_weights = json_incref(start_weights),
        .environment = json_incref(json_object_get(notes, "environment")),
    };
    if (history->metrics_bytes < 0 || history->warmup_steps < 0 ||
        history->warmup_steps > INT32_MAX)
        return refuse(err, "%s: its metadata has counts that no run can reach; remove the file",
                      path);
    return continuation_join_schedule(job, &restorer->earlier, history, restorer->extending, err);
}

static bool start_over(Restorer *restorer, Error *err)
{
    if (restorer->extending)
        return refuse(err, "%s has no good checkpoint to go on from", restorer->folder);
    if (folder_has(restorer->folder, FILE_PARENT))
        return refuse(
            err,
            "%s has no good checkpoint, and its recipe alone would not repeat it; extend the "
            "run that its " FILE_PARENT " names again",
            restorer->folder);
    warnings_add(&restorer->job->warnings, "%s has no good checkpoint, so the run starts over",
                 restorer->folder);
    Item *document;
    const char *recipe = folder_file(&restorer->arena, restorer->folder, FILE_RECIPE);
    return recipe_load(&document, &restorer->arena, recipe, NULL, 0, err) &&
           continuation_check_recipe(&restorer->earlier, restorer->job, document, restorer->folder,
                                     restorer->extending, err);
}

static bool restore_newest(Snapshot *snapshot, History *history, Restorer *restorer, Error *err)
{
    CheckpointFile *files;
    int count = checkpoints_list(&files, &restorer->arena, restorer->folder);
    for (int i = 0; i < count; i++) {
        /* One that is merely out of reach must not be passed over, and then removed. */
        MappedFile file;
        if (!file_map(&file, files[i].path, err))
            return false;
        file_unmap(&file);
        Checkpoint checkpoint;
        if (!checkpoint_open(&checkpoint, files[i].path, err)) {
            warnings_add(&restorer->job->warnings,
                         "the checkpoint of step %" PRId64 " is damaged, so the steps since the "
                         "last good one are run again (%s)",
                         files[i].step, err->message);
            continue;
        }
        bool taken = take(snapshot, history, restorer, &checkpoint, files[i].path, err);
        checkpoint_close(&checkpoint);
        return taken;
    }
    return start_over(restorer, err);
}

bool restore_run(Snapshot *snapshot, History *history, Job *job, const char *folder, bool extending,
                 Error *err)
{
    Restorer restorer = {.job = job, .folder = folder, .extending = extending};
    bool restored = restore_newest(snapshot, history, &restorer, err);
    arena_free(&restorer.arena);
    return restored;
}
