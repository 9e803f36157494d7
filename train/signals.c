#include "train/signals.h"

#include "base/os/system.h"

#include <signal.h>
#include <stdatomic.h>

static const int signals[PENDING_SIGNALS] = {
    [PENDING_SAVE] = SIGUSR1,
    [PENDING_HANG_UP] = SIGHUP,
    [PENDING_INTERRUPT] = SIGINT,
    [PENDING_TERMINATE] = SIGTERM,
};

/* Wrappers such as `timeout` deliver one Ctrl-C twice, so a prompt repeat is no second one. */
static const double echo_seconds = 1;

static atomic_uint received;

int signals_number(PendingSignal kind)
{
    return signals[kind];
}

int signals_stop_signal(unsigned pending_signals)
{
    for (int kind = PENDING_TERMINATE; kind > PENDING_SAVE; kind--)
        if (pending_signals & 1U << kind)
            return signals[kind];
    return 0;
}

bool signal_requests_stop(int signal)
{
    return signal == SIGHUP || signal == SIGINT || signal == SIGTERM;
}

static void receive(int signal)
{
    for (int kind = 0; kind < PENDING_SIGNALS; kind++)
        if (signals[kind] == signal)
            received |= 1U << kind;
}

static void receive_impatiently(int number)
{
    static _Atomic double first;
    if (first == 0)
        first = system_seconds();
    if (system_seconds() - first > echo_seconds) {
        signal(number, SIG_DFL);
        raise(number);
    }
    receive(number);
}

static void install_handler(PendingSignal kind, void (*handler)(int))
{
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART};
    sigaction(signals[kind], &action, NULL);
}

void signals_hold(bool held)
{
    sigset_t set;
    sigemptyset(&set);
    for (int kind = 0; kind < PENDING_SIGNALS; kind++)
        sigaddset(&set, signals[kind]);
    pthread_sigmask(held ? SIG_BLOCK : SIG_UNBLOCK, &set, NULL);
}

void signals_accept_saves(void)
{
    install_handler(PENDING_SAVE, receive);
    /* A script's background jobs inherit an ignored SIGINT, and would lose one until training. */
    signal(SIGINT, SIG_DFL);
    signals_hold(false);
}

void signals_accept_stops(bool impatient)
{
    install_handler(PENDING_INTERRUPT, impatient ? receive_impatiently : receive);
    install_handler(PENDING_TERMINATE, receive);
    struct sigaction inherited;
    sigaction(SIGHUP, NULL, &inherited);
    if (inherited.sa_handler != SIG_IGN)
        install_handler(PENDING_HANG_UP, receive);
    /* Ctrl-C also ends a `tee` that reads our output, and the run has yet to save. */
    signal(SIGPIPE, SIG_IGN);
}

unsigned signals_take(void)
{
    return atomic_exchange(&received, 0);
}
