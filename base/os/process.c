#include "base/os/process.h"

#include "base/os/files.h"

#include <errno.h>
#include <libgen.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

uint64_t process_fingerprint(void)
{
    return file_fingerprint(process_file());
}

bool process_neighbour(const char **path, Arena *arena, const char *name, Error *err)
{
    char program[PATH_MAX];
    if (!realpath(process_file(), program))
        return fail(err, "cannot find this program's file: %s", strerror(errno));
    *path = arena_format(arena, "%s/%s", dirname(program), name);
    return true;
}

void process_describe_ending(Ending ending, Error *err)
{
    if (ending.signal)
        error_set(err, ERROR_RUN, "its process was killed by %s%s", signal_name(ending.signal),
                  ending.signal == SIGKILL ? ", as happens when the host runs out of memory" : "");
    else
        error_set(err, ERROR_RUN, "its process exited with status %d", ending.status);
}
