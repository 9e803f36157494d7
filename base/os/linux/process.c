#include "base/os/linux/process.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { STATUS_CANNOT_START = 127, STATUS_SIGNALLED = 128 };

static const char executable[] = "/proc/self/exe";
static const char descriptors[] = "/proc/self/fd/";

void process_begin(void)
{
    /* A write past a file size limit should fail as one to a full disk does. */
    signal(SIGXFSZ, SIG_IGN);
    /* Otherwise a file that we open could take the number of a closed stream, and be
     * printed into. */
    int descriptor;
    do
        descriptor = open("/dev/null", O_RDWR);
    while (descriptor >= 0 && descriptor <= STDERR_FILENO);
    if (descriptor >= 0)
        close(descriptor);
}

const char *process_file(void)
{
    return executable;
}

const char *process_descriptor_path(Arena *arena, int descriptor)
{
    return arena_format(arena, "%s%d", descriptors, descriptor);
}

bool process_is_descriptor_path(const char *path)
{
    return strncmp(path, descriptors, strlen(descriptors)) == 0;
}

bool process_fork(int *process, int output, Error *err)
{
    /* An ignored SIGCHLD, if inherited, would make children vanish with their status. */
    signal(SIGCHLD, SIG_DFL);
    pid_t parent = getpid();
    *process = fork();
    if (*process != 0)
        return *process > 0 || fail(err, "cannot start a process: %s", strerror(errno));
    /* CUDA may have started, so the child makes nothing but system calls here. */
    if (output >= 0 && (dup2(output, STDOUT_FILENO) < 0 || dup2(output, STDERR_FILENO) < 0))
        _exit(STATUS_CANNOT_START);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)
        _exit(STATUS_CANNOT_START);
    return true;
}

bool process_start(int *process, char *const *arguments, const char *variable, int output,
                   Error *err)
{
    size_t count = 0;
    while (environ[count])
        count++;
    char **environment = calloc(count + 2, sizeof *environment);
    if (!environment)
        return fail_memory(err, "no memory to start a process");
    environment[0] = (char *)variable;
    memcpy(environment + (variable != NULL), environ, count * sizeof *environment);

    bool started = process_fork(process, output, err);
    if (started && *process == 0) {
        execve(executable, arguments, environment);
        _exit(STATUS_CANNOT_START);
    }
    free(environment);
    return started;
}

bool process_pipe(int ends[2])
{
    return pipe2(ends, O_NONBLOCK) == 0 && fcntl(ends[0], F_SETFD, FD_CLOEXEC) == 0;
}

char *process_invocation_name(void)
{
    return program_invocation_name;
}

void process_take_name(void)
{
    prctl(PR_SET_NAME, program_invocation_short_name);
}

bool process_ended(Ending *ending, int process)
{
    int status;
    if (waitpid(process, &status, WNOHANG) != process)
        return false;
    ending->signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    ending->status = ending->signal ? STATUS_SIGNALLED + ending->signal : WEXITSTATUS(status);
    return true;
}

void process_signal(int process, int signal)
{
    kill(process, signal);
}

bool process_exists(int id)
{
    return kill(id, 0) == 0;
}

const char *signal_name(int signal)
{
    static _Thread_local char name[16];
    if (sigabbrev_np(signal))
        snprintf(name, sizeof name, "SIG%s", sigabbrev_np(signal));
    else
        snprintf(name, sizeof name, "signal %d", signal);
    return name;
}
