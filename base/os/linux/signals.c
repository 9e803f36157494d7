#include "base/os/signals.h"

#include <setjmp.h>

static _Thread_local sigjmp_buf *escape;
static struct sigaction previous_bus_action;

void signal_handle(int signal, void (*handler)(int signal))
{
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART};
    sigaction(signal, &action, NULL);
}

bool signal_is_ignored(int signal)
{
    struct sigaction action;
    return sigaction(signal, NULL, &action) == 0 && action.sa_handler == SIG_IGN;
}

void signal_block(int signal, bool blocked)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, signal);
    pthread_sigmask(blocked ? SIG_BLOCK : SIG_UNBLOCK, &set, NULL);
}

void signal_die(int signal)
{
    signal_handle(signal, SIG_DFL);
    raise(signal);
}

/* The thread inherits the mask, so no signal can reach it even as it starts. */
int thread_create_masked(pthread_t *thread, void *(*work)(void *argument), void *argument)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    sigdelset(&all, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int cause = pthread_create(thread, NULL, work, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return cause;
}

static void on_bus_error(int number, siginfo_t *info, void *context)
{
    (void)context;
    if (escape && info->si_code == BUS_ADRERR)
        siglongjmp(*escape, 1);
    sigaction(number, &previous_bus_action, NULL);
    raise(number);
}

static void handle_bus_errors(void)
{
    struct sigaction action = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO};
    sigaction(SIGBUS, &action, &previous_bus_action);
}

bool catch_page_errors(void (*work)(void *context), void *context)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, handle_bus_errors);
    sigjmp_buf here;
    /* The jump restores no mask, since saving one would cost every call a system call. */
    if (sigsetjmp(here, false)) {
        escape = NULL;
        signal_block(SIGBUS, false);
        return false;
    }
    escape = &here;
    work(context);
    escape = NULL;
    return true;
}
