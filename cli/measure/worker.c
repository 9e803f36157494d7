#include "cli/measure/worker.h"

#include "base/os/files.h"
#include "base/os/system.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const double poll_seconds = 0.002;

/* The pipe never blocks, and a worker dies with its parent. */
static bool receive(void *buffer, size_t bytes, int orders, Error *err)
{
    for (size_t received = 0; received < bytes;) {
        ssize_t more = file_read(orders, (char *)buffer + received, bytes - received);
        if (more < 0 && errno == EBADF)
            return fail(err, "a trial's process did not inherit its pipe; use fewer devices");
        if (more > 0)
            received += more;
        else
            system_sleep(poll_seconds);
    }
    return true;
}

static bool redirect_output(const char *log, Error *err)
{
    int output = open(log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    bool done = output >= 0 && dup2(output, STDOUT_FILENO) >= 0 && dup2(output, STDERR_FILENO) >= 0;
    if (!done)
        error_set(err, ERROR_RUN, "cannot write %s: %s", log, strerror(errno));
    if (output >= 0)
        close(output);
    return done;
}

static int serve(Arena *arena, KeptData *kept, int orders, int errors, CommandLine *command)
{
    for (;;) {
        uint32_t size;
        Error err;
        if (!receive(&size, sizeof size, orders, &err))
            return command_fail(&err);
        if (!size)
            return STATUS_DONE;
        char *log = ARENA_NEW(arena, char, size + 1);
        if (!receive(log, size, orders, &err))
            return command_fail(&err);
        char **words = NULL;
        int count = 0;
        for (char *word = log + strlen(log) + 1; word < log + size; word += strlen(word) + 1)
            ARENA_APPEND(arena, words, count, word);
        ARENA_APPEND(arena, words, count, NULL);
        int status =
            redirect_output(log, &err) ? command(count - 1, words, kept) : command_fail(&err);
        if (status != STATUS_DONE || write(errors, &(Error){0}, sizeof(Error)) < 0)
            return status;
    }
}

int worker_serve(const char *descriptor, CommandLine *command)
{
    const char *errors = getenv(ERROR_PIPE);
    if (!errors)
        return command_fail(&(Error){ERROR_INPUT, WORKER_WORD " is for Lockstep's own use"});
    /* Orders stay, since the kept data may point into the one that opened it. */
    ScratchArena arena = {0};
    KeptData kept = {0};
    int status = serve(&arena, &kept, (int)strtol(descriptor, NULL, 10),
                       (int)strtol(errors, NULL, 10), command);
    kept_data_free(&kept);
    return status;
}
