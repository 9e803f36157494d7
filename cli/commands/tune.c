#include "cli/measure/tuning.h"
#include "cli/show/output.h"

#include <inttypes.h>

enum { FEWEST_UPDATES = 200, MAX_SUGGESTIONS = 8 };

typedef enum SuggestionEffect {
    CHANGES_NOTHING,
    CHANGES_ROUNDING,
    CHANGES_TRAINING
} SuggestionEffect;
static const char *const effect_names[] = {"none", "rounding", "training"};
static const char *const effect_marks[] = {"keeps the result", "changes the result, in rounding",
                                           "changes the result"};

typedef struct Tuning {
    Prober prober;
    RangeTest range;
    NoiseTest noise;
    MicroSearch micros;
    int64_t global;
    double peak;
    struct Suggestion {
        const char *override;
        SuggestionEffect effect;
    } suggestions[MAX_SUGGESTIONS];
    int count;
} Tuning;

/* Up to the noise scale, doubling the batch nearly halves the steps needed; past it, samples are
 * wasted. Every device needs a micro-batch, and the run needs its updates. */
static int64_t choose_batch(const Job *job, double noise_scale)
{
    const BatchSettings *batch = &job->recipe.batch;
    if (isnan(noise_scale))
        return batch->global;
    double samples = (double)dataset_info(job->dataset)->samples[SPLIT_TRAIN];
    double allowed = (double)(job->timeline.steps * batch->global) / FEWEST_UPDATES;
    double most = fmin(noise_scale, fmin(samples, fmax(allowed, (double)batch->global)));
    int64_t micro = job->micro_is_default ? batch_usual_micro(batch) : batch->micro;
    int64_t global = micro * larger(job->placement.devices, job->recipe.parallel.devices.count);
    while (2 * (double)global <= most && 2 * global / micro <= MAX_MICRO_BATCHES)
        global *= 2;
    return global;
}

/* McCandlish et al.: SGD's best rate goes as 1 / (1 + noise scale / batch), and Adam's as about the
 * root of that. */
static double carry_rate(const Tuning *tuning, double rate)
{
    const Recipe *recipe = &tuning->prober.job.recipe;
    double scale = isnan(tuning->noise.scale) ? 0 : tuning->noise.scale;
    double ratio =
        (1 + scale / (double)recipe->batch.global) / (1 + scale / (double)tuning->global);
    return rate * (optimizer_kind(&recipe->optimizer)->is_adaptive ? sqrt(ratio) : ratio);
}

#define SUGGEST(tuning, effect, ...)            \
    ((tuning)->suggestions[(tuning)->count++] = \
         (struct Suggestion){arena_format(&(tuning)->prober.job.arena, __VA_ARGS__), effect})

/* Times in steps would come after other amounts of data at another batch. */
static void restate_steps(Tuning *tuning)
{
    Job *job = &tuning->prober.job;
    const LrSettings *lr = &job->recipe.lr;
    int64_t global = job->recipe.batch.global;
    if (job->recipe.train.duration.unit == UNIT_STEPS)
        SUGGEST(tuning, CHANGES_TRAINING, "train.duration=%" PRId64 " samples",
                job->timeline.steps * global);
    if (lr->warmup.unit == UNIT_STEPS && job->schedule.warmup_steps)
        SUGGEST(tuning, CHANGES_TRAINING, "lr.warmup=%" PRId64 " samples",
                job->schedule.warmup_steps * global);
    const char *milestones = "";
    bool has_steps = false;
    for (int i = 0; job->schedule.milestones && i < lr->milestones.count; i++) {
        has_steps = has_steps || lr->milestones.values[i].unit == UNIT_STEPS;
        milestones = arena_format(&job->arena, "%s%s%" PRId64 " samples", milestones, i ? ", " : "",
                                  job->schedule.milestones[i] * global);
    }
    if (has_steps)
        SUGGEST(tuning, CHANGES_TRAINING, "lr.milestones=[%s]", milestones);
}

static void suggest(Tuning *tuning)
{
    const Job *job = &tuning->prober.job;
    const Recipe *recipe = &job->recipe;
    const BatchSettings *batch = &recipe->batch;
    int64_t micro = tuning->micros.best, group = prober_norm_group(&tuning->prober, micro);
    bool has_batch_norm = job->model.has_batch_statistics;
    bool mixes = dataset_info(job->dataset)->format.mixes;
    SUGGEST(tuning, tuning->global == batch->global ? CHANGES_NOTHING : CHANGES_TRAINING,
            "batch.global=%" PRId64, tuning->global);
    SUGGEST(tuning,
            micro == batch->micro ? CHANGES_NOTHING
            : mixes               ? CHANGES_TRAINING
                                  : CHANGES_ROUNDING,
            "batch.micro=%" PRId64, micro);
    if (has_batch_norm || micro % batch->norm_group)
        SUGGEST(tuning,
                group == batch->norm_group || !has_batch_norm ? CHANGES_NOTHING : CHANGES_TRAINING,
                "batch.norm_group=%" PRId64, group);
    if (tuning->global != batch->global)
        restate_steps(tuning);
    if (tuning->range.rate == 0 && tuning->global == batch->global)
        return;
    SUGGEST(tuning, CHANGES_TRAINING, "lr.base=%.2g", tuning->peak);
    if (recipe->lr.scaling != SCALING_NONE)
        SUGGEST(tuning, CHANGES_TRAINING, "lr.base_batch=%" PRId64, tuning->global);
}

static bool measure(Tuning *tuning, const Arguments *arguments, Error *err)
{
    Prober *prober = &tuning->prober;
    if (!prober_open(prober, arguments, err))
        return false;
    fputs("testing a range of learning rates\n", stderr);
    if (!range_test(&tuning->range, prober, err))
        return false;
    double rate = tuning->range.rate > 0 ? tuning->range.rate : prober->job.schedule.peak;
    fputs("measuring the gradient noise scale\n", stderr);
    if (!noise_test(&tuning->noise, prober, rate, err))
        return false;
    tuning->global = choose_batch(&prober->job, tuning->noise.scale);
    tuning->peak = carry_rate(tuning, rate);
    fputs("timing micro-batches\n", stderr);
    if (!micro_search(&tuning->micros, prober, tuning->global, err))
        return false;
    suggest(tuning);
    return true;
}

static json_t *describe(const Tuning *tuning)
{
    const RangeTest *range = &tuning->range;
    json_t *micros = json_array(), *overrides = json_array();
    for (int i = 0; i < tuning->micros.count; i++)
        json_array_append_new(micros, json_pack("{s:I, s:f}", "micro_batch",
                                                (json_int_t)tuning->micros.trials[i].micro,
                                                "samples_per_second",
                                                tuning->micros.trials[i].samples_per_second));
    for (const struct Suggestion *one = tuning->suggestions;
         one < tuning->suggestions + tuning->count; one++)
        json_array_append_new(overrides, json_pack("{s:s, s:b, s:s}", "override", one->override,
                                                   "changes_result", one->effect != CHANGES_NOTHING,
                                                   "effect", effect_names[one->effect]));
    const JsonMember members[] = {
        {"global_batch", json_integer(tuning->global)},
        {"micro_batch", json_integer(tuning->micros.best)},
        {"peak_lr", json_number(tuning->peak)},
        {"noise_scale", json_number(tuning->noise.scale)},
        {"range_test",
         json_pack("{s:I, s:o, s:o, s:f, s:b}", "steps", (json_int_t)range->steps, "first_loss",
                   json_number(range->first_loss), "least_loss", json_number(range->least_loss),
                   "lr_of_least_loss", range->rate_of_least, "conclusive", range->rate > 0)},
        {"micro_batches", micros},
        {"overrides", overrides},
    };
    return json_members(members, COUNT_OF(members));
}

static void print_findings(const Tuning *tuning)
{
    const RangeTest *range = &tuning->range;
    printf("rate     from %.0e to %.0e in %" PRId64 " steps of %s, ", range->first_rate,
           range->last_rate, range->steps, counted(tuning->prober.own.global, "sample").text);
    if (range->rate > 0)
        printf("the loss fell from %.3g to its least, %.3g, at %.2g\n", range->first_loss,
               range->least_loss, range->rate_of_least);
    else
        puts("the loss never clearly fell, so the recipe's rate stands");
    if (isnan(tuning->noise.scale))
        puts("noise    there is no estimate of the noise scale, so the recipe's batch stands");
    else
        printf("noise    the scale is %s samples after %s; it grows as the loss falls, so a long "
               "run bears a larger batch\n",
               rate_text(tuning->noise.scale).text, counted(tuning->noise.steps, "step").text);
    fputs("micro    samples/s at", stdout);
    for (int i = 0; i < tuning->micros.count; i++)
        printf("%s %" PRId64 ": %s", i ? ";" : "", tuning->micros.trials[i].micro,
               rate_text(tuning->micros.trials[i].samples_per_second).text);
    puts("\n");
}

static void print_suggestions(const Tuning *tuning, bool has_overrides)
{
    const struct Suggestion *end = tuning->suggestions + tuning->count;
    for (const struct Suggestion *one = tuning->suggestions; one < end; one++)
        printf("  %-34s %s\n", one->override, effect_marks[one->effect]);
    printf("\nA starting point for a sweep. To paste after the recipe%s:\n",
           has_overrides ? " and your overrides" : "");
    for (const struct Suggestion *one = tuning->suggestions; one < end; one++)
        printf(strchr(one->override, ' ') ? "'%s'%c" : "%s%c", one->override,
               one + 1 < end ? ' ' : '\n');
}

static int perform(const Arguments *arguments)
{
    Tuning tuning = {.prober.seconds = 1};
    Error err;
    bool measured = measure(&tuning, arguments, &err);
    if (measured && arguments->option[OPTION_JSON]) {
        output_json(describe(&tuning));
    } else if (measured) {
        print_findings(&tuning);
        print_suggestions(&tuning, arguments->override_count > 0);
    }
    prober_close(&tuning.prober);
    return measured ? STATUS_DONE : trials_fail(&err);
}

const Command tune_command = {
    .name = "tune",
    .usage = "RECIPE [KEY=VALUE...] [--seconds S] [--json]",
    .summary = "Suggests a micro-batch, a global batch and a learning rate from short runs.",
    .details = "It makes a range test of the rate, measures the gradient noise scale, and times\n"
               "micro-batches. The last line of the output is overrides to paste.\n\n"
               "  --seconds S   of steps in each timing, by default 1; the other two tests\n"
               "                take up to 30 times that, and at least 60 steps each\n"
               "  --json        print the answer as JSON\n",
    .subject = "a recipe",
    .takes_overrides = true,
    .options = BIT(OPTION_SECONDS) | BIT(OPTION_JSON),
    .perform = perform,
};
