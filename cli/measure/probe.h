/* Short runs of a recipe in child processes, which `scale` and `tune` measure. */
#pragma once

#include "cli/commands/command.h"
#include "cli/measure/pace.h"
#include "cli/measure/trial.h"
#include "train/job/job.h"

/* What a probe may change in the recipe. */
typedef struct Setup {
    int devices;
    int first_device; /* among those of the recipe */
    bool processes;
    int64_t workers; /* SETTING_AUTO for auto */
    int64_t global;
    int64_t micro;
    int threads; /* of each CPU device */
} Setup;

static inline const char *setup_mode(Setup setup)
{
    return setup.processes ? "processes" : "threads";
}

/* Starts zeroed, but for its first two members. */
typedef struct Prober {
    double seconds;     /* of steps in one probe */
    bool keeps_workers; /* Trials then share processes, and so their start and their data. */
    Worker *workers;    /* MAX_RANKS of them, or NULL; a lone probe runs on the first */
    Job job;
    Setup own;           /* the recipe's */
    double step_seconds; /* with that setup, roughly */
    int stated_devices;  /* 1 for auto */
    const char *scratch;
    double samples; /* that all trials have trained on */
} Prober;

/* Checks the recipe, takes --seconds, and times a few steps. Close it after a failure too. */
bool prober_open(Prober *prober, const Arguments *arguments, Error *err);
void prober_close(Prober *prober);

/* The recipe's setup at another batch. Its micro-batch shrinks only where it must, to divide that
 * batch and to give each stated device one. */
Setup prober_setup(const Prober *prober, int64_t global);

/* How many steps of a setup take about `seconds`. */
int64_t prober_steps(const Prober *prober, Setup setup, double seconds);

/* Whether steps are so slow that a probe takes several times what was asked. */
bool prober_is_slow(const Prober *prober);

/* Runs all the setups at once, and gives the mean pace of them. */
bool probe_pace(Pace *pace, Prober *prober, const Setup *setups, int count, Error *err);
/* The same for so many steps, or the fewest that can be timed. */
bool probe_steps(Pace *pace, Prober *prober, const Setup *setups, int count, int64_t steps,
                 Error *err);

/* Trains with some more overrides. Divergence is no failure. The folder lasts until the
 * next probe. */
bool probe_training(const char **folder, Prober *prober, Setup setup, int64_t steps,
                    const char *const *overrides, int count, Error *err);

/* The recipe's group, or its nearest that divides `micro`. */
int64_t prober_norm_group(const Prober *prober, int64_t micro);
