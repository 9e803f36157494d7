#include "cli/measure/probe.h"

#include "base/os/temporary.h"
#include "cli/run/folder.h"
#include "cli/run/session.h"
#include "cli/show/output.h"

#include <inttypes.h>

enum { FEWEST_STEPS = 4, MOST_STEPS = 5000 };

Setup prober_setup(const Prober *prober, int64_t global)
{
    const Setup own = prober->own;
    if (global == own.global)
        return own;
    Setup setup = own;
    setup.global = global;
    setup.micro = largest_divisor(global, smaller(own.micro, global / prober->stated_devices));
    setup.devices = (int)smaller(own.devices, global / setup.micro);
    if (prober->job.placement.backend->devices_are_threads && !prober->job.placement.stated_threads)
        setup.threads = (int)smaller(own.devices * own.threads / setup.devices, MAX_DEVICE_THREADS);
    return setup;
}

int64_t prober_steps(const Prober *prober, Setup setup, double seconds)
{
    double work = (double)setup.global / (setup.devices * setup.threads);
    double own_work = (double)prober->own.global / (prober->own.devices * prober->own.threads);
    double steps = seconds / (prober->step_seconds * work / own_work);
    return larger(FEWEST_STEPS, (int64_t)fmin(steps, MOST_STEPS));
}

bool prober_is_slow(const Prober *prober)
{
    return prober->step_seconds > prober->seconds;
}

int64_t prober_norm_group(const Prober *prober, int64_t micro)
{
    return largest_divisor(micro, prober->job.recipe.batch.norm_group);
}

static void add_devices(Trial *trial, const Placement *placement, Setup setup)
{
    if (placement->backend->devices_are_threads) {
        trial_add(trial, "parallel.devices=%d", setup.devices);
        trial_add(trial, "parallel.threads=%d", setup.threads);
        return;
    }
    const char *list = "";
    for (int i = setup.first_device; i < setup.first_device + setup.devices; i++)
        list = arena_format(&trial->arena, "%s%s%" PRId64, list, *list ? "," : "",
                            placement->ordinals ? placement->ordinals[i] : i);
    trial_add(trial, "parallel.devices=[%s]", list);
}

static const char *folder_of(Prober *prober, int index)
{
    return arena_format(&prober->job.arena, "%s/probe-%d", prober->scratch, index);
}

static void prepare(Trial *trial, Prober *prober, int index, Setup setup, int64_t steps)
{
    static const char *const unwanted[] = {"data.valid=null", "data.test=null",
                                           "train.patience=null", "train.checkpoint_every=never",
                                           "lr.scaling=none"};
    temporary_folder_remove(folder_of(prober, index));
    prober->samples += (double)(steps * setup.global);
    trial_add(trial, "run");
    trial_add(trial, "%s/" FILE_RECIPE, prober->scratch);
    trial_add(trial, "--out=%s", folder_of(prober, index));
    trial_add_all(trial, unwanted, COUNT_OF(unwanted));
    trial_add(trial, "train.duration=%" PRId64 " steps", steps);
    trial_add(trial, "batch.global=%" PRId64, setup.global);
    trial_add(trial, "batch.micro=%" PRId64, setup.micro);
    trial_add(trial, "batch.norm_group=%" PRId64, prober_norm_group(prober, setup.micro));
    trial_add(trial, "parallel.mode=%s", setup_mode(setup));
    add_devices(trial, &prober->job.placement, setup);
    if (setup.workers != SETTING_AUTO)
        trial_add(trial, "data.workers=%" PRId64, setup.workers);
}

static bool start(Trial *trial, Prober *prober, int index, Error *err)
{
    if (trials_stop_signal())
        return fail(err, "stopped by a signal");
    return trial_start(trial, arena_format(&trial->arena, "%s.log", folder_of(prober, index)), err);
}

bool probe_steps(Pace *pace, Prober *prober, const Setup *setups, int count, int64_t steps,
                 Error *err)
{
    /* A rate of 0 does the same work as any other, and cannot diverge. */
    static const char *const timing[] = {"lr.base=0", "--trace"};
    Trial *trials = ARENA_NEW(&prober->job.arena, Trial, count);
    Pace *paces = ARENA_NEW(&prober->job.arena, Pace, count);
    steps = larger(steps, FEWEST_STEPS);
    bool timed = true;
    for (int i = 0; timed && i < count; i++) {
        trials[i].worker = count == 1 ? prober->workers : NULL;
        prepare(&trials[i], prober, i, setups[i], steps);
        trial_add_all(&trials[i], timing, COUNT_OF(timing));
        timed = start(&trials[i], prober, i, err);
    }
    for (int i; timed && (i = trial_wait(trials, count)) >= 0;)
        timed = trial_succeeded(&trials[i], err);
    for (int i = 0; i < count; i++) {
        trial_free(&trials[i]);
        timed = timed && pace_read(&paces[i], folder_of(prober, i), setups[i].devices, steps, err);
    }
    if (timed)
        *pace = pace_mean(paces, count);
    return timed;
}

bool probe_pace(Pace *pace, Prober *prober, const Setup *setups, int count, Error *err)
{
    return probe_steps(pace, prober, setups, count,
                       prober_steps(prober, setups[0], prober->seconds), err);
}

bool probe_training(const char **folder, Prober *prober, Setup setup, int64_t steps,
                    const char *const *overrides, int count, Error *err)
{
    Trial trial = {.worker = prober->workers};
    *folder = folder_of(prober, 0);
    prepare(&trial, prober, 0, setup, steps);
    trial_add_all(&trial, overrides, count);
    bool ended = start(&trial, prober, 0, err) && trial_wait(&trial, 1) == 0 &&
                 (trial_succeeded(&trial, err) || folder_has_diverged(*folder));
    trial_free(&trial);
    return ended;
}

/* Probes start from the resolved recipe, so that the batch is the same on any device count. */
static bool save_recipe(Prober *prober, Error *err)
{
    Arena *arena = &prober->job.arena;
    const char *text = job_recipe_text(arena, &prober->job);
    return temporary_folder_new(&prober->scratch, arena, err) &&
           file_replace(folder_file(arena, prober->scratch, FILE_RECIPE),
                        (Bytes){text, strlen(text)}, err);
}

bool prober_open(Prober *prober, const Arguments *arguments, Error *err)
{
    Job *job = &prober->job;
    if (!option_amount(&prober->seconds, arguments, OPTION_SECONDS, err))
        return false;
    if (!session_place(job, arguments->subject, arguments, NULL, err) || !job_open(job, err))
        return false;
    if (!trials_begin(err) || !save_recipe(prober, err))
        return false;
    output_warnings(&job->warnings);
    if (prober->keeps_workers)
        prober->workers = ARENA_NEW(&job->arena, Worker, MAX_RANKS);
    const BatchSettings *batch = &job->recipe.batch;
    int busy_devices = (int)smaller(job->placement.devices, batch_micro_batches(batch));
    prober->own = (Setup){busy_devices,
                          .processes = job->placement.processes,
                          job->recipe.data.workers,
                          batch->global,
                          batch->micro,
                          job->placement.threads};
    prober->stated_devices = (int)larger(job->recipe.parallel.devices.count, 1);
    Pace pace;
    if (!probe_steps(&pace, prober, &prober->own, 1, FEWEST_STEPS, err))
        return false;
    prober->step_seconds = pace.seconds;
    return true;
}

void prober_close(Prober *prober)
{
    if (prober->workers)
        workers_dismiss(prober->workers, MAX_RANKS);
    temporary_folder_remove(prober->scratch);
    job_free(&prober->job);
}
