#include "base/os/process.h"
#include "cli/measure/trial.h"
#include "cli/recipe/recipe.h"
#include "cli/report/report.h"
#include "cli/show/output.h"
#include "cli/sweep/dispatch.h"
#include "cli/sweep/results.h"

#include <ctype.h>
#include <stdlib.h>

static bool read_part(Part *part, const Arguments *arguments, Error *err)
{
    const char *text = arguments->option[OPTION_PART];
    *part = (Part){0, 1};
    if (!text)
        return true;
    char *end;
    long index = strtol(text, &end, 10);
    long count = isdigit((unsigned char)*text) && *end == '/' ? strtol(end + 1, &end, 10) : 0;
    if (*end || index >= count || count > SWEEP_MAX_TRIALS)
        return refuse(err, "--part: expected I/N, with I from 0 to N - 1 and N up to %d, not %s",
                      SWEEP_MAX_TRIALS, word_quoted(text).text);
    *part = (Part){(int)index, (int)count};
    return arguments->option[OPTION_OUT] ||
           refuse(err, "--part needs --out, the folder that all parts fill");
}

static bool record_location(SweepPlan *sweep_plan, Error *err)
{
    ScratchArena arena = {0};
    Item *recipes = item_new(&arena, ITEM_LIST);
    for (int trial = 0; trial < sweep_plan->manifest.count; trial++) {
        Item *recipe;
        if (!document_parse_value(&recipe, &arena, sweep_plan->demands[trial].recipe,
                                  (SourcePosition){0}, "", err))
            return false;
        item_append(&arena, recipes, recipe);
    }
    return manifest_record_location(&sweep_plan->manifest, recipes, &arena, err);
}

static bool establish(SweepPlan *sweep_plan, const Arguments *arguments, Error *err)
{
    Manifest *manifest = &sweep_plan->manifest;
    SourcePosition caller;
    if (!recipe_override_place(&caller, &sweep_plan->arena, err))
        return false;
    manifest->directory = caller.folder;
    manifest->recipe = arguments->subject;
    manifest->overrides = arguments->overrides;
    manifest->override_count = arguments->override_count;
    return manifest_establish(manifest, &sweep_plan->arena, arguments->option[OPTION_OUT], err) &&
           record_location(sweep_plan, err);
}

/* A sweep that has ended is only shown again. */
static bool check_earlier_scores(SweepPlan *sweep_plan, Error *err)
{
    const Manifest *manifest = &sweep_plan->manifest;
    if (!sweep_plan->has_smoothed_losses || strcmp(manifest->metric, METRIC_VALID_LOSS) != 0)
        return true;
    Ranking ranking;
    if (!ranking_read(&ranking, &sweep_plan->arena, manifest, err))
        return false;
    if (ranking.round == manifest->rungs && ranking_round_is_over(&ranking))
        return true;
    return refuse(err,
                  "the sweep in %s cannot go on: an earlier Lockstep scored some trials with label "
                  "smoothing, which validation now leaves out, so the rest would not compare; "
                  "give the `lockstep sweep` command another --out",
                  manifest->path);
}

static void print_plan(SweepPlan *sweep_plan)
{
    const Manifest *manifest = &sweep_plan->manifest;
    sweep_plan_print(stderr, sweep_plan);
    fprintf(stderr, "folder   %s, with each trial's progress under logs/\n",
            folder_name(&manifest->folder).text);
    output_warnings(&sweep_plan->warnings);
}

/* A trial that was killed after its summary has finished, and is not started again. */
static void complete_trials(SweepPlan *sweep_plan, const Ranking *ranking)
{
    const Manifest *manifest = &sweep_plan->manifest;
    for (int trial = 0; trial < manifest->count; trial++) {
        const char *folder = manifest_run_folder(&sweep_plan->arena, manifest, trial);
        if (ranking->outcomes[trial].status != TRIAL_FINISHED || folder_has(folder, FILE_REPORT))
            continue;
        ScopedLock lock = -1;
        Error err;
        bool locked = manifest_lock(&lock, manifest, manifest->trials[trial].name, false, &err);
        if (!locked || (lock >= 0 && !report_complete_run(folder, &err)))
            report_warn(&manifest->folder, &err);
    }
}

static bool write_report(SweepPlan *sweep_plan)
{
    const Manifest *manifest = &sweep_plan->manifest;
    const char *page = folder_file(&sweep_plan->arena, manifest->path, FILE_REPORT);
    ScopedLock lock = -1;
    Error err;
    bool written = manifest_lock(&lock, manifest, "report", true, &err) &&
                   report_write(page, &manifest->path, 1, &err);
    if (!written)
        report_warn(&manifest->folder, &err);
    return written;
}

static int conclude(const Ranking *ranking, Part part)
{
    const Manifest *manifest = ranking->manifest;
    int signal = trials_stop_signal();
    if (!ranking_round_is_over(ranking) || (signal && ranking->round < manifest->rungs)) {
        if (signal)
            fprintf(stderr, "stopped by %s; ", signal_name(signal));
        fprintf(stderr, "trials remain%s; this command or `lockstep resume` continues them in %s\n",
                part.count > 1 ? ", which other parts may be running" : "",
                folder_name(&manifest->folder).text);
        if (signal)
            return STATUS_SIGNALLED + signal;
        return part.count > 1 ? STATUS_DONE : STATUS_FAILED;
    }
    /* Another part is between two rounds. */
    bool goes_on = ranking->round < manifest->rungs && ranking->settings[0].round == ranking->round;
    if (goes_on || results_best_trial(ranking) >= 0)
        return STATUS_DONE;
    Error err;
    if (ranking->settings[0].has_undefined)
        error_set(&err, ERROR_RUN,
                  "the sweep has no trial to call best, as their %s is undefined; choose another "
                  "train.best_by",
                  manifest->metric);
    else
        error_set(&err, ERROR_RUN,
                  "the sweep has no finished trial to call best; " FILE_RESULTS " says why");
    return command_fail(&err);
}

static bool sweep(int *status, Search *search, SweepPlan *sweep_plan, const Arguments *arguments,
                  Error *err)
{
    Part part;
    if (!read_part(&part, arguments, err) || !search_read(search, arguments, err))
        return false;
    if (!sweep_plan_make(sweep_plan, search, arguments->option[OPTION_OUT], err) ||
        !trials_begin(err))
        return false;
    if (!establish(sweep_plan, arguments, err) || !check_earlier_scores(sweep_plan, err))
        return false;
    print_plan(sweep_plan);
    Ranking ranking;
    if (!dispatch_sweep(sweep_plan, part, err) ||
        !results_collect(&ranking, &sweep_plan->arena, &sweep_plan->manifest, err))
        return false;
    complete_trials(sweep_plan, &ranking);
    bool has_report = write_report(sweep_plan);
    if (arguments->option[OPTION_JSON]) {
        output_json(results_json(&ranking));
    } else {
        results_print(&ranking);
        if (has_report)
            printf("report   %s\n",
                   folder_file_name(&sweep_plan->manifest.folder, FILE_REPORT).text);
    }
    fflush(stdout);
    *status = conclude(&ranking, part);
    return true;
}

static int perform(const Arguments *arguments)
{
    Search search = {0};
    SweepPlan sweep_plan = {0};
    Error err;
    int status;
    if (!sweep(&status, &search, &sweep_plan, arguments, &err)) {
        folder_explain(&sweep_plan.manifest.folder, &err);
        status = command_fail(&err);
    }
    sweep_plan_free(&sweep_plan);
    search_free(&search);
    return status;
}

const Command sweep_command = {
    .name = "sweep",
    .usage = "RECIPE [KEY=A,B,C...] [--out DIR] [--part I/N] [--json]",
    .summary = "Trains a recipe under many settings, and ranks them.",
    .details =
        "Every combination of the listed values is tried, and `seed=1,2,3` repeats each. A\n"
        "recipe's `sweep` section adds random search and successive halving. Trials share\n"
        "parallel.devices side by side, and each ends in the weights that it would alone.\n\n"
        "  --out DIR    a new or empty folder, or one with this sweep, to continue it\n"
        "  --part I/N   run every Nth trial, from number I (the first is 0): for job arrays\n"
        "  --json       print the ranking as JSON\n",
    .subject = "a recipe",
    .takes_overrides = true,
    .options = {[OPTION_OUT] = true, [OPTION_PART] = true, [OPTION_JSON] = true},
    .perform = perform,
};
