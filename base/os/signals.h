/* Signals. On Windows, the console's events and process_signal stand in for them, and a handler
 * runs on a thread of its own. */
#pragma once

#include "base/common.h"

#include <pthread.h>
#include <signal.h>

/* `handler` may be SIG_DFL or SIG_IGN. Interrupted system calls start again. */
void signal_handle(int signal, void (*handler)(int signal));
bool signal_is_ignored(int signal);

/* A process that is started meanwhile keeps the signal pending until it unblocks it. */
void signal_block(int signal, bool blocked);

/* Ends this process as the signal does by default. */
void signal_die(int signal);

/* pthread_create, for a thread that no signal reaches but its own faults. */
int thread_create_masked(pthread_t *thread, void *(*work)(void *argument), void *argument);

/* Calls `work`. If it touches a page of a mapped file that cannot be loaded, it is abandoned there
 * and this returns false. */
bool catch_page_errors(void (*work)(void *context), void *context);
