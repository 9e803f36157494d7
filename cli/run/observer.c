/* The training loop's callbacks on rank 0: they log steps and validations, and save checkpoints. */
#include "base/os/system.h"
#include "cli/run/environment.h"
#include "cli/run/recorder.h"
#include "cli/run/step_hashes.h"
#include "cli/show/evaluation.h"
#include "cli/show/output.h"
#include "cli/show/profile.h"
#include "cli/show/timing.h"
#include "model/io/weights.h"
#include "train/signals.h"

static const double folder_check_seconds = 0.5;

/* Frees `details`. */
static bool log_line(Recorder *recorder, Split split, json_t *details, Error *err)
{
    const Timeline *timeline = &recorder->job->timeline;
    int64_t step = recorder->state.steps;
    json_auto_t *line =
        json_pack("{s:s, s:I, s:f}", "split", split_names[split], "step", (json_int_t)step, "epoch",
                  (double)step / (double)timeline->epoch_steps);
    json_object_update_new(line, details);
    json_object_set_new(line, "training_seconds",
                        json_real(recorder->history.training_seconds + recorder->seconds));
    bool written = json_dumpf(line, recorder->metrics, JSON_NUMBERS) == 0 &&
                   fputc('\n', recorder->metrics) != EOF && fflush(recorder->metrics) == 0;
    if (written)
        events_write(&recorder->events, line);
    return written || recorder_metrics_failed(recorder, err);
}

static bool began(void *context, const Device *device, const Communicator *comm, Error *err)
{
    Recorder *recorder = context;
    if (!recorder->has_begun && !recorder_take_over(recorder, err))
        return folder_explain(&recorder->folder, err);
    json_t *earlier = recorder->history.environment;
    json_t *now = environment_new(recorder->job, device, earlier);
    const char *key;
    json_t *before;
    json_object_foreach (earlier, key, before)
        if (environment_differs(earlier, now, key))
            progress_say(&recorder->progress,
                         "warning: the checkpoint's %s was %s, and this run's is %s; the weights "
                         "may round differently from an unbroken run's",
                         key, json_string_value(before),
                         json_string_value(json_object_get(now, key)));
    json_decref(earlier);
    recorder->history.environment = now;
    recorder->transport_library = *comm->library ? json_text(comm->library) : NULL;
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

static bool is_logged(const Job *job, const StepState *state)
{
    int64_t step = state->steps;
    bool may_stop_early = job->recipe.train.patience && is_due(step, job->eval_every);
    bool may_be_last = step == job->timeline.steps || state->diverged_step ||
                       job_pauses(job, step) || may_stop_early;
    return step == 1 || is_due(step, job->log_every) || may_be_last;
}

static bool stepped(void *context, const StepState *state, double seconds, const Times *times,
                    Error *err)
{
    Recorder *recorder = context;
    const Job *job = recorder->job;
    double step_seconds = seconds - recorder->seconds;
    recorder->state = *state;
    recorder->seconds = seconds;
    recorder->pending_signals |= state->pending_signals;
    if (!watch_folder(recorder, err))
        return false;
    noise_observe(&recorder->history.noise, state, job->recipe.batch.global,
                  job->recipe.batch.micro);
    progress_step(&recorder->progress, state, seconds);
    double weight = state->diverged_step ? NAN : state->metrics[METRIC_WEIGHT];
    double loss = state->metrics[METRIC_LOSS] / weight;
    double gradient_norm = state->apply ? state->gradient_norm : NAN;
    step_hashes_write(recorder->step_hashes, state->steps,
                      step_hashes_digest(loss, gradient_norm, state->learning_rate));
    if (!is_logged(job, state))
        return true;
    bool has_noise = noise_is_measured(job->recipe.batch.global, job->recipe.batch.micro);
    NoiseEstimate noise = noise_estimate(&recorder->history.noise);
    Totals totals = {.loss = loss,
                     .targets = state->diverged_step ? NAN : state->metrics[METRIC_TARGETS],
                     .correct = state->metrics[METRIC_CORRECT],
                     .is_smoothed = job->recipe.loss.label_smoothing > 0};
    json_t *details = json_object();
    Count counts[MAX_COUNTS];
    for (int i = 0, n = job_counts(counts, job, state); i < n; i++)
        json_object_set_new(details, counts[i].name, json_integer(counts[i].amount));
    json_object_update_new(details, metrics_json(job->task, &totals));
    const JsonMember members[] = {
        {"lr", json_number(state->learning_rate)},
        {"grad_norm", json_number(gradient_norm)},
        {"loss_scale",
         job->model.scales_loss ? json_number(ldexp(1, (int)state->loss_scale_exponent)) : NULL},
        {"noise_signal", has_noise ? json_number(noise.signal) : NULL},
        {"noise_variance", has_noise ? json_number(noise.variance) : NULL},
        {"noise_scale", has_noise ? json_number(noise.scale) : NULL},
        {"step_seconds", json_number(step_seconds)},
    };
    json_object_update_new(details, json_members(members, COUNT_OF(members)));
    json_object_update_new(details, times_json(times));
    return log_line(recorder, SPLIT_TRAIN, details, err);
}

static void timed(void *context, const Times *times)
{
    Recorder *recorder = context;
    /* A run that resumes from this step validates it again, so that line does not count. */
    recorder->history.metrics_bytes = ftello(recorder->metrics);
    for (int use = 0; use < TIME_USES; use++)
        recorder->times.seconds[use] = recorder->history.times.seconds[use] + times->seconds[use];
}

/* The weights are not saved yet, so a failure here must not end the run. */
static void traced(void *context, const TraceSpan *trace_spans, int64_t count)
{
    Recorder *recorder = context;
    const Placement *placement = &recorder->job->placement;
    /* A resume that only finishes takes no step, and leaves the earlier trace alone. */
    if (recorder->state.steps == recorder->first_step)
        return;
    Error err;
    if (trace_write(&recorder->folder, trace_spans, count, placement->devices,
                    placement->backend->device_noun, &err))
        progress_say(&recorder->progress, "trace    %s, which Perfetto opens",
                     folder_file_name(&recorder->folder, FILE_TRACE).text);
    else
        recorder_warn(recorder, &err);
}

/* As with the trace, a failure is only a warning. */
static void profiled(void *context, const Profile *profile)
{
    Recorder *recorder = context;
    if (!profile->steps) {
        progress_say(&recorder->progress, "warning: the run ended too soon for a profile");
        return;
    }
    json_auto_t *json = profile_json(profile, recorder->job);
    Error err;
    if (folder_write_json(&recorder->folder, FILE_PROFILE, json_incref(json), &err))
        progress_say(&recorder->progress, "profile  %s has every row",
                     folder_file_name(&recorder->folder, FILE_PROFILE).text);
    else
        recorder_warn(recorder, &err);
    profile_print(json);
}

static bool beats_best(const Recorder *recorder, const Evaluation *evaluation)
{
    const Metric *metric = job_best_by(recorder->job);
    double value = metric->compute(&evaluation->totals);
    if (!isfinite(evaluation->totals.loss) || isnan(value))
        return false;
    double best = json_number_at(recorder->best, metric->name);
    if (isnan(best))
        return true;
    /* Compared as best.json holds them, so that a resumed run breaks ties as an unbroken one. */
    value = as_written(value);
    return metric->higher_is_better ? value > as_written(best) : value < as_written(best);
}

static bool save_best(Recorder *recorder, const Evaluation *evaluation, const Snapshot *snapshot,
                      Error *err)
{
    json_decref(recorder->best);
    recorder->best = evaluation_json(evaluation, recorder->job);
    json_object_set_new(recorder->best, "step", json_integer(snapshot->state.steps));
    ScratchArena arena = {0};
    uint64_t fingerprint;
    /* best.json goes second: if it is lost, a resume repeats this step and saves both again. */
    bool saved =
        folder_check_present(&recorder->folder, err) &&
        weights_save(&fingerprint, folder_file(&arena, recorder->folder.path, FILE_BEST),
                     &recorder->job->model, snapshot, false, err) &&
        folder_write_json(&recorder->folder, FILE_BEST_SCORE, json_incref(recorder->best), err);
    return saved || folder_explain(&recorder->folder, err);
}

static bool validated(void *context, const Evaluation *evaluation, const Snapshot *snapshot,
                      Error *err)
{
    Recorder *recorder = context;
    int64_t step = snapshot->state.steps;
    recorder->validated = true;
    recorder->valid = *evaluation;
    progress_say(&recorder->progress, "step %s, epoch %.4g: valid %s", count_text(step).text,
                 (double)step / (double)recorder->job->timeline.epoch_steps,
                 evaluation_text(evaluation, recorder->job).text);
    json_t *details = evaluation_json_for_log(evaluation, recorder->job);
    json_object_set_new(details, "scored", json_integer(evaluation->samples));
    json_object_set_new(details, "samples",
                        json_integer(step * recorder->job->timeline.global_batch));
    json_object_set_new(details, "eval_seconds", json_number(evaluation->seconds));
    /* An unbroken run would not have this validation, and must have the same best weights. */
    bool is_extra = job_pauses(recorder->job, step) && !is_due(step, recorder->job->eval_every);
    return log_line(recorder, SPLIT_VALID, details, err) &&
           (is_extra || !beats_best(recorder, evaluation) ||
            save_best(recorder, evaluation, snapshot, err));
}

/* Counts from the best step, so that checkpoints need no counter. After a resume that step may
 * still be ahead, and the run then came that far before. An extension starts the count anew. */
static bool is_out_of_patience(void *context)
{
    const Recorder *recorder = context;
    const Job *job = recorder->job;
    int64_t since =
        larger(json_integer_at(recorder->best, "step"), folder_parent_step(recorder->folder.path));
    int64_t validations = recorder->state.steps / job->eval_every - since / job->eval_every;
    return recorder->best && validations >= job->recipe.train.patience;
}

static bool checkpoint(void *context, const Snapshot *snapshot, Error *err)
{
    Recorder *recorder = context;
    const Job *job = recorder->job;
    bool is_last = snapshot->state.steps == job->timeline.steps && !recorder->pending_signals;
    if (is_last && !job->recipe.train.keep_checkpoints)
        return true;
    if (!recorder_save_checkpoint(recorder, snapshot, err))
        return folder_explain(&recorder->folder, err);
    bool was_signalled = recorder->pending_signals & ~BIT(PENDING_TIMER);
    recorder->pending_signals = 0;
    if (was_signalled)
        progress_say(&recorder->progress, "step %s: saved a checkpoint, as a signal asked",
                     count_text(snapshot->state.steps).text);
    return true;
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
                      is_out_of_patience,
                      traced,
                      profiled,
                      failed};
}
