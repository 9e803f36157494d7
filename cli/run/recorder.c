#include "cli/run/recorder.h"

#include "cli/export/exporter.h"
#include "cli/report/report.h"
#include "cli/run/checkpoints.h"
#include "cli/run/data_record.h"
#include "cli/run/location.h"
#include "cli/run/step_hashes.h"
#include "cli/show/output.h"
#include "cli/show/timing.h"
#include "model/io/checkpoint.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

bool recorder_metrics_failed(const Recorder *recorder, Error *err)
{
    error_set(err, ERROR_RUN, "cannot write %s in %s: %s", FILE_METRICS, recorder->folder.path,
              strerror(errno));
    return folder_explain(&recorder->folder, err);
}

/* Lines past the checkpoint are dropped, since their steps will be run again. */
static bool open_metrics(Recorder *recorder, Error *err)
{
    Folder *folder = &recorder->folder;
    recorder->metrics = fopen(folder_file(&folder->arena, folder->path, FILE_METRICS), "ae");
    if (!recorder->metrics)
        return recorder_metrics_failed(recorder, err);
    int64_t kept = smaller(ftello(recorder->metrics), recorder->history.metrics_bytes);
    recorder->history.metrics_bytes = kept;
    return (ftruncate(fileno(recorder->metrics), kept) == 0 &&
            fseeko(recorder->metrics, kept, SEEK_SET) == 0) ||
           recorder_metrics_failed(recorder, err);
}

uint64_t start_weights_fingerprint(const Job *job)
{
    const char *path = job->recipe.model.weights.text;
    if (path && job->model.meta.base) /* a large base is read through only once */
        return strtoull(job->model.meta.base, NULL, 16);
    ScratchArena arena = {0};
    return path ? safetensors_fingerprint(weights_file(&arena, path)) : 0;
}

bool recorder_save_checkpoint(Recorder *recorder, const Snapshot *snapshot, Error *err)
{
    const Job *job = recorder->job;
    /* Such a run is about to end as diverged, and its good checkpoints should outlast it. */
    if (snapshot_find_not_finite(snapshot, &job->model))
        return true;
    if (!folder_check_present(&recorder->folder, err))
        return false;
    if (fsync(fileno(recorder->metrics)) != 0)
        return recorder_metrics_failed(recorder, err);
    const JsonMember members[] = {
        {"recipe", json_text(recorder->recipe)},
        {"data_fingerprint", json_fingerprint(dataset_info(job->dataset)->fingerprint)},
        {"start_weights", json_incref(recorder->history.start_weights)},
        {"warmup_steps", json_integer(job->schedule.warmup_steps)},
        {"metrics_bytes", json_integer(recorder->history.metrics_bytes)},
        {"training_seconds", json_real(recorder->history.training_seconds + recorder->seconds)},
        {"time", times_json(&recorder->times)},
        {"noise", noise_notes(&recorder->history.noise)},
        {"environment", json_incref(recorder->history.environment)},
    };
    json_auto_t *notes = json_members(members, COUNT_OF(members));
    ScratchArena arena = {0};
    const char *folder = recorder->folder.path;
    int64_t step = snapshot->state.steps;
    bool saved = folder_make(folder_file(&arena, folder, FILE_CHECKPOINTS), err) &&
                 checkpoint_save(checkpoints_path(&arena, folder, step), &job->optimizer, snapshot,
                                 notes, err);
    if (!saved) {
        err->kind = ERROR_RUN;
        return false;
    }
    recorder->history.checkpoint_step = step;
    checkpoints_prune(folder, larger(job->recipe.train.keep_checkpoints, 1));
    return folder_has(folder, FILE_CHECKPOINTED) ||
           folder_write(&recorder->folder, FILE_CHECKPOINTED, (Bytes){0}, err);
}

/* No checkpoint tells whether the data and the starting weights are still the same, so a run that
 * starts over may not repeat what it had written. */
static bool set_attempt_aside(Folder *folder, Error *err)
{
    static const char *const moved[] = {FILE_MODEL, FILE_BEST_SCORE, FILE_BEST, FILE_SUMMARY};
    Arena *arena = &folder->arena;
    ScopedFile metrics = {0};
    if (folder_has(folder->path, FILE_METRICS) &&
        !file_map_whole(&metrics, folder_file(arena, folder->path, FILE_METRICS), err))
        return false;
    if (!metrics.size && !folder_has(folder->path, FILE_BEST) &&
        !folder_has(folder->path, FILE_MODEL))
        return true;
    const char *aside = "attempt-1";
    for (int n = 2; access(folder_file(arena, folder->path, aside), F_OK) == 0; n++)
        aside = arena_format(arena, "attempt-%d", n);
    /* The metrics are copied, since the folder is known as a run's by them. */
    bool done = folder_make(folder_file(arena, folder->path, aside), err) &&
                folder_write(folder, folder_file(arena, aside, FILE_METRICS),
                             (Bytes){metrics.bytes, metrics.size}, err);
    for (int i = 0; done && i < COUNT_OF(moved); i++)
        done = folder_move(folder, moved[i], folder_file(arena, aside, moved[i]), err);
    return done;
}

/* best.json moves last, and so marks that any best weights beside it are from an earlier resume. */
static bool set_smoothed_best_aside(Recorder *recorder, Error *err)
{
    const Folder *folder = &recorder->folder;
    if (folder_has(folder->path, FILE_SMOOTHED_BEST_SCORE))
        return true;
    json_decref(recorder->best);
    recorder->best = NULL;
    return folder_move(folder, FILE_BEST, FILE_SMOOTHED_BEST, err) &&
           folder_move(folder, FILE_BEST_SCORE, FILE_SMOOTHED_BEST_SCORE, err);
}

void recorder_warn(Recorder *recorder, Error *err)
{
    folder_explain(&recorder->folder, err);
    progress_say(&recorder->progress, "warning: %s", err->message);
}

static bool describe_run(Recorder *recorder, Error *err)
{
    Folder *folder = &recorder->folder;
    if (!folder_write(folder, FILE_RECIPE, (Bytes){recorder->recipe, strlen(recorder->recipe)},
                      err) ||
        !step_hashes_open(&recorder->step_hashes, folder, recorder->first_step, err))
        return false;
    const Item *recipe = settings_write(&recorder->job->recipe, &recipe_section, &folder->arena);
    if (!folder_write_json(folder, FILE_LOCATION, location_describe_run(folder->path, recipe),
                           err) ||
        !data_record_write(folder, recorder->job, recorder->first_step > 0, err))
        return false;
    const Exporter *exporter = job_exporter(recorder->job);
    if (exporter->describe_run && !exporter->describe_run(folder, recorder->job, err))
        return false;
    Error lesser;
    if (!events_open(&recorder->events, folder->path, recorder->history.training_seconds, &lesser))
        recorder_warn(recorder, &lesser);
    recorder->has_begun = true;
    return true;
}

bool recorder_take_over(Recorder *recorder, Error *err)
{
    Folder *folder = &recorder->folder;
    if (!folder_check_present(folder, err) ||
        !checkpoints_set_aside(folder, recorder->first_step, err))
        return false;
    /* This comes before any write, as the disk may be full. */
    checkpoints_prune(folder->path, larger(recorder->job->recipe.train.keep_checkpoints, 1));
    if (!recorder->first_step && !set_attempt_aside(folder, err))
        return false;
    if (recorder->history.best_is_smoothed && !set_smoothed_best_aside(recorder, err))
        return false;
    folder_remove(folder, FILE_SUMMARY);
    folder_remove(folder, FILE_VALIDATION);
    folder_remove(folder, FILE_REPORT);
    return open_metrics(recorder, err) && describe_run(recorder, err);
}

/* Without best.json, the next validation would replace the best weights whatever it found. */
static bool read_best(Recorder *recorder, Error *err)
{
    const Folder *folder = &recorder->folder;
    if (!folder_load_json(&recorder->best, folder->path, FILE_BEST_SCORE, err))
        return false;
    return recorder->best || !folder_has(folder->path, FILE_BEST_SCORE) ||
           refuse(err, "%s is damaged; restore it, or remove it and let " FILE_BEST " be replaced",
                  folder_file_name(folder, FILE_BEST_SCORE).text);
}

bool recorder_begin(Recorder *recorder, const Snapshot *snapshot, Error *err)
{
    Folder *folder = &recorder->folder;
    recorder->state = snapshot->state;
    recorder->times = recorder->history.times;
    recorder->first_step = snapshot->state.steps;
    recorder->progress = progress_start(recorder->job, &snapshot->state);
    recorder->recipe = job_recipe_text(&folder->arena, recorder->job);
    if (!recorder->first_step && recorder->job->recipe.model.weights.text)
        recorder->history.start_weights =
            json_fingerprint(start_weights_fingerprint(recorder->job));
    if (recorder->first_step && !read_best(recorder, err))
        return false;
    if (folder_has(folder->path, FILE_RECIPE))
        return true;
    if (!open_metrics(recorder, err))
        return false;
    /* An extended run cannot be started again from its recipe, so its checkpoint comes first. */
    if (recorder->first_step && !recorder_save_checkpoint(recorder, snapshot, err))
        return false;
    return describe_run(recorder, err);
}

void recorder_fail(Recorder *recorder, Error *err)
{
    folder_explain(&recorder->folder, err);
    progress_clear(&recorder->progress);
    Error removal;
    if (recorder->has_begun && folder_check_present(&recorder->folder, &removal))
        summary_record_failure(recorder, err);
}

void recorder_free(Recorder *recorder)
{
    if (recorder->metrics)
        fclose(recorder->metrics);
    if (recorder->step_hashes)
        close(recorder->step_hashes);
    json_decref(recorder->history.environment);
    json_decref(recorder->history.start_weights);
    json_decref(recorder->best);
    json_decref(recorder->transport_library);
    folder_close(&recorder->folder);
}
