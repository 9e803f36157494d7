#include "base/os/extensions.h"
#include "base/os/temporary.h"
#include "cli/commands/command.h"
#include "cli/measure/trial.h"
#include "cli/recipe/difference.h"
#include "cli/recipe/recipe.h"
#include "cli/run/checkpoints.h"
#include "cli/run/location.h"
#include "cli/show/comparison.h"

#include <inttypes.h>
#include <string.h>

typedef struct Verification {
    const Arguments *arguments;
    Arena arena;
    Record run;
    const char *parent;  /* the run that it extends, if any */
    int64_t parent_step; /* from which it does */
    const char *scratch;
    Trial rerun;
    Comparison comparison;
} Verification;

static bool check_overrides(Verification *verification, Error *err)
{
    const Arguments *arguments = verification->arguments;
    Arena *arena = &verification->arena;
    Item *document;
    Recipe asked;
    if (!recipe_load(&document, arena, folder_file(arena, arguments->subject, FILE_RECIPE),
                     arguments->overrides, arguments->override_count, err) ||
        !recipe_read(&asked, document, arena, err))
        return false;
    const char *changes =
        difference_text(arena, &recipe_section, &verification->run.recipe, &asked);
    return !changes ||
           refuse(err, "this would be another run, as %s; use `lockstep run` and `lockstep diff`",
                  changes);
}

/* A run that extends another is repeated by resuming that one, which must not have moved on. */
static bool find_parent(Verification *verification, Error *err)
{
    Arena *arena = &verification->arena;
    json_auto_t *note = NULL;
    if (!folder_load_json(&note, verification->run.path, FILE_PARENT, err))
        return false;
    const char *parent = verification->parent = location_parent(arena, verification->run.path);
    int64_t step = verification->parent_step = json_integer_at(note, "step");
    CheckpointFiles files = {0};
    if (parent && !checkpoints_find(&files, arena, parent, err))
        return false;
    if (!parent || (files.count && files.items[0].step == step))
        return true;
    return refuse(err,
                  "%s extends %s from step %" PRId64 ", and that run is gone or its newest "
                  "checkpoint is another; make one with `lockstep run --steps %" PRId64
                  "` and its recipe, and name that folder in " FILE_PARENT,
                  verification->run.path, parent, step, step);
}

/* NULL if the recipe does not set "section.key". */
static const Item *find_value(const Item *document, const char *key, Arena *arena)
{
    char *rest = arena_format(arena, "%s", key);
    for (const char *name; (name = string_split(&rest, "."));)
        document = item_find(document, name);
    return document;
}

/* As overrides: every key that the extension has changed. Its lr.warmup is always the parent's, and
 * as an override would mean the length of lr.rewarm. */
static bool add_changes(Verification *verification, Error *err)
{
    Arena *arena = &verification->arena;
    const Recipe *recipe = &verification->run.recipe;
    Record parent;
    bool opened = record_open(&parent, arena, verification->parent, err);
    record_close(&parent);
    if (!opened)
        return false;
    const Item *document = settings_write(recipe, &recipe_section, arena);
    Differences changes =
        difference_list(arena, &recipe_section, (const void *[]){&parent.recipe, recipe}, 2);
    for (int i = 0; i < changes.count; i++) {
        const char *key = changes.keys[i].key;
        const Item *value = find_value(document, key, arena);
        if (strcmp(key, "lr.warmup") != 0)
            trial_add(&verification->rerun, "%s=%s", key,
                      value ? document_write(arena, value) : "null");
    }
    return true;
}

static bool add_start(Verification *verification, const char *out, int64_t steps, Error *err)
{
    const Record *run = &verification->run;
    Trial *rerun = &verification->rerun;
    trial_add(rerun, verification->parent ? "resume" : "run");
    trial_add(rerun, "--out=%s", out);
    trial_add(rerun, "--steps=%" PRId64, steps);
    trial_add(rerun, "--");
    if (verification->parent) {
        trial_add(rerun, "%s", verification->parent);
        return add_changes(verification, err);
    }
    trial_add(rerun, "%s/" FILE_RECIPE, run->path);
    return true;
}

static bool count_steps(int64_t *steps, const Verification *verification, Error *err)
{
    const Record *run = &verification->run;
    int64_t taken = json_integer_at(run->summary, "steps");
    *steps = taken;
    if (!option_count(steps, verification->arguments, OPTION_STEPS, INT32_MAX, err))
        return false;
    if (taken)
        *steps = smaller(*steps, taken);
    if (*steps && *steps <= verification->parent_step)
        return refuse(err,
                      "the steps up to %" PRId64 " are those of %s, which this run extends; verify "
                      "that one, or repeat more steps",
                      verification->parent_step, verification->parent);
    return *steps || refuse(err,
                            "the run in %s has not ended, or took no step; wait, or say how many "
                            "to repeat with --steps",
                            run->path);
}

static bool verify(Verification *verification, Error *err)
{
    const Arguments *arguments = verification->arguments;
    Arena *arena = &verification->arena;
    Trial *rerun = &verification->rerun;
    int64_t steps;
    if (!record_open(&verification->run, arena, arguments->subject, err) ||
        !check_overrides(verification, err))
        return false;
    if (!find_parent(verification, err) || !count_steps(&steps, verification, err))
        return false;
    if (!trials_begin(err) || !temporary_folder_new(&verification->scratch, arena, err))
        return false;
    const char *out = arguments->option[OPTION_OUT];
    if (!out)
        out = folder_file(arena, verification->scratch, "rerun");
    const char *log = folder_file(arena, verification->scratch, "log");
    if (!add_start(verification, out, steps, err))
        return false;
    trial_add_all(rerun, arguments->overrides, arguments->override_count);
    fprintf(stderr, "repeating %s; the progress is in %s\n",
            counted(steps - verification->parent_step, "step").text, log);

    if (!trial_run(rerun, log, err) && !folder_has_diverged(out))
        return fail_within(err, "the rerun failed");
    return comparison_make(&verification->comparison, arguments->subject, out, err);
}

static int perform(const Arguments *arguments)
{
    Verification verification = {.arguments = arguments};
    Error err;
    int status;
    if (verify(&verification, &err)) {
        Verdict verdict = verification.comparison.verdict;
        comparison_print(&verification.comparison, arguments->option[OPTION_JSON]);
        bool agrees = verdict == VERDICT_SAME_WEIGHTS || verdict == VERDICT_SAME_SO_FAR;
        status = agrees ? STATUS_DONE : STATUS_FAILED;
    } else {
        status = trials_fail(&err);
    }
    comparison_free(&verification.comparison);
    trial_free(&verification.rerun);
    temporary_folder_remove(verification.scratch);
    record_close(&verification.run);
    arena_free(&verification.arena);
    return status;
}

const Command verify_command = {
    .name = "verify",
    .usage = "DIR [KEY=VALUE...] [--steps N] [--out NEW] [--json]",
    .summary = "Repeats a run, and checks that the result is the same.",
    .details =
        "Overrides may choose other devices or paths. The exit status is 1 if the runs differ.\n\n"
        "  --steps N   repeat only the first N steps\n"
        "  --out NEW   keep the rerun in this folder\n"
        "  --json      print the comparison as JSON, as `diff` does\n",
    .subject = "a run folder",
    .takes_overrides = true,
    .options = {[OPTION_STEPS] = true, [OPTION_OUT] = true, [OPTION_JSON] = true},
    .perform = perform,
};
