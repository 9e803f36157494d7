/* Signals that ask a run to save or stop. A pending signal is all-reduced with the next step's
 * statistics, so all ranks act on it after the same step. */
#pragma once

#include <stdbool.h>

typedef enum PendingSignal {
    PENDING_SAVE,      /* SIGUSR1: save and go on */
    PENDING_HANG_UP,   /* SIGHUP: save and stop */
    PENDING_INTERRUPT, /* SIGINT: likewise */
    PENDING_TERMINATE, /* SIGTERM: likewise */
    PENDING_SIGNALS,
    PENDING_TIMER = PENDING_SIGNALS, /* train.checkpoint_minutes have passed: save and go on */
} PendingSignal;

/* SIGUSR1 for PENDING_SAVE, and so on. */
int signals_number(PendingSignal kind);

/* The signal that asks to stop, given a bit for each PendingSignal; 0 if none does. */
int signals_stop_signal(unsigned pending_signals);
bool signal_requests_stop(int signal);

/* Blocks these signals. A process started meanwhile inherits that, and so loses none. */
void signals_hold(bool held);

/* Installs the handler for SIGUSR1, and unblocks all these signals. */
void signals_accept_saves(void);

/* Installs the other handlers, except for SIGHUP under nohup. With `impatient`, a second SIGINT
 * ends the process. */
void signals_accept_stops(bool impatient);

/* A bit for each PendingSignal that this process has received since the last call. */
unsigned signals_take(void);
