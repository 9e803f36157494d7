#include "base/os/isolation.h"

#include "base/os/process.h"
#include "base/os/system.h"

#include <ctype.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static const double poll_seconds = 0.005;
/* A process that is stuck in a driver may outlast even SIGKILL. */
static const double dying_seconds = 5;

/* False if the child makes no progress within the timeout. */
static bool await_end(Ending *ending, int child, Isolation isolation)
{
    StallClock clock = {0};
    for (; !process_ended(ending, child); system_sleep(poll_seconds)) {
        if (isolation.on_poll)
            isolation.on_poll(isolation.context);
        unsigned progress = isolation.progress ? *isolation.progress : 0;
        if (stall_seconds(&clock, progress) > isolation.timeout_seconds)
            return false;
    }
    return true;
}

static void append_output_tail(Error *err, int output)
{
    char words[320];
    int64_t most = sizeof words - 1;
    ssize_t count = pread(output, words, most, larger(lseek(output, 0, SEEK_END) - most, 0));
    for (ssize_t i = 0; i < count; i++)
        if (!isprint((unsigned char)words[i]))
            words[i] = ' ';
    while (count > 0 && words[count - 1] == ' ')
        count--;
    if (count > 0)
        error_append(err, "it printed: %.*s", (int)count, words);
}

static Fate watch(int child, Isolation isolation, Error *err)
{
    Ending ending;
    if (!await_end(&ending, child, isolation)) {
        process_signal(child, SIGKILL);
        await_end(&ending, child, (Isolation){.timeout_seconds = dying_seconds});
        error_set(err, ERROR_RUN, "nothing happened for %g s", isolation.timeout_seconds);
        return FATE_HUNG;
    }
    if (ending.status == ISOLATION_RETURNED)
        return FATE_RETURNED;
    process_describe_ending(ending, err);
    return FATE_CRASHED;
}

Fate isolate(Isolation isolation, Error *err)
{
    fflush(NULL);
    int child;
    int output = -1;
    bool started = isolation_start(&child, &output, isolation, err);
    Fate fate = started ? watch(child, isolation, err) : FATE_CRASHED;
    if (started && fate != FATE_RETURNED)
        append_output_tail(err, output);
    if (output >= 0)
        close(output);
    return fate;
}
