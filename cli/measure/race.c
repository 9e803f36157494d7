#include "cli/measure/race.h"

#include "base/config/numeral.h"
#include "base/os/temporary.h"
#include "cli/recipe/recipe.h"
#include "cli/sweep/dispatch.h"

#include <inttypes.h>

#define ADD_WORD(arena, words, ...) \
    ARENA_APPEND(arena, (words)->values, (words)->count, arena_format(arena, __VA_ARGS__))

double race_run_samples(const Job *job)
{
    Duration duration = job->recipe.train.duration;
    if (duration.unit == UNIT_EPOCHS)
        return duration.amount * (double)dataset_info(job->dataset)->samples[SPLIT_TRAIN];
    return (double)(job->timeline.steps * job->recipe.batch.global);
}

/* So many steps of the recipe's run, in samples or as a percentage of it. */
static const char *time_text(Job *job, int64_t steps, Unit unit)
{
    if (unit == UNIT_SAMPLES)
        return arena_format(&job->arena, "%" PRId64 " samples", steps * job->recipe.batch.global);
    double part = fmin((double)steps / (double)job->timeline.steps, 1);
    return arena_format(&job->arena, "%.6f%%", 100 * part);
}

/* For UNIT_SAMPLES, only what is in steps. */
static void restate_schedule(Texts *words, Job *job, Unit unit)
{
    Arena *arena = &job->arena;
    const LrSettings *lr = &job->recipe.lr;
    const Schedule *schedule = &job->schedule;
    bool takes_all = unit == UNIT_PERCENT;
    if (schedule->warmup_steps && (takes_all || lr->warmup.unit == UNIT_STEPS))
        ADD_WORD(arena, words, "lr.warmup=%s", time_text(job, schedule->warmup_steps, unit));
    if (schedule->cooldown_steps && (takes_all || lr->cooldown.unit == UNIT_STEPS))
        ADD_WORD(arena, words, "lr.cooldown=%s", time_text(job, schedule->cooldown_steps, unit));
    const char *milestones = "";
    bool takes_milestones = false;
    for (int i = 0; schedule->milestones && i < lr->milestones.count; i++) {
        takes_milestones |= takes_all || lr->milestones.values[i].unit == UNIT_STEPS;
        milestones = arena_format(arena, "%s%s%s", milestones, i ? ", " : "",
                                  time_text(job, schedule->milestones[i], unit));
    }
    if (takes_milestones)
        ADD_WORD(arena, words, "lr.milestones=[%s]", milestones);
}

Texts race_restated_steps(Job *job)
{
    Texts words = {0};
    if (job->recipe.train.duration.unit == UNIT_STEPS)
        ADD_WORD(&job->arena, &words, "train.duration=%s",
                 time_text(job, job->timeline.steps, UNIT_SAMPLES));
    /* Patience counts validations. */
    if (job->recipe.train.patience && job->recipe.train.eval_every.unit == UNIT_STEPS)
        ADD_WORD(&job->arena, &words, "train.eval_every=%s",
                 time_text(job, job->eval_every, UNIT_SAMPLES));
    restate_schedule(&words, job, UNIT_SAMPLES);
    return words;
}

/* At full length a trial ends in the weights that its advice will. */
static Texts common_words(Job *job, double length)
{
    Arena *arena = &job->arena;
    Texts words = {0};
    if (length == 1) {
        words = race_restated_steps(job);
    } else {
        ADD_WORD(arena, &words, "train.duration=%.0f samples",
                 ceil(length * race_run_samples(job)));
        restate_schedule(&words, job, UNIT_PERCENT);
        ADD_WORD(arena, &words, "lr.rewarm=null");
        ADD_WORD(arena, &words, "train.patience=null");
    }
    if (length < 1 || !job->recipe.train.patience)
        ADD_WORD(arena, &words, "train.eval_every=never");
    /* The score is then a mean of the logged losses. */
    if (!dataset_info(job->dataset)->samples[SPLIT_VALID])
        ADD_WORD(arena, &words, "train.log_every=1 step");
    ADD_WORD(arena, &words, "train.checkpoint_every=never");
    ADD_WORD(arena, &words, "lr.scaling=none");
    return words;
}

static void add_candidates(Texts *words, Prober *prober, const Candidate *candidates, int count)
{
    static const char *const keys[] = {"batch.global", "batch.micro", "batch.norm_group",
                                       "lr.base"};
    Arena *arena = &prober->job.arena;
    const char *grid = "";
    for (int key = 0; key < COUNT_OF(keys); key++) {
        grid = arena_format(arena, "%s%s%s: [", grid, key ? ", " : "", keys[key]);
        for (int i = 0; i < count; i++) {
            Setup setup = prober_setup(prober, candidates[i].global);
            const double values[] = {(double)setup.global, (double)setup.micro,
                                     (double)prober_norm_group(prober, setup.micro),
                                     candidates[i].rate};
            grid = arena_format(arena, "%s%s%s", grid, numeral_text(values[key]).text,
                                i + 1 < count ? ", " : "]");
        }
    }
    ADD_WORD(arena, words, SWEEP_KEY ".grid={%s}", grid);
}

static bool has_ended(const TrialOutcome *outcome)
{
    return outcome->status == TRIAL_FINISHED || outcome->status == TRIAL_DIVERGED;
}

static void take_result(void *context, int trial, const TrialOutcome *outcome)
{
    Race *race = context;
    Candidate *one = &race->candidates[trial];
    if (!has_ended(outcome))
        return;
    one->length = race->length;
    one->score = outcome->score;
    one->loss = outcome->train_loss;
    for (int i = 0; i < KNOWN_METRICS; i++)
        if (all_metrics[i] == &loss_metric && strcmp(race->metric, METRIC_TRAIN_LOSS) != 0)
            one->loss = outcome->valid[i];
    FILE *out = race->findings;
    fprintf(out, "trial    %4.3g%% of the run, batch %" PRId64 ", rate %g%s: ", 100 * race->length,
            one->global, one->rate, one->is_own ? " (the recipe's)" : "");
    if (isnan(one->loss))
        fputs("diverged\n", out);
    else if (one->score == one->loss)
        fprintf(out, "%s %.4g\n", race->metric, one->score);
    else
        fprintf(out, "%s %.4g, loss %.4g\n", race->metric, one->score, one->loss);
    fflush(out);
}

static bool sweep(Race *race, Search *search, SweepPlan *sweep_plan, const char *folder,
                  Prober *prober, Error *err)
{
    Arena *arena = &prober->job.arena;
    Texts words = common_words(&prober->job, race->length);
    add_candidates(&words, prober, race->candidates, race->count);
    const Arguments arguments = {.subject = folder_file(arena, prober->scratch, FILE_RECIPE),
                                 .overrides = words.values,
                                 .override_count = words.count};
    if (!search_read(search, &arguments, err) || !sweep_plan_make(sweep_plan, search, NULL, err))
        return false;
    Manifest *manifest = &sweep_plan->manifest;
    manifest->directory = prober->scratch;
    manifest->recipe = arguments.subject;
    race->metric = arena_format(arena, "%s", manifest->metric);
    if (!manifest_establish(manifest, arena, folder, err))
        return false;
    /* Workers from before this race have not inherited the folder's descriptor. */
    manifest->path = folder;
    if (!dispatch_on_workers(sweep_plan, prober->workers, (Part){0, 1}, err))
        return false;
    for (int trial = 0; trial < race->count; trial++) {
        TrialOutcome outcome;
        if (!outcome_read(&outcome, arena, manifest, trial, err))
            return false;
        if (!has_ended(&outcome))
            return fail(err, "the trial of batch.global=%" PRId64 " lr.base=%g did not finish: %s",
                        race->candidates[trial].global, race->candidates[trial].rate,
                        *outcome.error ? outcome.error : trial_status_names[outcome.status]);
        prober->samples += outcome.samples;
    }
    return true;
}

bool race_run(Race *race, Prober *prober, Error *err)
{
    const char *folder = folder_file(&prober->job.arena, prober->scratch, "race");
    Search search = {.is_zipped = true};
    SweepPlan sweep_plan = {
        .listener = take_result, .listener_context = race, .dataset = prober->job.dataset};
    bool raced = sweep(race, &search, &sweep_plan, folder, prober, err);
    sweep_plan_free(&sweep_plan);
    search_free(&search);
    temporary_folder_remove(folder);
    return raced;
}
