#include "cli/sweep/resume.h"

#include "cli/sweep/manifest.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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

int sweep_resume(const Arguments *arguments)
{
    Arena arena = {0};
    Arguments again;
    Error err;
    int status = recall_command(&again, &arena, arguments, &err) ? sweep_command.perform(&again)
                                                                 : command_fail(&err);
    arena_free(&arena);
    return status;
}
