#include "cli/run/saved.h"

#include "base/hub/reference.h"
#include "cli/run/base_weights.h"
#include "cli/run/checkpoints.h"
#include "cli/run/session.h"
#include "cli/show/output.h"
#include "model/io/weights.h"
#include "train/job/pretrained.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>

/* Holds the checkpoint open, or fails and says whether that is because it is damaged. */
static bool open_checkpoint(SavedWeights *saved, bool *is_damaged, Arena *arena, Error *err)
{
    Checkpoint checkpoint;
    bool opened = checkpoint_open(&checkpoint, saved->path, err);
    *is_damaged = checkpoint.is_damaged;
    if (!opened)
        return false;
    opened = format_check_version(saved->path, checkpoint.format, CHECKPOINT_FORMAT, err) &&
             weights_meta_parse(&saved->meta, arena, &checkpoint.stored, err);
    if (opened)
        saved->checkpoint = checkpoint;
    else
        checkpoint_close(&checkpoint);
    return opened;
}

bool saved_find_checkpoint(SavedWeights *saved, const char *folder, Warnings *warnings, Error *err)
{
    CheckpointFiles files;
    if (!checkpoints_find(&files, warnings->arena, folder, err))
        return false;
    for (int i = 0; i < files.count; i++) {
        saved->path = files.items[i].path;
        saved->step = files.items[i].step;
        bool is_damaged;
        if (open_checkpoint(saved, &is_damaged, warnings->arena, err))
            return true;
        /* The run goes on, and has just replaced it with a newer one. */
        struct stat status;
        if (lstat(saved->path, &status) != 0 && errno == ENOENT)
            return saved_find_checkpoint(saved, folder, warnings, err);
        if (!is_damaged)
            return false;
        warnings_add(warnings, "the checkpoint of step %" PRId64 " is damaged, and is passed over",
                     saved->step);
    }
    return refuse(err, "%s has no %s%s", folder,
                  files.count                             ? "good checkpoint"
                  : folder_has(folder, FILE_CHECKPOINTED) ? "checkpoint left"
                                                          : "checkpoint yet",
                  folder_has(folder, FILE_BEST) ? "; try --weights best" : "");
}

/* All of a run's weights have one WeightsMeta, so any file serves a checkpoint that has none. */
static bool find_latest(SavedWeights *saved, const char *folder, Warnings *warnings, Error *err)
{
    if (!saved_find_checkpoint(saved, folder, warnings, err))
        return false;
    if (saved->meta.outputs || !folder_has(folder, FILE_BEST))
        return true;
    Arena *arena = warnings->arena;
    return weights_meta_read(&saved->meta, arena, folder_file(arena, folder, FILE_BEST), err);
}

static bool refuse_missing(const char *folder, bool is_best, Error *err)
{
    if (is_best)
        return refuse(err,
                      "%s has no best weights, as no validation has given a train.best_by; try "
                      "--weights latest",
                      folder);
    return refuse(err,
                  "%s has no final weights, as the run has not finished; resume it unless it "
                  "diverged, or try --weights latest%s",
                  folder, folder_has(folder, FILE_BEST) ? " or --weights best" : "");
}

static bool find_chosen(SavedWeights *saved, Warnings *warnings, const Arguments *arguments,
                        Error *err)
{
    enum { FINAL, BEST, LATEST };
    static const char *const names[] = {"final", "best", "latest", NULL};
    *saved = (SavedWeights){0};
    int which;
    if (!option_choice(&which, arguments, OPTION_WEIGHTS, names, FINAL, err))
        return false;
    const char *folder = arguments->subject;
    saved->name = names[which];
    RunEnding ending = {0};
    if (which == LATEST && !folder_read_ending(&ending, folder, err))
        return false;
    /* A finished run's latest weights are its final ones, even if it saved no checkpoint. */
    if (which == LATEST && !(ending.finished && folder_has(folder, FILE_MODEL)))
        return find_latest(saved, folder, warnings, err);

    bool is_best = which == BEST;
    bool best_is_final = is_best && !folder_has(folder, FILE_BEST) &&
                         folder_read_number(folder, FILE_BEST_SCORE, "step") ==
                             folder_read_number(folder, FILE_SUMMARY, "steps");
    const char *name = is_best && !best_is_final ? FILE_BEST : FILE_MODEL;
    saved->path = folder_file(warnings->arena, folder, name);
    if (!folder_has(folder, name))
        return refuse_missing(folder, is_best, err);
    json_auto_t *facts = folder_read_json(folder, is_best ? FILE_BEST_SCORE : FILE_SUMMARY);
    saved->step = json_integer_value(json_object_get(facts, is_best ? "step" : "steps"));
    if (!weights_meta_read(&saved->meta, warnings->arena, saved->path, err))
        return false;
    return saved->meta.outputs ||
           refuse(err, "%s does not say what input it takes, so it is not this run's own file",
                  saved->path);
}

bool saved_find(SavedWeights *saved, Warnings *warnings, const Arguments *arguments, Error *err)
{
    /* LoRA's base may have moved. */
    return find_chosen(saved, warnings, arguments, err) &&
           (saved->meta.base || saved_check_overrides(arguments, "model.weights", err));
}

static bool is_checkpoint(const SavedWeights *saved)
{
    return saved->checkpoint.stored.tensors != NULL;
}

void saved_close(SavedWeights *saved)
{
    if (is_checkpoint(saved))
        checkpoint_close(&saved->checkpoint);
}

ShortText saved_text(const SavedWeights *saved)
{
    return short_text("the %s weights%s%.26s", saved->name, saved->step ? ", of step " : "",
                      saved->step ? count_text(saved->step).text : "");
}

bool saved_check_overrides(const Arguments *arguments, const char *keys, Error *err)
{
    const char *word = arguments_override(arguments, keys);
    return !word || refuse(err,
                           "command line: %.*s would have no effect, as the run's own weights are "
                           "used, with the input that they were trained on; leave it out",
                           (int)strcspn(word, "="), word);
}

bool saved_load(Snapshot *snapshot, Job *job, const SavedWeights *saved, Error *err)
{
    bool made = job->skips_base ? snapshot_new_without_base(snapshot, &job->model, err)
                                : snapshot_new(snapshot, &job->model, 0, err);
    if (!made || !base_weights_load(snapshot, job, &saved->meta, err))
        return false;
    if (is_checkpoint(saved)) {
        const Optimizer stateless = {.model = &job->model};
        return checkpoint_read(snapshot, &saved->checkpoint, &stateless, err) ||
               fail_within(err, "%s", saved->path);
    }
    return weights_load(snapshot, &job->model, saved->path, err) &&
           weights_read_updates(&snapshot->state.updates, &job->model, saved->path, err);
}

/* For a checkpoint without a WeightsMeta: the run's data gives it, as it did in training. */
static bool derive_meta(WeightsMeta *meta, Job *job, const Arguments *arguments, Error *err)
{
    const Modality *modality = data_modality(&job->recipe.data);
    if (modality->stated_shape) {
        meta->input = modality->stated_shape(&job->recipe.data);
        return true;
    }
    Job run = {.planning = true, .saved_recipe = job->saved_recipe};
    run.evaluating = &(EvalRequest){.opens[SPLIT_TRAIN] = true};
    const char *recipe = folder_file(&job->arena, arguments->subject, FILE_RECIPE);
    bool opened = session_place(&run, recipe, arguments, NULL, err) && job_open(&run, err);
    if (opened) {
        const WeightsMeta *found = &run.model.meta;
        const char **names = ARENA_NEW(&job->arena, const char *, found->class_count);
        for (int64_t c = 0; found->class_names && c < found->class_count; c++)
            names[c] = arena_format(&job->arena, "%s", found->class_names[c]);
        *meta = (WeightsMeta){.input = found->input,
                              .outputs = found->outputs,
                              .class_names = found->class_names ? names : NULL,
                              .class_count = found->class_count};
    } else {
        error_append(err, "a checkpoint of an earlier Lockstep needs the run's data.train, for its "
                          "input and classes");
    }
    job_free(&run);
    return opened;
}

static bool open_found(Snapshot *snapshot, Job *job, SavedWeights *saved,
                       const Arguments *arguments, Texts paths, ModelCheck *check, Error *err)
{
    job->saved_recipe = session_saved_recipe(&job->arena, arguments->subject);
    job->saved_tokenizer = folder_file(&job->arena, arguments->subject, FILE_TOKENIZER);
    const char *recipe = folder_file(&job->arena, arguments->subject, FILE_RECIPE);
    if (!session_place(job, recipe, arguments, NULL, err))
        return false;
    if (!saved->meta.outputs && !derive_meta(&saved->meta, job, arguments, err))
        return false;
    if (!job_open_trained(job, &saved->meta, paths, err))
        return false;
    if ((check && !check(job, arguments, err)) || !saved_load(snapshot, job, saved, err))
        return false;
    notes_add(&job->notes, "using", "%s", saved_text(saved).text);
    return true;
}

bool saved_open(Snapshot *snapshot, Job *job, const Arguments *arguments, Texts paths,
                ModelCheck *check, Error *err)
{
    job->predicting = true;
    /* With nothing to label, no device is used. */
    job->planning = !paths.count;
    if (!saved_check_overrides(arguments, "data.size data.channels data.tokenizer", err) ||
        !folder_check_run(arguments->subject, err))
        return false;
    SavedWeights saved;
    Warnings passed_over = {.arena = &job->arena};
    bool found = saved_find(&saved, &passed_over, arguments, err);
    output_warnings(&passed_over);
    bool opened = found && open_found(snapshot, job, &saved, arguments, paths, check, err);
    saved_close(&saved);
    return opened;
}

bool pretrained_check_arguments(const Arguments *arguments, Error *err)
{
    return !arguments->option[OPTION_WEIGHTS] ||
           refuse(err, "--weights chooses among a run's, and %s is not a run folder; leave it out",
                  arguments->subject);
}

const char *pretrained_name(Job *job)
{
    const char *path = job->recipe.model.weights.text;
    const char *reference = hub_reference_of(&job->arena, path);
    return reference ? reference : path;
}

bool pretrained_open(Snapshot *snapshot, Job *job, const Arguments *arguments, Texts paths,
                     Error *err)
{
    job->predicting = job->is_pretrained = true;
    if (!pretrained_check_arguments(arguments, err) ||
        !session_place(job, arguments->subject, arguments, NULL, err))
        return false;
    if (!pretrained_open_inputs(job, paths, err) || !snapshot_new(snapshot, &job->model, 0, err))
        return false;
    notes_add(&job->notes, "using", "%s, for %s", pretrained_name(job), job->task->name);
    return session_start_weights(snapshot, job, err);
}

bool saved_tokenizer(Tokenizer **tokenizer, const char *folder, Error *err)
{
    *tokenizer = NULL;
    return !folder_has(folder, FILE_TOKENIZER) || tokenizer_open(tokenizer, folder, err);
}

int saved_command(const Arguments *arguments, bool (*work)(Job *job, Snapshot *snapshot,
                                                           const Arguments *arguments, Error *err))
{
    Job job = {0};
    Snapshot snapshot = {0};
    Error err;
    bool done = work(&job, &snapshot, arguments, &err);
    snapshot_free(&snapshot);
    job_free(&job);
    return done ? STATUS_DONE : command_fail(&err);
}
