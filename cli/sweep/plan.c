#include "cli/sweep/plan.h"

#include "base/os/system.h"
#include "cli/recipe/merge.h"
#include "cli/run/recorder.h"
#include "cli/run/session.h"
#include "cli/sweep/comparable.h"
#include "data/loader.h"
#include "train/job/advice.h"
#include "train/job/memory_check.h"

#include <inttypes.h>
#include <stdlib.h>
#include <xxhash.h>

enum { MOST_WARNINGS = 12 };

/* A trial, and what decides the data that it reads. */
typedef struct Reading {
    uint64_t source;
    int trial;
} Reading;

typedef struct Checker {
    SweepPlan *sweep_plan;
    const Search *search;
    json_t *seen;       /* the first trial of each warning and fingerprint; a model's weights */
    int warning_count;  /* distinct ones */
    int64_t most_bytes; /* of the host, for any one trial */
    Timeline stepwise;  /* of the first trial whose duration is in steps */
    Comparability comparability;
    Manifest held;               /* of the sweep that the folder has already; or without trials */
    const char *begun_precision; /* as an override; NULL unless all trials share one */
} Checker;

static uint64_t hash_text(const char *text, uint64_t seed)
{
    return XXH3_64bits_withSeed(text, strlen(text), seed);
}

static uint64_t hash_settings(Job *job, const void *settings, const Section *section, uint64_t seed)
{
    Arena *arena = &job->arena;
    return hash_text(document_write(arena, settings_write(settings, section, arena)), seed);
}

/* What was noted under this name before; NULL if nothing was, and `value` is now. */
static const char *recall(const Checker *checker, const char *name, const char *value)
{
    const char *before = json_text_at(checker->seen, name);
    if (!before)
        json_object_set_new_nocheck(checker->seen, name, json_string(value));
    return before;
}

static void warn_once(Checker *checker, const char *topic, int trial, const char *text)
{
    SweepPlan *sweep_plan = checker->sweep_plan;
    if (!recall(checker, topic, "") && checker->warning_count++ < MOST_WARNINGS)
        warnings_add(&sweep_plan->warnings, "%s: %s",
                     manifest_label(&sweep_plan->arena, &sweep_plan->manifest, trial), text);
}

/* Places the trial on one device, unless the device count is swept or sets the batch. */
static bool place_trial(Job *job, Ordinals *stated, const Checker *checker, int trial, Error *err)
{
    Item *document;
    Recipe recipe;
    if (!search_document(&document, &job->arena, checker->search, trial, err) ||
        !recipe_read(&recipe, document, &job->arena, err))
        return false;
    *stated = recipe.parallel.devices;
    SourcePosition place = recipe.parallel.origin.item->place;
    Choice precision = recipe.train.precision;
    bool adapts = precision == PRECISION_AUTO || precision == PRECISION_MIXED;
    if (adapts && checker->begun_precision &&
        !merge_override(&document, &job->arena, checker->begun_precision, place, err))
        return false;
    if (!checker->sweep_plan->pool.is_exclusive && !recipe.batch.per_device) {
        const char *one = arena_format(&job->arena, "parallel.devices=[%" PRId64 "]",
                                       stated->ordinals ? stated->ordinals[0] : 0);
        if (!merge_override(&document, &job->arena, one, place, err))
            return false;
    }
    job->planning = checker->search->is_planning;
    job->in_sweep = checker->held.count > 0;
    if (!job_place(job, document, err))
        return false;
    if (checker->held.format == 1) /* it keeps the split that it began with */
        job->recipe.data.copies = COPIES_ANYWHERE;
    return true;
}

static void drop_result_neutral(Item *map, const Section *section)
{
    for (int i = 0; map && map->kind == ITEM_MAP && i < section->field_count; i++) {
        const Field *field = &section->fields[i];
        if (field_is_result_neutral(field, map))
            item_remove(map, field->key);
        else if (field->section)
            drop_result_neutral(item_find(map, field->key), field->section);
    }
}

/* Loads the starting weights, once for each model, and gives their fingerprint. */
static bool check_weights(const char **fingerprint, const Checker *checker, Job *job, Error *err)
{
    *fingerprint = "";
    if (!job->recipe.model.weights.text)
        return true;
    const char *model = arena_format(&job->arena, "model %" PRIx64,
                                     hash_settings(job, &job->recipe.model, &model_section,
                                                   dataset_info(job->dataset)->fingerprint));
    *fingerprint = json_text_at(checker->seen, model);
    if (*fingerprint)
        return true;
    *fingerprint = arena_format(&job->arena, "%" PRIx64, start_weights_fingerprint(job));
    recall(checker, model, *fingerprint);
    return session_check_weights(job, err);
}

static void gather_warnings(Checker *checker, Job *job, int trial)
{
    advise_on_training(job);
    for (int i = 0; i < job->warnings.count; i++)
        warn_once(checker, job->warnings.texts[i], trial, job->warnings.texts[i]);
    const Timeline *now = &job->timeline;
    Timeline *first = &checker->stepwise;
    if (job->recipe.train.duration.unit == UNIT_STEPS && !first->steps)
        *first = *now;
    if (job->recipe.train.duration.unit == UNIT_STEPS && now->steps == first->steps &&
        now->global_batch != first->global_batch)
        warn_once(
            checker, "unequal", trial,
            arena_format(&job->arena,
                         "train.duration is in steps, so the trials see unequal data: %s "
                         "here, and %s at a batch of %" PRId64 "; give it in epochs or samples",
                         counted(now->steps * now->global_batch, "sample").text,
                         count_text(first->steps * first->global_batch).text, first->global_batch));
    const Entry *entry = &checker->sweep_plan->manifest.trials[trial];
    const char *duplicate = recall(checker, entry->fingerprint, entry->name);
    if (duplicate && !checker->sweep_plan->pool.is_exclusive)
        warn_once(checker, "duplicate", trial,
                  arena_format(&job->arena, "it will end in the same weights as %s", duplicate));
}

static const char *fingerprint_trial(Arena *arena, Job *job, const Recipe *recipe,
                                     const char *weights)
{
    Item *resolved = settings_write(recipe, &recipe_section, &job->arena);
    drop_result_neutral(resolved, &recipe_section);
    /* A trial keeps the fingerprint that it had before recipes named their task. */
    if (job->task == task_infer(&recipe->model, &recipe->loss, &recipe->data))
        item_remove(resolved, "task");
    uint64_t inputs = hash_text(weights, dataset_info(job->dataset)->fingerprint);
    return arena_format(arena, "%016" PRIx64,
                        hash_text(document_write(&job->arena, resolved), inputs));
}

/* Like a run, a sweep keeps the default micro-batch that it began with. */
static void keep_held_micro(const Checker *checker, Job *job, int trial, const char *weights)
{
    if (trial >= checker->held.count)
        return;
    Recipe usual = job->recipe;
    batch_set_micro(&usual.batch, batch_usual_micro(&usual.batch));
    const char *fingerprint = fingerprint_trial(&job->arena, job, &usual, weights);
    if (strcmp(fingerprint, checker->held.trials[trial].fingerprint) == 0)
        job->recipe.batch = usual.batch;
}

static bool check_trial(Checker *checker, Job *job, Dataset *data, int trial, Error *err)
{
    SweepPlan *sweep_plan = checker->sweep_plan;
    Ordinals devices;
    const char *weights;
    job->dataset = data;
    if (!place_trial(job, &devices, checker, trial, err) || !job_open(job, err) ||
        !check_weights(&weights, checker, job, err) ||
        !comparability_add(&checker->comparability, job, err))
        return false;
    sweep_inputs_add_model(&sweep_plan->inputs, &job->recipe);
    if (job->micro_is_default)
        keep_held_micro(checker, job, trial, weights);
    int64_t micro_batches = batch_micro_batches(&job->recipe.batch);
    job->recipe.parallel.devices =
        (Ordinals){smaller(devices.count, micro_batches), devices.ordinals};
    Item *resolved = settings_write(&job->recipe, &recipe_section, &job->arena);
    TrainSettings *train = &job->recipe.train;
    bool is_stated = settings_given(&train->origin, "keep_checkpoints");
    int64_t kept = is_stated ? train->keep_checkpoints : 0;
    sweep_plan->demands[trial] = (Demand){
        .keeps_checkpoints = kept > 0,
        .disk = disk_estimate(job, kept),
        .recipe = arena_format(&sweep_plan->arena, "%s", document_write(&job->arena, resolved)),
        .data_fingerprint = dataset_info(job->dataset)->fingerprint,
        .workload = job_workload(job),
        .workers = job->recipe.data.workers,
        .workers_per_device = loader_auto_workers(job->dataset, 1, job->placement.host_cores),
    };
    Entry *entry = &sweep_plan->manifest.trials[trial];
    entry->steps = job->timeline.steps;
    entry->fingerprint = fingerprint_trial(&sweep_plan->arena, job, &job->recipe, weights);
    Job lone = *job;
    lone.placement.devices = lone.placement.host_devices = lone.placement.threads = 1;
    checker->most_bytes = larger(checker->most_bytes, memory_planned_bytes(&lone));
    gather_warnings(checker, job, trial);
    return true;
}

static bool name_trial(SweepPlan *sweep_plan, int trial, Error *err)
{
    return fail_within(err, "%s", manifest_label(&sweep_plan->arena, &sweep_plan->manifest, trial));
}

static int compare_readings(const void *first, const void *second)
{
    const Reading *a = first;
    const Reading *b = second;
    return a->source != b->source ? (a->source < b->source ? -1 : 1) : a->trial - b->trial;
}

/* Checks trials that read the same data. The first opens it, and the others borrow it. */
static bool check_group(Checker *checker, const Reading *readings, int count, Error *err)
{
    Dataset *given = checker->sweep_plan->dataset;
    Job lender = {.report_work = session_report_work, .borrows_dataset = given != NULL};
    bool checked = check_trial(checker, &lender, given, readings[0].trial, err) ||
                   name_trial(checker->sweep_plan, readings[0].trial, err);
    if (checked)
        sweep_inputs_add_data(&checker->sweep_plan->inputs, lender.dataset);
    for (int i = 1; checked && i < count; i++) {
        Job job = {.borrows_dataset = true};
        checked = check_trial(checker, &job, lender.dataset, readings[i].trial, err) ||
                  name_trial(checker->sweep_plan, readings[i].trial, err);
        job_free(&job);
    }
    job_free(&lender);
    return checked;
}

/* Checks every trial's settings before it opens any data, which may take long to read. */
static bool check_all(Checker *checker, Error *err)
{
    int count = checker->search->trial_count;
    Reading *readings = ARENA_NEW(&checker->sweep_plan->arena, Reading, count);
    for (int trial = 0; trial < count; trial++) {
        Job job = {0};
        Ordinals devices;
        bool placed = place_trial(&job, &devices, checker, trial, err);
        readings[trial] = (Reading){placed ? job_data_key(&job) : 0, trial};
        job_free(&job);
        if (!placed)
            return name_trial(checker->sweep_plan, trial, err);
    }
    qsort(readings, count, sizeof *readings, compare_readings);
    for (int first = 0, end = 0; first < count; first = end) {
        while (end < count && readings[end].source == readings[first].source)
            end++;
        if (!check_group(checker, readings + first, end - first, err))
            return false;
    }
    return true;
}

static bool choose_pool(const Checker *checker, Error *err)
{
    SweepPlan *sweep_plan = checker->sweep_plan;
    Pool *pool = &sweep_plan->pool;
    const BatchSettings widest = {.global = MAX_RANKS, .micro = 1};
    Item *document;
    Recipe recipe;
    if (!search_document(&document, &sweep_plan->arena, checker->search, 0, err) ||
        !recipe_read(&recipe, document, &sweep_plan->arena, err) ||
        !placement_choose(&pool->placement, &recipe.parallel, &widest, checker->search->is_planning,
                          &sweep_plan->warnings, err))
        return false;
    Placement *placement = &pool->placement;
    /* Trials are independent, so nothing is faster than a device for each core. */
    if (placement->is_resizable && recipe.parallel.devices.count == SETTING_AUTO) {
        int64_t devices = placement->host_cores / larger(placement->stated_threads, 1);
        placement_resize(placement, (int)smaller(larger(devices, 1), MAX_RANKS));
    }
    placement_warn_of_shared_cores(placement, &sweep_plan->warnings);
    const SweepSettings *settings = &checker->search->settings;
    pool->least_width = (int)settings->trial_devices;
    if (pool->least_width > pool->placement.devices)
        return settings_refuse(
            err, &settings->origin, "trial_devices",
            "it is %d, but the trials share only %s; lower it, or raise parallel.devices",
            pool->least_width, counted(pool->placement.devices, "device").text);
    pool->room = system_memory_bytes() / larger(checker->most_bytes, 1);
    int64_t lanes = smaller(pool->placement.devices / pool->least_width, pool->room);
    pool->lanes = pool->is_exclusive ? 1 : (int)larger(lanes, 1);
    return true;
}

static void list_trials(SweepPlan *sweep_plan, const Search *search)
{
    Arena *arena = &sweep_plan->arena;
    Manifest *manifest = &sweep_plan->manifest;
    *manifest = (Manifest){
        .keys = search->keys,
        .key_count = search->key_count,
        .factor = (int)search->settings.halving.factor,
        .rungs = search->rungs,
        .repeats = search->repeats,
        .trials = ARENA_NEW(arena, Entry, search->trial_count),
        .count = search->trial_count,
    };
    for (int trial = 0; trial < manifest->count; trial++) {
        Entry *entry = &manifest->trials[trial];
        const Item **values = search_values(arena, search, trial);
        entry->name = arena_format(arena, "trial-%0*d", manifest->count > 1000 ? 4 : 3, trial);
        entry->values = ARENA_NEW(arena, const char *, search->key_count);
        for (int i = 0; i < search->key_count; i++)
            entry->values[i] = item_line(arena, values[i]);
    }
    sweep_plan->demands = ARENA_NEW(arena, Demand, manifest->count);
    for (int i = 0; i < search->key_count; i++)
        if (strncmp(search->keys[i], "parallel", strlen("parallel")) == 0 ||
            strcmp(search->keys[i], "data.workers") == 0)
            sweep_plan->pool.is_exclusive = true;
}

static bool sweeps_precision(const Search *search)
{
    for (int i = 0; i < search->key_count; i++)
        if (strcmp(search->keys[i], "train.precision") == 0 ||
            strcmp(search->keys[i], "train") == 0)
            return true;
    return false;
}

static bool is_scored_in_format_1(const char *run)
{
    RunEnding ending;
    folder_read_ending(&ending, run, &(Error){0});
    return ending.format == 1 && (ending.paused || folder_is_finished(run));
}

/* Like a run, a sweep keeps the precision that it began in, whatever its devices are now. */
static void recall_begun_trials(Checker *checker, const char *folder)
{
    SweepPlan *sweep_plan = checker->sweep_plan;
    Error ignored; /* opening the folder reports it */
    if (!manifest_read(&checker->held, &sweep_plan->arena, folder, &ignored))
        checker->held.count = 0;
    for (int trial = 0; trial < sweep_plan->manifest.count; trial++) {
        ScratchArena arena = {0};
        const char *run = folder_file(&arena, folder, sweep_plan->manifest.trials[trial].name);
        const Recipe *saved = session_saved_recipe(&arena, run);
        if (saved && !checker->begun_precision && !sweeps_precision(checker->search))
            checker->begun_precision = arena_format(&sweep_plan->arena, "train.precision=%s",
                                                    precision_names[saved->train.precision]);
        if (saved && saved->loss.label_smoothing > 0 && is_scored_in_format_1(run))
            sweep_plan->has_smoothed_losses = true;
    }
}

bool sweep_plan_make(SweepPlan *sweep_plan, const Search *search, const char *folder, Error *err)
{
    sweep_plan->warnings.arena = &sweep_plan->arena;
    list_trials(sweep_plan, search);
    Checker checker = {sweep_plan, search, .seen = json_object()};
    if (folder && folder_holds_sweep(folder))
        recall_begun_trials(&checker, folder);
    bool made = check_all(&checker, err) &&
                comparability_choose(&sweep_plan->manifest.metric, &checker.comparability,
                                     search->keys, search->key_count, &sweep_plan->arena, err) &&
                choose_pool(&checker, err);
    json_decref(checker.seen);
    if (checker.warning_count > MOST_WARNINGS)
        warnings_add(&sweep_plan->warnings, "%d more are in the trials' logs",
                     checker.warning_count - MOST_WARNINGS);
    return made;
}

void sweep_plan_free(SweepPlan *sweep_plan)
{
    folder_close(&sweep_plan->manifest.folder);
    sweep_inputs_free(&sweep_plan->inputs);
    arena_free(&sweep_plan->arena);
}
