#include "cli/folder.h"
#include "cli/sweep/resume.h"
#include "cli/sweep/standings.h"
#include "cli/training.h"

static bool work(Session *session, Error *err)
{
    const char *folder = session->arguments->subject;
    const char *out = session->arguments->option[OPTION_OUT];
    Destination destination =
        out ? (Destination){out, .extended = folder} : (Destination){folder, .must_continue = true};
    return training_run(session, destination, err);
}

static int perform(const Arguments *arguments)
{
    if (folder_holds_sweep(arguments->subject))
        return sweep_resume(arguments);
    Error err;
    if (!folder_check_resumable(arguments->subject, &err))
        return session_refuse(&err);
    return session_run_folder(arguments, work);
}

const Command resume_command = {
    .name = "resume",
    .usage = "DIR [KEY=VALUE...] [--out NEW] [--steps N] [--trace] [--profile]",
    .summary = "Continues a run from its newest good checkpoint, or a sweep.",
    .details = "Any `parallel` settings give the weights of the unbroken run. A change that would\n"
               "alter them is refused.\n\n"
               "  --out NEW   go on in a new folder, where train.duration may be longer\n"
               "  --steps N   pause after step N, with a checkpoint and a validation\n"
               "  --trace     write a timeline of each device's steps, trace.json, for Perfetto\n"
               "  --profile   time each operator beside its floor, and write profile.json\n",
    .subject = "a run folder",
    .takes_overrides = true,
    .options = BIT(OPTION_OUT) | BIT(OPTION_STEPS) | BIT(OPTION_TRACE) | BIT(OPTION_PROFILE),
    .perform = perform,
};
