#include "cli/restore.h"

#include "cli/checkpoints.h"
#include "cli/difference.h"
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

static bool check_recipe(Restorer *restorer, const Item *document, Error *err)
{
    Arena *arena = &restorer->arena;
    if (!settings_read(&restorer->earlier, &recipe_section, document, "", arena, err))
        return false;
    Recipe earlier = restorer->earlier;
    const Recipe *now = &restorer->job->recipe;
    bool same_duration = earlier.train.duration.amount == now->train.duration.amount &&
                         earlier.train.duration.unit == now->train.duration.unit;
    if (restorer->extending)
        earlier.train.duration = now->train.duration;
    const char *changes = difference_text(arena, &recipe_section, &earlier, now);
    if (!changes)
        return true;
    return refuse(err, "the run in %s cannot go on, as this would change its result: %s; %s",
                  restorer->folder, changes,
                  same_duration || restorer->extending
                      ? "undo that, or start a new run"
                      : "to train for longer, use `lockstep resume` with --out and a new folder");
}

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
        !check_recipe(restorer, document, err))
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

/* A schedule that is laid over the whole duration moves when that changes. */
static bool compare_schedules(Restorer *restorer, const History *history, Error *err)
{
    Job *job = restorer->job;
    const Recipe *earlier = &restorer->earlier;
    Timeline timeline = job->timeline;
    Warnings ignored = {.arena = &restorer->arena};
    Schedule before;
    if (!timeline_steps(&timeline.steps, &job->timeline, earlier->train.duration,
                        &earlier->train.origin, "duration", err) ||
        !schedule_init(&before, &earlier->lr, &timeline, &ignored, err))
        return false;
    Schedule now = job->schedule;
    now.warmup_steps = before.warmup_steps;
    int64_t shared = smaller(before.steps, now.steps);
    int64_t alike = 0;
    while (alike < shared && schedule_rate(&before, alike) == schedule_rate(&now, alike))
        alike++;
    int64_t step = history->checkpoint_step;
    if (alike < shared && step < now.steps)
        warnings_add(
            &job->warnings,
            "the schedule changes shape, as it now spans %" PRId64 " steps and not %" PRId64
            ": the rate goes from %.3g to %.3g at step %" PRId64 "%s",
            now.steps, before.steps, schedule_rate(&before, step - 1), schedule_rate(&now, step),
            step + 1, alike < step ? ", and the result will not be that of an unbroken run" : "");
    return true;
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
    return !restorer->extending || compare_schedules(restorer, history, err);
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
           check_recipe(restorer, document, err);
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
