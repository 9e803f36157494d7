#include "cli/recorder.h"

#include "base/process.h"
#include "base/system.h"
#include "cli/checkpoints.h"
#include "cli/data_record.h"
#include "cli/language_files.h"
#include "cli/location.h"
#include "cli/output.h"
#include "cli/profile.h"
#include "cli/report/report.h"
#include "cli/score.h"
#include "cli/timing.h"
#include "cli/trail.h"
#include "model/checkpoint.h"
#include "model/weights.h"
#include "parallel/language.h"
#include "parallel/requests.h"

#include <errno.h>
#include <unistd.h>

static const double folder_check_seconds = 0.5;

static bool metrics_failed(const Recorder *recorder, Error *err)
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
        return metrics_failed(recorder, err);
    int64_t kept = smaller(ftell(recorder->metrics), recorder->history.metrics_bytes);
    return (ftruncate(fileno(recorder->metrics), kept) == 0 &&
            fseek(recorder->metrics, kept, SEEK_SET) == 0) ||
           metrics_failed(recorder, err);
}

uint64_t start_weights_fingerprint(const Job *job)
{
    const char *path = job->recipe.model.weights.text;
    Arena arena = {0};
    uint64_t fingerprint = path ? safetensors_fingerprint(weights_file(&arena, path)) : 0;
    arena_free(&arena);
    return fingerprint;
}

static bool save_checkpoint(Recorder *recorder, const Snapshot *snapshot, Error *err)
{
    const Job *job = recorder->job;
    /* Such a run is about to end as diverged, and its good checkpoints should outlast it. */
    if (snapshot_find_not_finite(snapshot, &job->model))
        return true;
    if (!folder_check_present(&recorder->folder, err))
        return false;
    if (fsync(fileno(recorder->metrics)) != 0)
        return metrics_failed(recorder, err);
    const JsonMember members[] = {
        {"recipe", json_text(recorder->recipe)},
        {"data_fingerprint", json_fingerprint(dataset_info(job->dataset)->fingerprint)},
        {"start_weights", json_incref(recorder->history.start_weights)},
        {"warmup_steps", json_integer(job->schedule.warmup_steps)},
        {"metrics_bytes", json_integer(ftell(recorder->metrics))},
        {"training_seconds", json_real(recorder->history.training_seconds + recorder->seconds)},
        {"time", times_json(&recorder->times)},
        {"noise", noise_notes(&recorder->history.noise)},
        {"environment", json_incref(recorder->history.environment)},
    };
    json_t *notes = json_members(members, COUNT_OF(members));
    Arena arena = {0};
    const char *folder = recorder->folder.path;
    int64_t step = snapshot->state.steps;
    bool saved = folder_make(folder_file(&arena, folder, FILE_CHECKPOINTS), err) &&
                 checkpoint_save(checkpoints_path(&arena, folder, step), &job->optimizer, snapshot,
                                 notes, err);
    json_decref(notes);
    arena_free(&arena);
    if (!saved) {
        err->kind = ERROR_RUN;
        return false;
    }
    recorder->history.checkpoint_step = step;
    checkpoints_prune(&recorder->folder, job->recipe.train.keep_checkpoints);
    return folder_has(folder, FILE_CHECKPOINTED) ||
           folder_write(&recorder->folder, FILE_CHECKPOINTED, (Bytes){0}, err);
}

/* No checkpoint tells whether the data and the starting weights are still the same, so a run that
 * starts over may not repeat what it had written. */
static bool set_attempt_aside(Folder *folder, Error *err)
{
    static const char *const moved[] = {FILE_MODEL, FILE_BEST_SCORE, FILE_BEST, FILE_SUMMARY};
    Arena *arena = &folder->arena;
    MappedFile metrics = {0};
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
    file_unmap(&metrics);
    for (int i = 0; done && i < COUNT_OF(moved); i++)
        done = folder_move(folder, moved[i], folder_file(arena, aside, moved[i]), err);
    return done;
}

/* A run is worth more than its pictures, so failing to write those is only a warning. */
static void warn_of(Recorder *recorder, Error *err)
{
    folder_explain(&recorder->folder, err);
    progress_say(&recorder->progress, "warning: %s", err->message);
}

static bool describe_run(Recorder *recorder, Error *err)
{
    Folder *folder = &recorder->folder;
    if (!folder_write(folder, FILE_RECIPE, (Bytes){recorder->recipe, strlen(recorder->recipe)},
                      err) ||
        !trail_open(&recorder->trail, folder, recorder->first_step, err))
        return false;
    const Item *recipe = settings_write(&recorder->job->recipe, &recipe_section, &folder->arena);
    if (!folder_write_json(folder, FILE_LOCATION, location_describe_run(folder->path, recipe),
                           err) ||
        !data_record_write(folder, recorder->job, recorder->first_step > 0, err))
        return false;
    const DatasetInfo *data = dataset_info(recorder->job->dataset);
    if (data->format.text.objective &&
        !language_files_write(folder, language_source(&folder->arena, recorder->job),
                              &recorder->job->recipe.model, data->text.tokenizer, err))
        return false;
    Error lesser;
    if (!events_follow(&recorder->events, folder->path, recorder->history.training_seconds,
                       &lesser))
        warn_of(recorder, &lesser);
    recorder->has_begun = true;
    return true;
}

/* Winds a folder that holds this run back to the step that the run goes on from. */
static bool take_over(Recorder *recorder, Error *err)
{
    Folder *folder = &recorder->folder;
    if (!folder_check_present(folder, err) ||
        !checkpoints_set_aside(folder, recorder->first_step, err))
        return false;
    /* This comes before any write, as the disk may be full. */
    checkpoints_prune(folder, recorder->job->recipe.train.keep_checkpoints);
    if (!recorder->first_step && !set_attempt_aside(folder, err))
        return false;
    folder_remove(folder, FILE_SUMMARY);
    folder_remove(folder, FILE_REPORT);
    return open_metrics(recorder, err) && describe_run(recorder, err);
}

/* Without the score, the next validation would replace the best weights whatever it found. */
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
    recorder->progress = progress_start(&recorder->job->timeline, &snapshot->state);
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
    if (recorder->first_step && !save_checkpoint(recorder, snapshot, err))
        return false;
    return describe_run(recorder, err);
}

/* Frees `details`. */
static bool log_line(Recorder *recorder, Split split, json_t *details, Error *err)
{
    const Timeline *timeline = &recorder->job->timeline;
    int64_t step = recorder->state.steps;
    json_t *line =
        json_pack("{s:s, s:I, s:f}", "split", split_names[split], "step", (json_int_t)step, "epoch",
                  (double)step / (double)timeline->epoch_steps);
    json_object_update_new(line, details);
    json_object_set_new(line, "training_seconds",
                        json_real(recorder->history.training_seconds + recorder->seconds));
    bool written = json_dumpf(line, recorder->metrics, JSON_NUMBERS) == 0 &&
                   fputc('\n', recorder->metrics) != EOF && fflush(recorder->metrics) == 0;
    json_decref(line);
    return written || metrics_failed(recorder, err);
}

static bool began(void *context, const Device *device, const Link *link, Error *err)
{
    Recorder *recorder = context;
    if (!recorder->has_begun && !take_over(recorder, err))
        return folder_explain(&recorder->folder, err);
    json_t *now =
        json_pack("{s:s, s:o, s:s, s:o, s:o}", "version", LOCKSTEP_VERSION, "build",
                  json_fingerprint(process_fingerprint()), "backend", device->backend->name,
                  "device", json_text(device->model), "libraries", json_text(device->libraries));
    if (*device->engines)
        json_object_set_new(now, "engines", json_text(device->engines));
    const char *key;
    json_t *before;
    json_object_foreach (recorder->history.environment, key, before)
        if (json_object_get(now, key) && !json_equal(before, json_object_get(now, key)))
            progress_say(&recorder->progress,
                         "warning: the checkpoint's %s was %s, and this run's is %s; the weights "
                         "may round differently from an unbroken run's",
                         key, json_string_value(before),
                         json_string_value(json_object_get(now, key)));
    json_decref(recorder->history.environment);
    recorder->history.environment = now;
    recorder->transport_library = *link->library ? json_text(link->library) : NULL;
    return true;
}

/* Writes to an open file succeed after its removal, and the next save may be far off. */
static bool watch_folder(Recorder *recorder, Error *err)
{
    double now = system_seconds();
    if (now - recorder->checked_at < folder_check_seconds)
        return true;
    recorder->checked_at = now;
    return folder_check_present(&recorder->folder, err);
}

static bool stepped(void *context, const StepState *state, double seconds, const Times *times,
                    Error *err)
{
    Recorder *recorder = context;
    const Job *job = recorder->job;
    double step_seconds = seconds - recorder->seconds;
    recorder->state = *state;
    recorder->seconds = seconds;
    recorder->requests |= state->requests;
    if (!watch_folder(recorder, err))
        return false;
    noise_observe(&recorder->history.noise, state, job->recipe.batch.global,
                  job->recipe.batch.micro);
    progress_step(&recorder->progress, state, seconds);
    double weight = state->diverged_step ? NAN : state->metrics[METRIC_WEIGHT];
    double loss = state->metrics[METRIC_LOSS] / weight;
    double gradient_norm = state->apply ? state->gradient_norm : NAN;
    trail_write(recorder->trail, state->steps,
                trail_digest(loss, gradient_norm, state->learning_rate));
    if (!is_due(state->steps, job->log_every) && state->steps != 1 &&
        state->steps != job->timeline.steps && !state->diverged_step &&
        !job_pauses(job, state->steps))
        return true;
    bool has_accuracy = !state->diverged_step && job->recipe.loss.type != LOSS_MSE;
    bool has_noise = noise_is_measured(job->recipe.batch.global, job->recipe.batch.micro);
    NoiseEstimate noise = noise_estimate(&recorder->history.noise);
    double targets = has_accuracy ? state->metrics[METRIC_TARGETS] : NAN;
    const JsonMember members[] = {
        {"samples", json_integer(state->steps * job->timeline.global_batch)},
        {"tokens", state->tokens ? json_integer(state->tokens) : NULL},
        {"loss", json_number(loss)},
        {"perplexity",
         state->tokens && !job->recipe.loss.label_smoothing ? json_number(exp(loss)) : NULL},
        {"accuracy", json_number(state->metrics[METRIC_CORRECT] / targets)},
        {"lr", json_number(state->learning_rate)},
        {"grad_norm", json_number(gradient_norm)},
        {"noise_signal", has_noise ? json_number(noise.signal) : NULL},
        {"noise_variance", has_noise ? json_number(noise.variance) : NULL},
        {"noise_scale", has_noise ? json_number(noise.scale) : NULL},
        {"step_seconds", json_number(step_seconds)},
    };
    json_t *details = json_members(members, COUNT_OF(members));
    json_object_update_new(details, times_json(times));
    return log_line(recorder, SPLIT_TRAIN, details, err);
}

static void timed(void *context, const Times *times)
{
    Recorder *recorder = context;
    for (int use = 0; use < TIME_USES; use++)
        recorder->times.seconds[use] = recorder->history.times.seconds[use] + times->seconds[use];
}

/* The weights are not saved yet, so a failure here must not end the run. */
static void traced(void *context, const Lap *laps, int64_t count)
{
    Recorder *recorder = context;
    const Placement *placement = &recorder->job->placement;
    /* A resume that only finishes takes no step, and leaves the earlier trace alone. */
    if (recorder->state.steps == recorder->first_step)
        return;
    Error err;
    if (trace_write(&recorder->folder, laps, count, placement->devices,
                    placement->backend->device_noun, &err))
        progress_say(&recorder->progress, "trace    %s, which Perfetto opens",
                     folder_file_name(&recorder->folder, FILE_TRACE).text);
    else
        warn_of(recorder, &err);
}

/* Nor here. */
static void profiled(void *context, const Profile *profile)
{
    Recorder *recorder = context;
    if (!profile->steps) {
        progress_say(&recorder->progress, "warning: the run ended too soon for a profile");
        return;
    }
    json_t *json = profile_json(profile, recorder->job);
    Error err;
    if (folder_write_json(&recorder->folder, FILE_PROFILE, json_incref(json), &err))
        progress_say(&recorder->progress, "profile  %s has every row",
                     folder_file_name(&recorder->folder, FILE_PROFILE).text);
    else
        warn_of(recorder, &err);
    profile_print(json);
    json_decref(json);
}

static bool beats_best(const Recorder *recorder, const Score *score)
{
    bool by_loss = recorder->job->recipe.train.best_by == BEST_BY_LOSS;
    const json_t *best = json_object_get(recorder->best, by_loss ? "loss" : "accuracy");
    if (!isfinite(score->loss) || !json_is_number(best))
        return isfinite(score->loss);
    /* Compared as best.json holds them, so that a resumed run breaks ties as an unbroken one. */
    return by_loss ? as_written(score->loss) < as_written(json_number_value(best))
                   : as_written(score->accuracy) > as_written(json_number_value(best));
}

static bool save_best(Recorder *recorder, const Score *score, const Snapshot *snapshot, Error *err)
{
    json_decref(recorder->best);
    recorder->best = score_json(score);
    json_object_set_new(recorder->best, "step", json_integer(snapshot->state.steps));
    Arena arena = {0};
    uint64_t fingerprint;
    /* The score goes second: if it is lost, a resume repeats this step and saves both again. */
    bool saved =
        folder_check_present(&recorder->folder, err) &&
        weights_save(&fingerprint, folder_file(&arena, recorder->folder.path, FILE_BEST),
                     &recorder->job->model, snapshot, false, err) &&
        folder_write_json(&recorder->folder, FILE_BEST_SCORE, json_incref(recorder->best), err);
    arena_free(&arena);
    return saved || folder_explain(&recorder->folder, err);
}

static bool validated(void *context, const Score *score, const Snapshot *snapshot, Error *err)
{
    Recorder *recorder = context;
    int64_t step = snapshot->state.steps;
    recorder->validated = true;
    recorder->valid = *score;
    progress_say(&recorder->progress, "step %s, epoch %.4g: valid %s", count_text(step).text,
                 (double)step / (double)recorder->job->timeline.epoch_steps,
                 score_text(score, &recorder->job->model.signature).text);
    json_t *details = score_json(score);
    json_object_set_new(details, "scored", json_integer(score->samples));
    json_object_set_new(details, "samples",
                        json_integer(step * recorder->job->timeline.global_batch));
    json_object_set_new(details, "eval_seconds", json_number(score->seconds));
    /* An unbroken run would not have this score, and must have the same best weights. */
    bool is_extra = job_pauses(recorder->job, step) && !is_due(step, recorder->job->eval_every);
    return log_line(recorder, SPLIT_VALID, details, err) &&
           (is_extra || !beats_best(recorder, score) || save_best(recorder, score, snapshot, err));
}

static bool checkpoint(void *context, const Snapshot *snapshot, Error *err)
{
    Recorder *recorder = context;
    if (!save_checkpoint(recorder, snapshot, err))
        return folder_explain(&recorder->folder, err);
    bool was_signalled = recorder->requests & ~BIT(REQUEST_TIMER);
    recorder->requests = 0;
    if (was_signalled)
        progress_say(&recorder->progress, "step %s: saved a checkpoint, as a signal asked",
                     count_text(snapshot->state.steps).text);
    return true;
}

void recorder_fail(Recorder *recorder, Error *err)
{
    folder_explain(&recorder->folder, err);
    progress_clear(&recorder->progress);
    Error removal;
    if (recorder->has_begun && folder_check_present(&recorder->folder, &removal))
        summary_record_failure(recorder, err);
}

static void failed(void *recorder, const Error *failure)
{
    Error copy = *failure;
    recorder_fail(recorder, &copy);
}

Observer recorder_observer(Recorder *recorder)
{
    return (Observer){.context = recorder,
                      began,
                      stepped,
                      timed,
                      checkpoint,
                      validated,
                      traced,
                      profiled,
                      failed};
}

void recorder_free(Recorder *recorder)
{
    if (recorder->metrics)
        fclose(recorder->metrics);
    if (recorder->trail)
        close(recorder->trail);
    json_decref(recorder->history.environment);
    json_decref(recorder->history.start_weights);
    json_decref(recorder->best);
    json_decref(recorder->transport_library);
    folder_close(&recorder->folder);
}
