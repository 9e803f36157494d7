#include "cli/run/restore.h"

#include "cli/recipe/recipe.h"
#include "cli/run/base_weights.h"
#include "cli/run/checkpoints.h"
#include "cli/run/continuation.h"
#include "cli/run/step_hashes.h"
#include "cli/show/output.h"
#include "cli/show/timing.h"
#include "model/io/checkpoint.h"

#include <inttypes.h>

typedef struct Restorer {
    Arena arena;
    Job *job;
    const char *folder;
    bool extending;
    bool is_finished;
    Recipe earlier; /* of the run so far */
    bool data_differs;
} Restorer;

/* With a checkpoint of format 1, a new fingerprint may mean changed files or only a changed reader.
 */
static bool allow_reread_data(Restorer *restorer, Error *err)
{
    if (!restorer->extending && !restorer->is_finished)
        return refuse(err,
                      "the run in %s cannot be continued exactly: an earlier Lockstep began it, "
                      "and either this one splits or reads its data differently, or its data has "
                      "changed; `lockstep resume %s --out NEW` goes on from its weights, optimizer "
                      "state and step, on the data as it is now read",
                      restorer->folder, restorer->folder);
    restorer->data_differs = true;
    if (restorer->extending)
        warnings_add(&restorer->job->warnings,
                     "the samples or their split are not those of %s, so this run does not "
                     "continue it exactly; its best score is not carried over, and what is held "
                     "out now may have been trained on there",
                     restorer->folder);
    return true;
}

/* Even if the data may differ, the trained embeddings must keep their vocabulary. */
static bool replaces_tokenizer(const Restorer *restorer)
{
    return restorer->extending && !restorer->job->saved_tokenizer &&
           folder_has(restorer->folder, FILE_TOKENIZER);
}

static bool check_data(Restorer *restorer, const Checkpoint *checkpoint, const json_t *before,
                       Error *err)
{
    uint64_t now = dataset_info(restorer->job->dataset)->fingerprint;
    if (json_is_fingerprint(before, now))
        return true;
    if (checkpoint->format == 1 && !replaces_tokenizer(restorer))
        return allow_reread_data(restorer, err);
    return refuse(err,
                  "the run in %s cannot go on, as its data has changed: the fingerprint of its "
                  "samples and labels was %s, and is now %016" PRIx64
                  "; restore the files, or start a new run",
                  restorer->folder, json_string_value(before), now);
}

static bool check_notes(Restorer *restorer, const Checkpoint *checkpoint, const char *path,
                        Error *err)
{
    if (!format_check_version(path, checkpoint->format, CHECKPOINT_FORMAT, err))
        return false;
    const char *recipe = NULL;
    json_t *data = NULL;
    if (json_unpack(checkpoint->notes, "{s:s, s:o}", "recipe", &recipe, "data_fingerprint", &data))
        return refuse(err, "%s does not say which run it is of", path);
    Item *document;
    SourcePosition place = {.file = path, .folder = "/"};
    if (!document_parse(&document, &restorer->arena, recipe, strlen(recipe), place, err) ||
        !continuation_check_recipe(&restorer->earlier, restorer->job, document, restorer->folder,
                                   restorer->extending, err))
        return false;
    return check_data(restorer, checkpoint, data, err);
}

/* Weights that can no longer be read are no obstacle: without LoRA, a checkpoint has them all. */
static bool check_start_weights(const Restorer *restorer, const json_t *before, Error *err)
{
    const ModelSettings *model = &restorer->job->recipe.model;
    uint64_t fingerprint = start_weights_fingerprint(restorer->job);
    bool same =
        before ? model->weights.text && (!fingerprint || json_is_fingerprint(before, fingerprint))
               : !model->weights.text;
    return same || refuse(err,
                          "the run in %s cannot go on, as model.weights is not what it started "
                          "from; undo that, or start a new run",
                          restorer->folder);
}

static bool load_base(Snapshot *snapshot, Restorer *restorer, const Checkpoint *checkpoint,
                      const char *path, Error *err)
{
    WeightsMeta meta;
    if (!weights_meta_parse(&meta, &restorer->arena, &checkpoint->stored, err))
        return fail_within(err, "%s", path);
    return base_weights_load(snapshot, restorer->job, &meta, err);
}

static bool take(Snapshot *snapshot, History *history, Restorer *restorer,
                 const Checkpoint *checkpoint, const char *path, Error *err)
{
    Job *job = restorer->job;
    json_t *start_weights = json_object_get(checkpoint->notes, "start_weights");
    if (!check_notes(restorer, checkpoint, path, err))
        return false;
    if (job->model.has_lora && !restorer->is_finished &&
        !load_base(snapshot, restorer, checkpoint, path, err))
        return false;
    if (!check_start_weights(restorer, start_weights, err))
        return false;
    if (restorer->is_finished)
        return true;
    if (!checkpoint_read(snapshot, checkpoint, &job->optimizer, err))
        return fail_within(err, "%s", path);
    if (snapshot->state.steps > job->timeline.steps)
        return settings_refuse(err, &job->recipe.train.origin, "duration",
                               "it is %s, but the run is already at step %" PRId64,
                               counted(job->timeline.steps, "step").text, snapshot->state.steps);
    bool best_is_smoothed = checkpoint->format == 1 && job->recipe.loss.label_smoothing > 0 &&
                            job_best_by(job)->follows_loss;
    if (best_is_smoothed && folder_has(restorer->folder, FILE_BEST))
        notes_add(&job->notes, "best",
                  "it is chosen anew, as the validation loss so far had label smoothing; the "
                  "earlier weights %s",
                  restorer->extending ? "stay in their folder" : "move to " FILE_SMOOTHED_BEST);
    const json_t *notes = checkpoint->notes;
    *history = (History){
        .checkpoint_step = snapshot->state.steps,
        .metrics_bytes = json_integer_at(notes, "metrics_bytes"),
        .training_seconds = json_number_value(json_object_get(notes, "training_seconds")),
        .times = times_read(json_object_get(notes, "time")),
        .warmup_steps = json_integer_at(notes, "warmup_steps"),
        .noise = noise_from_notes(json_object_get(notes, "noise")),
        .start_weights = json_incref(start_weights),
        .environment = json_incref(json_object_get(notes, "environment")),
        .data_differs = restorer->data_differs,
        .best_is_smoothed = best_is_smoothed,
    };
    if (history->metrics_bytes < 0 || history->warmup_steps < 0 ||
        history->warmup_steps > INT32_MAX)
        return refuse(err, "%s: its metadata has counts that no run can reach; remove the file",
                      path);
    return continuation_join_schedule(job, &restorer->earlier, history, restorer->extending, err);
}

/* Whether the run ever saved a checkpoint. An older or copied folder may lack FILE_CHECKPOINTED, so
 * how far the run came counts too. */
static bool find_whether_saved(bool *was_saved, Restorer *restorer, Error *err)
{
    const char *folder = restorer->folder;
    const TrainSettings *train = &restorer->earlier.train;
    RunEnding ending;
    int64_t period;
    int64_t steps;
    if (!folder_read_ending(&ending, folder, err) ||
        !timeline_steps(&period, &restorer->job->timeline, train->checkpoint_every, &train->origin,
                        "checkpoint_every", err) ||
        !step_hashes_count_steps(&steps, folder, err))
        return false;
    bool passed_one = period && steps > period && !ending.diverged;
    *was_saved = folder_has(folder, FILE_CHECKPOINTED) || ending.interrupted || passed_one;
    return true;
}

static bool start_over(Restorer *restorer, int damaged, Error *err)
{
    const char *folder = restorer->folder;
    if (restorer->extending)
        return refuse(err, "%s has no good checkpoint to go on from%s", folder,
                      folder_is_finished(folder) && !damaged
                          ? "; `lockstep run` of its " FILE_RECIPE
                            " trains it again, and keeps one unless train.keep_checkpoints is 0"
                          : "");
    Item *document;
    const char *recipe = folder_file(&restorer->arena, folder, FILE_RECIPE);
    if (!recipe_load(&document, &restorer->arena, recipe, NULL, 0, err) ||
        !continuation_check_recipe(&restorer->earlier, restorer->job, document, folder, false, err))
        return false;
    if (restorer->is_finished)
        return true;
    if (folder_has(folder, FILE_PARENT))
        return refuse(
            err,
            "%s has no good checkpoint, and its recipe alone would not repeat it; extend the "
            "run that its " FILE_PARENT " names again, into a new folder",
            folder);
    bool was_saved;
    if (!find_whether_saved(&was_saved, restorer, err))
        return false;
    if (damaged || was_saved)
        return refuse(err,
                      "%s has no good checkpoint, as %s; restore " FILE_CHECKPOINTS
                      "/, or start again in a new folder with `lockstep run %s`",
                      folder, damaged ? "all are damaged" : "those that it saved are gone", recipe);
    notes_add(&restorer->job->notes, "resume",
              "there is no checkpoint yet, so the run starts over; any earlier metrics and "
              "weights move to attempt-N/");
    return true;
}

static bool restore_newest(Snapshot *snapshot, History *history, Restorer *restorer, Error *err)
{
    CheckpointFiles files;
    if (!checkpoints_find(&files, &restorer->arena, restorer->folder, err))
        return false;
    for (int i = 0; i < files.count; i++) {
        const CheckpointFile *file = &files.items[i];
        Checkpoint checkpoint;
        if (checkpoint_open(&checkpoint, file->path, err)) {
            bool taken = take(snapshot, history, restorer, &checkpoint, file->path, err);
            checkpoint_close(&checkpoint);
            return taken;
        }
        if (!checkpoint.is_damaged)
            return false;
        warnings_add(&restorer->job->warnings,
                     "the checkpoint of step %" PRId64 " is damaged (it does not match its "
                     "checksum) and is %s; the steps since the last good one are run again",
                     file->step, restorer->extending ? "passed over" : "renamed to *.damaged");
    }
    return start_over(restorer, files.count, err);
}

bool restore_run(Snapshot *snapshot, History *history, Job *job, const char *folder,
                 Restoration purpose, Error *err)
{
    Restorer restorer = {.job = job,
                         .folder = folder,
                         .extending = purpose == RESTORE_TO_EXTEND,
                         .is_finished = purpose == RESTORE_TO_CHECK};
    bool restored = restore_newest(snapshot, history, &restorer, err);
    arena_free(&restorer.arena);
    return restored;
}
