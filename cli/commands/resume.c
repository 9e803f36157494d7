#include "cli/sweep/resume.h"
#include "cli/run/folder.h"
#include "cli/run/location.h"
#include "cli/run/training.h"
#include "cli/sweep/leaderboard.h"

#include <sys/stat.h>

static bool work(Session *session, Error *err)
{
    const char *folder = session->arguments->subject;
    const char *out = session->arguments->option[OPTION_OUT];
    Destination destination =
        out ? (Destination){out, .extended = folder} : (Destination){folder, .must_continue = true};
    return training_run(session, destination, err);
}

static bool is_same_folder(const char *one, const char *other)
{
    struct stat a;
    struct stat b;
    return stat(one, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

/* Whether `out` holds a run that extends the one in `folder`. If that cannot be told, opening `out`
 * reports why. */
static bool holds_extension(const char *out, const char *folder)
{
    Arena arena = {0};
    const char *parent = folder_has(out, FILE_RECIPE) ? location_parent(&arena, out) : NULL;
    bool holds = parent && is_same_folder(parent, folder);
    arena_free(&arena);
    return holds;
}

static int perform(const Arguments *given)
{
    if (folder_holds_sweep(given->subject))
        return sweep_resume(given);
    /* So that the command that began an extension also continues it. */
    Arguments arguments = *given;
    const char *out = arguments.option[OPTION_OUT];
    if (out && holds_extension(out, arguments.subject)) {
        arguments.subject = out;
        arguments.option[OPTION_OUT] = NULL;
    }
    Error err;
    if (!folder_check_resumable(arguments.subject, &err))
        return session_refuse(&err);
    return session_run_folder(&arguments, work);
}

const Command resume_command = {
    .name = "resume",
    .usage = "DIR [KEY=VALUE...] [--out NEW] [--steps N] [--trace] [--profile]",
    .summary = "Continues a run from its newest good checkpoint, or a sweep.",
    .details = "Any `parallel` settings give the weights of the unbroken run. A change that would\n"
               "alter them is refused.\n\n"
               "  --out NEW   go on in a new folder, where train.duration and lr may change\n"
               "  --steps N   pause after step N, with a checkpoint and a validation\n"
               "  --trace     write a timeline of each device's steps, trace.json, for Perfetto\n"
               "  --profile   time each operator beside its floor, and write profile.json\n",
    .subject = "a run folder",
    .takes_overrides = true,
    .options = BIT(OPTION_OUT) | BIT(OPTION_STEPS) | BIT(OPTION_TRACE) | BIT(OPTION_PROFILE),
    .perform = perform,
};
