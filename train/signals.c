#include "train/signals.h"

#include "base/os/signals.h"
#include "base/os/system.h"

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
    if (system_seconds() - first > echo_seconds)
        signal_die(number);
    receive(number);
}

void signals_hold(bool held)
{
    for (int kind = 0; kind < PENDING_SIGNALS; kind++)
        signal_block(signals[kind], held);
}

void signals_accept_saves(void)
{
    signal_handle(SIGUSR1, receive);
    /* A script's background jobs inherit an ignored SIGINT, and would lose one until training. */
    signal_handle(SIGINT, SIG_DFL);
    signals_hold(false);
}

void signals_accept_stops(bool impatient)
{
    signal_handle(SIGINT, impatient ? receive_impatiently : receive);
    signal_handle(SIGTERM, receive);
    if (!signal_is_ignored(SIGHUP))
        signal_handle(SIGHUP, receive);
    /* Ctrl-C also ends a `tee` that reads our output, and the run has yet to save. */
    signal_handle(SIGPIPE, SIG_IGN);
}

unsigned signals_take(void)
{
    return atomic_exchange(&received, 0);
}
