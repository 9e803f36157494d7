/* A child process that runs one trial after another, so that they pay for its start and their data
 * once. It outlives only a trial that succeeds: the one after any other gets a new process.
 *
 * An order comes down a pipe: its size as a uint32_t, then the log's path and the command line,
 * each word ending in a zero. An Error without a message on the error pipe reports success. */
#pragma once

#include "cli/run/session.h"

/* Started as `lockstep --worker DESCRIPTOR`. */
#define WORKER_WORD "--worker"

typedef int CommandLine(int count, char **words, KeptData *kept_data);

/* Passes each order's command line to `command`, until one fails or an order is empty. Returns the
 * exit status. */
int worker_serve(const char *descriptor, CommandLine *command);
