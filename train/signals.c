#include "train/signals.h"

#include "base/os/system.h"

#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>

static const int signals[PENDING_SIGNALS] = {
    [PENDING_SAVE] = SIGUSR1,
    [PENDING_HANG_UP] = SIGHUP,
    [PENDING_INTERRUPT] = SIGINT,
    [PENDING_TERMINATE] = SIGTERM,
};

/* Wrappers such as `timeout` deliver one Ctrl-C twice, so a prompt repeat is no second one. */
static const double echo_seconds = 1;

static atomic_uint received;

int signals_number(PendingSignal request)
{
    return signals[request];
}

int signals_stop_signal(unsigned pending_signals)
{
    for (int request = PENDING_TERMINATE; request > PENDING_SAVE; request--)
        if (pending_signals & 1U << request)
            return signals[request];
    return 0;
}

bool signal_requests_stop(int signal)
{
    return signal == SIGHUP || signal == SIGINT || signal == SIGTERM;
}

static void receive(int signal)
{
    for (int request = 0; request < PENDING_SIGNALS; request++)
        if (signals[request] == signal)
            received |= 1U << request;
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

static void accept_request(PendingSignal request, void (*handler)(int))
{
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART};
    sigaction(signals[request], &action, NULL);
}

void signals_hold(bool held)
{
    sigset_t set;
    sigemptyset(&set);
    for (int request = 0; request < PENDING_SIGNALS; request++)
        sigaddset(&set, signals[request]);
    pthread_sigmask(held ? SIG_BLOCK : SIG_UNBLOCK, &set, NULL);
}

void signals_accept_saves(void)
{
    accept_request(PENDING_SAVE, receive);
    /* A script's background jobs inherit an ignored SIGINT, and would lose one until training. */
    signal(SIGINT, SIG_DFL);
    signals_hold(false);
}

void signals_accept_stops(bool impatient)
{
    accept_request(PENDING_INTERRUPT, impatient ? receive_impatiently : receive);
    accept_request(PENDING_TERMINATE, receive);
    struct sigaction inherited;
    sigaction(SIGHUP, NULL, &inherited);
    if (inherited.sa_handler != SIG_IGN)
        accept_request(PENDING_HANG_UP, receive);
    /* Ctrl-C also ends a `tee` that reads our output, and the run has yet to save. */
    signal(SIGPIPE, SIG_IGN);
}

unsigned signals_take(void)
{
    return atomic_exchange(&received, 0);
}
