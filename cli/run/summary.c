/* The end of a run: its weights, summary.json, and a few lines for the user. */
#include "base/os/process.h"
#include "cli/commands/command.h"
#include "cli/run/checkpoints.h"
#include "cli/run/environment.h"
#include "cli/run/recorder.h"
#include "cli/run/validation_record.h"
#include "cli/show/evaluation.h"
#include "cli/show/output.h"
#include "cli/show/plan_text.h"
#include "cli/show/timing.h"
#include "model/io/weights.h"
#include "train/job/precision.h"

#include <inttypes.h>

static double training_seconds(const Recorder *recorder)
{
    return recorder->history.training_seconds + recorder->seconds;
}

static json_t *summary_new(const Recorder *recorder, const char *status)
{
    const Job *job = recorder->job;
    const Placement *placement = &job->placement;
    const StepState *state = &recorder->state;
    bool has_noise = noise_is_measured(job->recipe.batch.global, job->recipe.batch.micro);
    const json_t *environment = recorder->history.environment;
    bool is_listed = model_family(&job->recipe.model)->structure_key;
    const JsonMember members[] = {
        {"format", json_integer(FOLDER_FORMAT)},
        {"status", json_string(status)},
        {"stopped_early", recorder->stopped_early ? json_true() : NULL},
        {"steps", json_integer(state->steps)},
        {"repeated_steps", json_integer(state->repeated_steps)},
        {"skipped_steps", json_integer(state->skipped_steps)},
        {"empty_steps", json_integer(state->empty_steps)},
        {"damaged_samples", json_integer(state->damaged_samples)},
        {"training_seconds", json_number(training_seconds(recorder))},
        {"time", times_json(&recorder->times)},
        {"noise_scale",
         has_noise ? json_number(noise_estimate(&recorder->history.noise).scale) : NULL},
        {"valid", recorder->validated ? evaluation_json_by_class(&recorder->valid, job) : NULL},
        {"best", json_incref(recorder->best)},
        {"parameters", json_integer(job->model.parameters)},
        {"data_fingerprint", json_fingerprint(dataset_info(job->dataset)->fingerprint)},
        {"start_weights", json_incref(recorder->history.start_weights)},
        {"portable", json_boolean(environment_is_portable(environment))},
        {"versions",
         json_pack("{s:s, s:s, s:O*, s:O*, s:O*, s:O*}", "lockstep", LOCKSTEP_VERSION, "source",
                   source_fingerprint, "build", json_object_get(environment, "build"), "libraries",
                   json_object_get(environment, "libraries"), "engines",
                   json_object_get(environment, "engines"), "transport",
                   recorder->transport_library)},
        {"hardware",
         json_pack("{s:s, s:O*, s:i, s:i, s:i, s:s, s:s}", "backend", placement->backend->name,
                   "device", json_object_get(environment, "device"), "devices", placement->devices,
                   "threads", placement->threads, "streams", job_streams(job), "mode",
                   placement_mode(placement), "transport", placement->transport->name)},
        {"layers", is_listed ? plan_layers_json(&job->model) : NULL},
    };
    json_t *summary = json_members(members, COUNT_OF(members));
    Count counts[MAX_COUNTS];
    for (int i = 0, n = job_counts(counts, job, state); i < n; i++) {
        json_object_set_new(summary, counts[i].name, json_integer(counts[i].amount));
        json_object_set_new(summary, short_text("%s_per_second", counts[i].name).text,
                            json_number((double)counts[i].amount / training_seconds(recorder)));
    }
    return summary;
}

/* Frees `value`. */
static bool write_summary(const Recorder *recorder, const char *status, const char *key,
                          json_t *value, Error *err)
{
    json_t *summary = summary_new(recorder, status);
    json_object_set_new(summary, key, value);
    return folder_write_json(&recorder->folder, FILE_SUMMARY, summary, err);
}

static void warn_of_lost_steps(const StepState *state)
{
    if (state->damaged_samples)
        fprintf(stderr, "warning: training met a damaged image and took another %s\n",
                counted(state->damaged_samples, "time").text);
    if (state->empty_steps)
        fprintf(stderr, "warning: %s had no target, and changed nothing\n",
                counted(state->empty_steps, "step").text);
}

static void say_where_time_went(FILE *stream, Recorder *recorder)
{
    const Times *times = &recorder->times;
    double lost = times->seconds[TIME_INPUT] + times->seconds[TIME_COMMUNICATION] +
                  times->seconds[TIME_WAITING];
    if (times_total(times) > 0)
        fprintf(stream, "time     %s%s\n", times_text(&recorder->folder.arena, times),
                lost > times_total(times) / 4 ? "; `lockstep scale` says what to change" : "");
}

static void say_best(FILE *stream, const Recorder *recorder)
{
    const json_t *best = recorder->best;
    if (!best && recorder->validated && !recorder->valid.not_finite &&
        isnan(job_best_by(recorder->job)->compute(&recorder->valid.totals)))
        fprintf(stderr,
                "warning: there are no best weights, as %s was undefined for data.valid; choose "
                "another train.best_by\n",
                job_best_by(recorder->job)->name);
    if (!best)
        return;
    int64_t step = json_integer_at(best, "step");
    fprintf(stream, "best     %s at step %s%s\n", best_metrics_text(best, recorder->job).text,
            count_text(step).text,
            step == recorder->state.steps ? "" : "; `--weights best` uses those weights");
}

/* With train.keep_checkpoints at 0, a run that is over keeps nothing to go on from, nor its final
 * weights twice. */
static void drop_spare_weights(const Recorder *recorder, bool has_finished)
{
    if (recorder->job->recipe.train.keep_checkpoints)
        return;
    checkpoints_prune(recorder->folder.path, 0);
    if (has_finished && json_integer_at(recorder->best, "step") == recorder->state.steps)
        folder_remove(&recorder->folder, FILE_BEST);
}

static bool finish(Recorder *recorder, const Snapshot *snapshot, Error *err)
{
    Folder *folder = &recorder->folder;
    const char *path = folder_file(&folder->arena, folder->path, FILE_MODEL);
    uint64_t fingerprint;
    if (!weights_save(&fingerprint, path, &recorder->job->model, snapshot, false, err) ||
        !write_summary(recorder, "finished", "fingerprint", json_fingerprint(fingerprint), err))
        return false;
    drop_spare_weights(recorder, true);
    warn_of_lost_steps(&recorder->state);
    if (recorder->stopped_early)
        printf("stopped early, after %s without a better %s (train.patience)\n",
               counted(recorder->job->recipe.train.patience, "validation").text,
               job_best_by(recorder->job)->name);
    double seconds = training_seconds(recorder);
    printf("finished %s in %s, at", counted(recorder->state.steps, "step").text,
           clock_text(seconds).text);
    Count counts[MAX_COUNTS];
    for (int i = 0, n = job_counts(counts, recorder->job, &recorder->state); i < n; i++)
        printf("%s %s %s/s", i ? " and" : "", rate_text((double)counts[i].amount / seconds).text,
               counts[i].name);
    putchar('\n');
    if (recorder->validated)
        printf("valid    %s\n", evaluation_text(&recorder->valid, recorder->job).text);
    say_best(stdout, recorder);
    printf("weights  %s, fingerprint %016" PRIx64 "\n", folder_file_name(folder, FILE_MODEL).text,
           fingerprint);
    say_where_time_went(stdout, recorder);
    return true;
}

static const char *divergence_advice(const Recorder *recorder)
{
    /* Above the lowest loss scale, gradients that are not finite only repeat their step. */
    if (recorder->job->model.scales_loss &&
        recorder->state.loss_scale_exponent > MIN_LOSS_SCALE_EXPONENT)
        return FP16_OVERFLOW "; try train.precision=bf16 or fp32, or else a lower lr.base";
    return "a loss, gradient or weight is not finite; try a lower lr.base, a longer lr.warmup, or "
           "train.clip_norm";
}

static bool diverge(const Recorder *recorder, int64_t step, Error *err)
{
    say_best(stderr, recorder);
    Error divergence;
    error_set(&divergence, ERROR_RUN, "the run diverged at step %" PRId64 ": %s", step,
              divergence_advice(recorder));
    error_report(&divergence);
    if (!write_summary(recorder, "diverged", "diverged_step", json_integer(step), err))
        return false;
    drop_spare_weights(recorder, false);
    return true;
}

static bool interrupt(Recorder *recorder, int signal, Error *err)
{
    say_where_time_went(stderr, recorder);
    say_best(stderr, recorder);
    fprintf(stderr, "stopped by %s after step %s; `lockstep resume` continues the run in %s\n",
            signal_name(signal), count_text(recorder->state.steps).text,
            folder_name(&recorder->folder).text);
    return write_summary(recorder, "interrupted", "signal", json_string(signal_name(signal)), err);
}

static bool pause_run(Recorder *recorder, Error *err)
{
    say_where_time_went(stderr, recorder);
    say_best(stdout, recorder);
    printf("paused after step %s; `lockstep resume` continues the run in %s\n",
           count_text(recorder->state.steps).text, folder_name(&recorder->folder).text);
    return write_summary(recorder, "interrupted", "paused", json_true(), err);
}

bool summary_conclude(int *status, Recorder *recorder, const Run *run, Error *err)
{
    progress_clear(&recorder->progress);
    Error lesser;
    if (recorder->validated &&
        !validation_record_write(&recorder->folder, &recorder->valid, recorder->job, &lesser))
        recorder_warn(recorder, &lesser);
    const Snapshot *snapshot = run->snapshot;
    int64_t diverged_step = snapshot->state.diverged_step;
    if (!diverged_step && snapshot_find_not_finite(snapshot, &recorder->job->model))
        diverged_step = snapshot->state.steps;
    if (diverged_step) {
        *status = STATUS_FAILED;
        return diverge(recorder, diverged_step, err);
    }
    if (run->stop_signal) {
        *status = STATUS_SIGNALLED + run->stop_signal;
        return interrupt(recorder, run->stop_signal, err);
    }
    recorder->stopped_early = run->stopped_early;
    if (!run->stopped_early && job_pauses(recorder->job, snapshot->state.steps))
        return pause_run(recorder, err);
    return finish(recorder, snapshot, err);
}

void summary_record_failure(Recorder *recorder, const Error *failure)
{
    progress_clear(&recorder->progress);
    /* The cause may be a full disk, and it is the one to report. */
    write_summary(recorder, "failed", "error", json_text(failure->message), &(Error){0});
    if (recorder->failed)
        return;
    recorder->failed = true;
    int64_t saved = recorder->history.checkpoint_step;
    if (saved)
        fprintf(stderr,
                "the checkpoint of step %" PRId64 " is whole; `lockstep resume` continues the run "
                "in %s from it, and loses %s\n",
                saved, folder_name(&recorder->folder).text,
                counted(recorder->state.steps - saved, "step").text);
    else if (recorder->state.steps)
        fprintf(stderr, "there is no checkpoint yet; `lockstep resume` starts over, and loses %s\n",
                counted(recorder->state.steps, "step").text);
}
