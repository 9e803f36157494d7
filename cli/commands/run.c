#include "cli/run/training.h"

static bool work(Session *session, Error *err)
{
    const char *const *option = session->arguments->option;
    Destination destination = {option[OPTION_OUT], .may_continue = option[OPTION_RESUME] != NULL};
    return training_run(session, destination, err);
}

static int perform(const Arguments *arguments)
{
    if (!arguments->option[OPTION_RESUME] || arguments->option[OPTION_OUT])
        return session_run(arguments, arguments->subject, work);
    Error err;
    error_set(&err, ERROR_INPUT, "--resume needs --out, the folder to start or continue in");
    return session_refuse(&err);
}

const Command run_command = {
    .name = "run",
    .usage = "RECIPE [KEY=VALUE...] [--out DIR] [--resume] [--steps N] [--trace] [--profile]",
    .summary = "Trains a recipe into a run folder.",
    .details =
        "SIGINT, SIGTERM and SIGHUP save a checkpoint and stop; SIGUSR1 saves and goes on.\n\n"
        "  --out DIR   a new or empty folder; by default, a new one under runs/\n"
        "  --resume    if DIR holds this run, continue it: for jobs that are requeued\n"
        "  --steps N   pause after step N, with a checkpoint and a validation\n"
        "  --trace     write a timeline of each device's steps, trace.json, for Perfetto\n"
        "  --profile   time each operator beside its roofline, and write profile.json\n",
    .subject = "a recipe",
    .takes_overrides = true,
    .options = {[OPTION_OUT] = true,
                [OPTION_RESUME] = true,
                [OPTION_STEPS] = true,
                [OPTION_TRACE] = true,
                [OPTION_PROFILE] = true},
    .perform = perform,
};
