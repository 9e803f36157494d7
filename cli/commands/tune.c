#include "cli/measure/diagnosis.h"
#include "cli/measure/tuner.h"
#include "cli/show/output.h"

#include <inttypes.h>

enum { MAX_OVERRIDES = 12 };

typedef struct Advice {
    Candidate chosen;
    int64_t micro;
    struct Override {
        const char *text;
        bool changes_result;
    } overrides[MAX_OVERRIDES];
    int count;
} Advice;

#define OVERRIDE(advice, arena, changes_result, ...) \
    ((advice)->overrides[(advice)->count++] =        \
         (struct Override){arena_format(arena, __VA_ARGS__), changes_result})

/* The overrides that give the user's recipe the chosen trial's weights. */
static void advise(Advice *advice, Tuner *tuner)
{
    Job *job = &tuner->prober.job;
    Arena *arena = &job->arena;
    const BatchSettings *batch = &job->recipe.batch;
    Candidate chosen = tuner->finals[tuner->advised];
    int64_t micro = prober_setup(&tuner->prober, chosen.global).micro;
    int64_t group = prober_norm_group(&tuner->prober, micro);
    bool has_batch_norm = job->model.has_batch_statistics;
    bool moves_batch = chosen.global != batch->global;
    *advice = (Advice){chosen, .micro = micro};
    OVERRIDE(advice, arena, moves_batch, "batch.global=%" PRId64, chosen.global);
    /* A default micro-batch may leave devices idle, which a stated one may not. */
    if (moves_batch || !job->micro_is_default)
        OVERRIDE(advice, arena, micro != batch->micro, "batch.micro=%" PRId64, micro);
    if (group != batch->norm_group && settings_given(&batch->origin, "norm_group"))
        OVERRIDE(advice, arena, has_batch_norm, "batch.norm_group=%" PRId64, group);
    Texts restated = moves_batch ? race_restated_steps(job) : (Texts){0};
    for (int i = 0; i < restated.count; i++)
        OVERRIDE(advice, arena, true, "%s", restated.values[i]);
    if (!tuner->advised)
        return;
    OVERRIDE(advice, arena, true, "lr.base=%g", chosen.rate);
    if (job->recipe.lr.scaling != SCALING_NONE)
        OVERRIDE(advice, arena, true, "lr.base_batch=%" PRId64, chosen.global);
}

static void describe_trials(json_t *trials, const Tuner *tuner, const Candidate *tried, int count)
{
    for (const Candidate *one = tried; one < tried + count; one++) {
        const JsonMember members[] = {
            {"global_batch", json_integer(one->global)},
            {"peak_lr", json_number(one->rate)},
            {"length", json_number(one->length)},
            {"score", json_number(one->score)},
            {"loss", json_number(one->loss)},
            {"own", json_boolean(one->is_own)},
            {"advised", json_boolean(one == tuner->finals + tuner->advised)},
        };
        json_array_append_new(trials, json_members(members, COUNT_OF(members)));
    }
}

static json_t *describe_range(const RangeTest *range)
{
    const JsonMember members[] = {
        {"steps", json_integer(range->steps)},
        {"first_loss", json_number(range->steps ? range->first_loss : NAN)},
        {"least_loss", json_number(range->steps ? range->least_loss : NAN)},
        {"lr_of_least_loss", json_number(range->steps ? range->rate_of_least : NAN)},
        {"conclusive", json_boolean(range->is_conclusive)},
    };
    return json_members(members, COUNT_OF(members));
}

static json_t *describe(const Tuner *tuner, const Advice *advice)
{
    const Speeds *speeds = &tuner->speeds;
    json_t *trials = json_array(), *micros = json_array(), *overrides = json_array();
    describe_trials(trials, tuner, tuner->heats, tuner->heat_count);
    describe_trials(trials, tuner, tuner->finals, tuner->final_count);
    for (const struct MicroTrial *one = speeds->trials; one < speeds->trials + speeds->count; one++)
        json_array_append_new(micros, json_pack("{s:I, s:f}", "micro_batch", (json_int_t)one->micro,
                                                "samples_per_second", one->samples_per_second));
    for (const struct Override *one = advice->overrides; one < advice->overrides + advice->count;
         one++)
        json_array_append_new(overrides, json_pack("{s:s, s:b, s:s}", "override", one->text,
                                                   "changes_result", one->changes_result, "effect",
                                                   one->changes_result ? "training" : "none"));
    const JsonMember members[] = {
        {"global_batch", json_integer(advice->chosen.global)},
        {"micro_batch", json_integer(advice->micro)},
        {"peak_lr", json_number(advice->chosen.rate)},
        {"noise_scale", json_number(tuner->batches.noise_scale)},
        {"range_test", describe_range(&tuner->range)},
        {"metric", json_string(tuner->metric)},
        {"trials", trials},
        {"samples", json_integer(llround(tuner->prober.samples))},
        {"own_samples_per_second", json_number(speeds->own)},
        {"micro_batches", micros},
        {"overrides", overrides},
    };
    return json_members(members, COUNT_OF(members));
}

static void print_speeds(Tuner *tuner, const Advice *advice)
{
    Job *job = &tuner->prober.job;
    const Speeds *speeds = &tuner->speeds;
    const struct MicroTrial *advised = speeds->trials, *fastest = advised;
    if (!speeds->are_telling)
        return;
    printf("speed    %s samples/s", rate_text(advised->samples_per_second).text);
    if (advice->chosen.global != job->recipe.batch.global)
        printf(" at a batch of %" PRId64 ", and %s at %" PRId64 "; --only rate keeps the batch",
               advice->chosen.global, rate_text(speeds->own).text, job->recipe.batch.global);
    putchar('\n');
    for (int i = 1; i < speeds->count; i++)
        if (speeds->trials[i].samples_per_second > fastest->samples_per_second)
            fastest = &speeds->trials[i];
    double speedup = fastest->samples_per_second / advised->samples_per_second;
    if (1 - 1 / speedup >= CLEAR_MICRO_SAVING)
        printf("         %s\n", diagnosis_larger_micro(&job->arena, job, fastest->micro, speedup));
}

static void print_advice(const Tuner *tuner, const Advice *advice, bool has_overrides)
{
    const Candidate *own = tuner->finals;
    if (tuner->advised) {
        printf("advice   batch %" PRId64 " and rate %g: %s %.4g, ", advice->chosen.global,
               advice->chosen.rate, tuner->metric, advice->chosen.score);
        if (isnan(own->loss))
            fputs("where the recipe's own diverged", stdout);
        else
            printf("against the recipe's %.4g", own->score);
    } else {
        printf("advice   %s", isnan(own->loss)
                                  ? "none: every setting that was raced diverged"
                                  : "keep the recipe's settings: none did clearly better");
    }
    if (own->length < 1)
        printf(", at %.3g%% of the run; --budget %d tests whole runs", 100 * own->length,
               USUAL_BUDGET);
    printf("\n\nTo paste after the recipe%s:\n", has_overrides ? " and your overrides" : "");
    const struct Override *end = advice->overrides + advice->count;
    for (const struct Override *one = advice->overrides; one < end; one++)
        printf(strchr(one->text, ' ') ? "'%s'%c" : "%s%c", one->text, one + 1 < end ? ' ' : '\n');
}

static bool read_options(Tuner *tuner, const Arguments *arguments, Error *err)
{
    static const char *const parts[] = {"rate", NULL};
    int part;
    if (!option_choice(&part, arguments, OPTION_ONLY, parts, 0, err) ||
        !option_amount(&tuner->budget, arguments, OPTION_BUDGET, err))
        return false;
    tuner->keeps_batch = arguments->option[OPTION_ONLY];
    tuner->findings = arguments->option[OPTION_JSON] ? stderr : stdout;
    return true;
}

static int perform(const Arguments *arguments)
{
    Tuner tuner = {.prober = {.seconds = 1, .keeps_workers = true}, .budget = USUAL_BUDGET};
    Error err;
    bool tuned = read_options(&tuner, arguments, &err) &&
                 prober_open(&tuner.prober, arguments, &err) && tuner_search(&tuner, &err);
    Advice advice;
    if (tuned)
        advise(&advice, &tuner);
    if (tuned && arguments->option[OPTION_JSON]) {
        output_json(describe(&tuner, &advice));
    } else if (tuned) {
        print_speeds(&tuner, &advice);
        print_advice(&tuner, &advice, arguments->override_count > 0);
    }
    prober_close(&tuner.prober);
    return tuned ? STATUS_DONE : trials_fail(&err);
}

const Command tune_command = {
    .name = "tune",
    .usage = "RECIPE [KEY=VALUE...] [--budget RUNS] [--only rate] [--seconds S] [--json]",
    .summary = "Finds a batch and a learning rate, and tests them against the recipe's own.",
    .details = "It takes candidates from a range test, short trials and the gradient noise scale,\n"
               "and races them against the recipe as it stands. The last line of the output is\n"
               "overrides to paste.\n\n"
               "  --budget RUNS   the samples to train on, in runs of the recipe; by default 5.\n"
               "                  Less shortens every trial, and more tries more settings\n"
               "  --only rate     keep the recipe's batch\n"
               "  --seconds S     of steps in each timing, at most; by default, 1\n"
               "  --json          print the answer as JSON\n",
    .subject = "a recipe",
    .takes_overrides = true,
    .options = {[OPTION_BUDGET] = true,
                [OPTION_ONLY] = true,
                [OPTION_SECONDS] = true,
                [OPTION_JSON] = true},
    .perform = perform,
};
