/* Starting copies of this program, and watching them. */
#pragma once

#include "base/error.h"

/* A path at which this program's own file can be read. */
const char *process_executable(void);

/* Starts this program again with `arguments` and with `variable` ("NAME=value") added to its
 * environment. The child is killed when this process dies, however that happens. */
bool process_start(int *process, char *const *arguments, const char *variable, Error *err);

typedef struct Ending {
    int status; /* as a shell gives it: 128 + N after signal N */
    int signal; /* 0 if it exited by itself */
} Ending;

/* Whether a child has ended. It may be asked about no more after that. */
bool process_ended(Ending *ending, int process);

void process_signal(int process, int signal);

/* "SIGKILL" */
const char *signal_name(int signal);
