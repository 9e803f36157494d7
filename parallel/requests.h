/* What signals ask of a run. A request travels with the next step's sum, so all ranks act on it
 * after the same step. */
#pragma once

#include <stdbool.h>

typedef enum Request {
    REQUEST_SAVE,      /* SIGUSR1: save and go on */
    REQUEST_INTERRUPT, /* SIGINT: save and stop */
    REQUEST_TERMINATE, /* SIGTERM: likewise */
    REQUEST_COUNT,
} Request;

int request_signal(Request request);

/* Keeps these signals waiting. A process started meanwhile inherits that, and so loses none. */
void requests_hold(bool held);

/* Makes SIGUSR1 a request, and ends any hold. */
void requests_accept_saves(void);

/* Makes SIGINT and SIGTERM requests too. With `impatient`, a second SIGINT ends the process. */
void requests_accept_stops(bool impatient);

/* A bit for each request that this process has received since the last call. */
unsigned requests_take(void);
