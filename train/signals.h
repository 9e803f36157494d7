/* What signals ask of a run. A request travels with the next step's sum, so all ranks act on it
 * after the same step. */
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

int signals_number(PendingSignal request);

/* The signal that asks to stop, of some requests with a bit each; 0 if none does. */
int signals_stop_signal(unsigned pending_signals);
bool signal_requests_stop(int signal);

/* Keeps these signals waiting. A process started meanwhile inherits that, and so loses none. */
void signals_hold(bool held);

/* Makes SIGUSR1 a request, and ends any hold. */
void signals_accept_saves(void);

/* Makes the others requests too, but SIGHUP not under nohup. With `impatient`, a second SIGINT ends
 * the process. */
void signals_accept_stops(bool impatient);

/* A bit for each request that this process has received since the last call. */
unsigned signals_take(void);
