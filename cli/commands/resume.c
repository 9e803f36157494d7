#include "cli/run/location.h"
#include "cli/run/training.h"
#include "cli/sweep/manifest.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

static bool work(Session *session, Error *err)
{
    const char *folder = session->arguments->subject;
    const char *out = session->arguments->option[OPTION_OUT];
    Destination destination =
        out ? (Destination){out, .extended = folder} : (Destination){folder, .must_continue = true};
    return training_run(session, destination, err);
}

/* Whether `out` holds a run that extends the one in `folder`. If that cannot be told, opening `out`
 * reports why. */
static bool holds_extension(const char *out, const char *folder)
{
    ScratchArena arena = {0};
    const char *parent = folder_has(out, FILE_RECIPE) ? location_parent(&arena, out) : NULL;
    return parent && folders_are_same(parent, folder);
}

static bool recall_command(Arguments *again, Arena *arena, const Arguments *arguments, Error *err)
{
    const char *folder = arguments->subject;
    if (arguments->option[OPTION_OUT] || arguments->option[OPTION_STEPS] ||
        arguments->option[OPTION_TRACE] || arguments->option[OPTION_PROFILE])
        return refuse(err, "%s is a sweep, which is resumed without options; or name one trial",
                      folder);
    Manifest manifest;
    char *absolute = ARENA_NEW(arena, char, PATH_MAX);
    if (!manifest_read(&manifest, arena, folder, err))
        return false;
    manifest_relocate(&manifest, arena);
    if (!realpath(folder, absolute) || chdir(manifest.directory) != 0)
        return refuse(err,
                      "cannot enter %s, where the sweep was begun: %s; give its `lockstep sweep` "
                      "command again, with --out %s",
                      manifest.directory, strerror(errno), folder);
    *again = (Arguments){arguments->whole, manifest.recipe, .option[OPTION_OUT] = absolute};
    for (int i = 0; i < manifest.override_count; i++)
        ARENA_APPEND(arena, again->overrides, again->override_count, manifest.overrides[i]);
    for (int i = 0; i < arguments->override_count; i++)
        ARENA_APPEND(arena, again->overrides, again->override_count, arguments->overrides[i]);
    return true;
}

/* Resuming a sweep gives its command again, with any further overrides. */
static int resume_sweep(const Arguments *arguments)
{
    ScratchArena arena = {0};
    Arguments again;
    Error err;
    return recall_command(&again, &arena, arguments, &err) ? sweep_command.perform(&again)
                                                           : command_fail(&err);
}

static int perform(const Arguments *given)
{
    if (folder_holds_sweep(given->subject))
        return resume_sweep(given);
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
               "  --out NEW   go on in a new folder, where lr, train.duration and train.patience\n"
               "              may change\n"
               "  --steps N   pause after step N, with a checkpoint and a validation\n"
               "  --trace     write a timeline of each device's steps, trace.json, for Perfetto\n"
               "  --profile   time each operator beside its roofline, and write profile.json\n",
    .subject = "a run folder",
    .takes_overrides = true,
    .options = {[OPTION_OUT] = true,
                [OPTION_STEPS] = true,
                [OPTION_TRACE] = true,
                [OPTION_PROFILE] = true},
    .perform = perform,
};
