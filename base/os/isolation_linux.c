#include "base/os/isolation.h"

#include "base/os/process.h"
#include "base/os/shared_memory.h"
#include "base/os/system.h"

#include <ctype.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

/* Not 0, which a library that gives up might exit with. */
enum { STATUS_RETURNED = 77 };

static const double poll_seconds = 0.005;
/* A process that is stuck in a driver may outlast even SIGKILL. */
static const double dying_seconds = 5;

bool isolation_share(void **memory, size_t bytes, Error *err)
{
    *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    return *memory != MAP_FAILED ||
           fail_memory(err, "cannot make shared memory: %s", strerror(errno));
}

static _Noreturn void be_child(Isolation isolation, pid_t parent, int output)
{
    if (dup2(output, STDOUT_FILENO) < 0 || dup2(output, STDERR_FILENO) < 0 ||
        prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)
        _exit(1);
    isolation.work(isolation.context);
    _exit(STATUS_RETURNED);
}

/* Naps are counted in place of time, so that suspending both processes is no hang. */
static bool await_end(Ending *ending, int child, Isolation isolation)
{
    const atomic_uint *progress = isolation.progress;
    unsigned seen = 0;
    for (int64_t naps = 0; !process_ended(ending, child); naps++) {
        if (isolation.on_poll)
            isolation.on_poll(isolation.context);
        if (progress && *progress != seen) {
            seen = *progress;
            naps = 0;
        }
        if ((double)naps * poll_seconds > isolation.timeout_seconds)
            return false;
        system_sleep(poll_seconds);
    }
    return true;
}

static void append_last_words(Error *err, int output)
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
    if (ending.status == STATUS_RETURNED)
        return FATE_RETURNED;
    if (ending.signal)
        error_set(err, ERROR_RUN, "the process died of %s", signal_name(ending.signal));
    else
        error_set(err, ERROR_RUN, "the process exited with status %d", ending.status);
    return FATE_CRASHED;
}

Fate isolate(Isolation isolation, Error *err)
{
    int output;
    if (!shared_file_new(&output, err))
        return FATE_CRASHED;
    /* An ignored SIGCHLD, if inherited, would make the child vanish with its status. */
    signal(SIGCHLD, SIG_DFL);
    fflush(NULL);
    pid_t parent = getpid();
    pid_t child = fork();
    if (child == 0)
        be_child(isolation, parent, output);
    Fate fate = FATE_CRASHED;
    if (child < 0)
        error_set(err, ERROR_RUN, "cannot start a process: %s", strerror(errno));
    else
        fate = watch(child, isolation, err);
    if (fate != FATE_RETURNED)
        append_last_words(err, output);
    close(output);
    return fate;
}
