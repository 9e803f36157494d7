/* Runs this program as a child with its output in a log, for the commands that try several runs. A
 * child that crashes takes nothing else with it, and none outlives this process. */
#pragma once

#include "base/arena.h"
#include "base/os/process.h"

/* The parent's side of a worker (worker.h). A zeroed one has no process yet. */
typedef struct Worker {
    int process;
    int order_pipe;
    int error_pipe;
} Worker;

/* Ends their processes, which have no trials, and leaves them zeroed. */
void workers_dismiss(Worker *workers, int count);

/* A zeroed Trial has no words yet, and is not running. */
typedef struct Trial {
    Arena arena;
    char **words;
    int word_count;
    Worker *worker; /* optional: to run it in place of a process of its own */
    int error_pipe; /* without one, reads what the child passes to error_report; or 0 */
    int process;    /* 0 unless it is running */
    Error reported; /* the last such error */
    Ending ending;
} Trial;

/* Call this before the first trial. From then on SIGINT, SIGTERM, SIGHUP and SIGUSR1 go to the
 * trials that are waited for. Refuses to go on as one of several tasks of mpirun or srun. */
bool trials_begin(Error *err);

/* SIGINT, SIGTERM or SIGHUP once one has come, and otherwise 0. Start no more trials after that. */
int trials_stop_signal(void);

/* Prints a failure and gives its exit status, or that of the signal if one has come. */
int trials_fail(const Error *err);

/* Add to the command line after "lockstep": "run", a recipe, "seed=3", "--out=DIR". */
#define trial_add(trial, ...)                                          \
    ARENA_APPEND(&(trial)->arena, (trial)->words, (trial)->word_count, \
                 arena_format(&(trial)->arena, __VA_ARGS__))
void trial_add_all(Trial *trial, const char *const *words, int count);

/* Both standard streams are appended to the file `log`. */
bool trial_start(Trial *trial, const char *log, Error *err);

/* Waits until one of those that are running ends, and gives its index; -1 if none is running. */
int trial_wait(Trial *trials, int count);

/* Whether it exited with status 0. If not, the error is its own message or else how it ended, and
 * is ERROR_INPUT after status 2. */
bool trial_succeeded(const Trial *trial, Error *err);

/* Starts it, waits, and says whether it succeeded. */
bool trial_run(Trial *trial, const char *log, Error *err);

/* Kills it if it still runs, and leaves it zeroed. */
void trial_free(Trial *trial);
