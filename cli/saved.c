#include "cli/saved.h"

#include "cli/folder.h"
#include "cli/session.h"
#include "model/weights.h"

#include <unistd.h>

bool saved_find(SavedWeights *saved, Arena *arena, const Arguments *arguments, Error *err)
{
    enum { FINAL, BEST };
    static const char *const names[] = {"final", "best", NULL};
    int which;
    if (!option_choice(&which, arguments, OPTION_WEIGHTS, names, FINAL, err))
        return false;
    const char *folder = arguments->subject;
    *saved = (SavedWeights){names[which],
                            folder_file(arena, folder, which == BEST ? FILE_BEST : FILE_MODEL)};
    if (access(saved->path, F_OK) == 0)
        return true;
    if (which == BEST)
        return refuse(err, "%s has no best weights, as the run has not been validated", folder);
    return refuse(
        err, "%s has no final weights, as the run has not finished; resume it unless it diverged%s",
        folder, folder_has(folder, FILE_BEST) ? ", or try --weights best" : "");
}

bool saved_check_overrides(const Arguments *arguments, const char *keys, Error *err)
{
    const char *word = arguments_override(arguments, keys);
    return !word || refuse(err,
                           "command line: %.*s would have no effect, as the run's own weights are "
                           "used, with the input that they were trained on; leave it out",
                           (int)strcspn(word, "="), word);
}

bool saved_load(Snapshot *snapshot, Job *job, SavedWeights saved, Error *err)
{
    return snapshot_new(snapshot, &job->model, 0, err) &&
           weights_load(snapshot, &job->model, saved.path, err);
}

bool saved_open(Snapshot *snapshot, Job *job, const Arguments *arguments, const char *const *paths,
                int path_count, Error *err)
{
    Arena *arena = &job->arena;
    SavedWeights saved;
    Signature signature;
    job->predicting = true;
    /* With nothing to label, no device is used. */
    job->planning = !path_count;
    if (!saved_check_overrides(arguments, "model.weights data.size data.channels data.tokenizer",
                               err) ||
        !folder_check_run(arguments->subject, err) || !saved_find(&saved, arena, arguments, err) ||
        !signature_read(&signature, arena, saved.path, err))
        return false;
    if (!signature.outputs)
        return refuse(err, "%s does not say what input it takes, so it is not this run's own file",
                      saved.path);
    const char *recipe = folder_file(arena, arguments->subject, FILE_RECIPE);
    return session_place(job, recipe, arguments, NULL, err) &&
           job_open_trained(job, &signature, paths, path_count, err) &&
           saved_load(snapshot, job, saved, err) &&
           weights_read_updates(&snapshot->state.updates, &job->model, saved.path, err);
}

bool saved_tokenizer(Tokenizer **tokenizer, const Arguments *arguments, Error *err)
{
    *tokenizer = NULL;
    return !folder_has(arguments->subject, FILE_TOKENIZER) ||
           tokenizer_open(tokenizer, arguments->subject, err);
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
