/* What signals ask of a run. A request travels with the next step's sum, so all ranks act on it
 * after the same step. */
#pragma once

#include <stdbool.h>

typedef enum Request {
    REQUEST_SAVE,      /* SIGUSR1: save and go on */
    REQUEST_HANG_UP,   /* SIGHUP: save and stop */
    REQUEST_INTERRUPT, /* SIGINT: likewise */
    REQUEST_TERMINATE, /* SIGTERM: likewise */
    REQUEST_SIGNALS,
    REQUEST_TIMER = REQUEST_SIGNALS, /* train.checkpoint_minutes have passed: save and go on */
} Request;

int request_signal(Request request);

/* The signal that asks to stop, of some requests with a bit each; 0 if none does. */
int requests_stop_signal(unsigned requests);
bool signal_requests_stop(int signal);

/* Keeps these signals waiting. A process started meanwhile inherits that, and so loses none. */
void requests_hold(bool held);

/* Makes SIGUSR1 a request, and ends any hold. */
void requests_accept_saves(void);

/* Makes the others requests too, but SIGHUP not under nohup. With `impatient`, a second SIGINT ends
 * the process. */
void requests_accept_stops(bool impatient);

/* A bit for each request that this process has received since the last call. */
unsigned requests_take(void);
