#include "cli/measure/trial.h"

#include "base/os/system.h"
#include "base/shape.h"
#include "cli/commands/command.h"
#include "cli/measure/worker.h"
#include "parallel/mpi/load.h"
#include "train/signals.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

static const double poll_seconds = 0.002;

static int stop_signal;
static unsigned unsent_signals;

bool trials_begin(Error *err)
{
    Launcher launcher = launcher_find();
    if (launcher.size > 1)
        return refuse(err, "%s started %d tasks, but this command starts its own runs; start one",
                      launcher.name, launcher.size);
    signals_accept_saves();
    signals_accept_stops(true);
    return true;
}

int trials_stop_signal(void)
{
    unsent_signals |= signals_take();
    if (signals_stop_signal(unsent_signals))
        stop_signal = signals_stop_signal(unsent_signals);
    return stop_signal;
}

int trials_fail(const Error *err)
{
    if (!trials_stop_signal())
        return command_fail(err);
    fprintf(stderr, "stopped by %s\n", signal_name(stop_signal));
    return STATUS_SIGNALLED + stop_signal;
}

void trial_add_all(Trial *trial, const char *const *words, int count)
{
    for (int i = 0; i < count; i++)
        trial_add(trial, "%s", words[i]);
}

/* `arguments` end with NULL. */
static bool start_process(int *process, int *error_pipe, char *const *arguments, const char *log,
                          Error *err)
{
    int output = open(log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (output < 0)
        return fail(err, "cannot write %s: %s", log, strerror(errno));
    int errors[2];
    if (!process_pipe(errors)) {
        close(output);
        return fail(err, "cannot start a process: %s", strerror(errno));
    }
    ShortText variable = short_text(ERROR_PIPE "=%d", errors[1]);
    int child;
    signals_hold(true);
    bool started = process_start(&child, arguments, variable.text, output, err);
    signals_hold(false);
    close(output);
    close(errors[1]);
    *process = started ? child : 0;
    *error_pipe = errors[0];
    return started;
}

/* Its process has ended, or never began. */
static void worker_forget(Worker *worker)
{
    if (worker->order_pipe)
        close(worker->order_pipe);
    if (worker->error_pipe)
        close(worker->error_pipe);
    *worker = (Worker){0};
}

static bool worker_start(Worker *worker, const char *log, Error *err)
{
    worker_forget(worker);
    int orders[2];
    if (!process_pipe(orders))
        return fail(err, "cannot start a process: %s", strerror(errno));
    worker->order_pipe = orders[1];
    int inherited = dup(orders[0]); /* as the end to read from itself is not */
    ShortText number = short_text("%d", inherited);
    char *arguments[] = {process_invocation_name(), (char[]){WORKER_WORD}, number.text, NULL};
    bool started = inherited >= 0
                       ? start_process(&worker->process, &worker->error_pipe, arguments, log, err)
                       : fail(err, "cannot start a process: %s", strerror(errno));
    close(orders[0]);
    if (inherited >= 0)
        close(inherited);
    return started;
}

/* The pipe is empty, and has room for any order. It fails only if the worker has died. */
static bool worker_send(const Worker *worker, const char *order, uint32_t size)
{
    return write(worker->order_pipe, &size, sizeof size) == sizeof size &&
           (!size || write(worker->order_pipe, order, size) == (ssize_t)size);
}

void workers_dismiss(Worker *workers, int count)
{
    for (Worker *worker = workers; worker < workers + count; worker++) {
        if (worker->process && !worker_send(worker, "", 0))
            process_signal(worker->process, SIGKILL);
        while (worker->process && !process_ended(&(Ending){0}, worker->process))
            system_sleep(poll_seconds);
        worker_forget(worker);
    }
}

static bool start_on_worker(Trial *trial, char *const *arguments, const char *log, Error *err)
{
    Worker *worker = trial->worker;
    if ((!worker->process || process_ended(&(Ending){0}, worker->process)) &&
        !worker_start(worker, log, err))
        return false;
    char *order = NULL;
    uint32_t size = 0;
    for (const char *word = log; word; word = *arguments++)
        for (size_t i = 0, length = strlen(word); i <= length; i++)
            ARENA_APPEND(&trial->arena, order, size, word[i]);
    trial->process = worker->process;
    if (!worker_send(worker, order, size))
        process_signal(worker->process, SIGKILL);
    return true;
}

bool trial_start(Trial *trial, const char *log, Error *err)
{
    char **arguments = ARENA_NEW(&trial->arena, char *, trial->word_count + 2);
    arguments[0] = process_invocation_name();
    for (int i = 0; i < trial->word_count; i++)
        arguments[i + 1] = trial->words[i];
    return trial->worker ? start_on_worker(trial, arguments, log, err)
                         : start_process(&trial->process, &trial->error_pipe, arguments, log, err);
}

static bool has_ended(Trial *trial)
{
    Worker *worker = trial->worker;
    bool has_exited = process_ended(&trial->ending, trial->process);
    bool has_succeeded = false;
    int errors = worker ? worker->error_pipe : trial->error_pipe;
    for (Error sent; read(errors, &sent, sizeof sent) == sizeof sent;) {
        trial->reported = sent;
        has_succeeded = !*sent.message;
    }
    if (has_succeeded)
        trial->ending = (Ending){.status = STATUS_DONE};
    if (has_exited && worker)
        worker_forget(worker);
    return has_exited || has_succeeded;
}

static void forward_signals(const Trial *trials, int count)
{
    trials_stop_signal();
    for (int request = 0; request < PENDING_SIGNALS; request++)
        for (int i = 0; i < count; i++)
            if (trials[i].process && unsent_signals & 1U << request)
                process_signal(trials[i].process, signals_number(request));
    unsent_signals = 0;
}

int trial_wait(Trial *trials, int count)
{
    for (;; system_sleep(poll_seconds)) {
        forward_signals(trials, count);
        bool any_runs = false;
        for (int i = 0; i < count; i++) {
            if (trials[i].process && has_ended(&trials[i])) {
                trials[i].process = 0;
                return i;
            }
            any_runs = any_runs || trials[i].process;
        }
        if (!any_runs)
            return -1;
    }
}

bool trial_succeeded(const Trial *trial, Error *err)
{
    Ending ending = trial->ending;
    if (!ending.signal && ending.status > STATUS_SIGNALLED)
        return fail(err, "it was stopped by %s", signal_name(ending.status - STATUS_SIGNALLED));
    if (ending.status == STATUS_DONE)
        return true;
    process_describe_ending(ending, err);
    if (ending.signal)
        return false;
    err->kind = ending.status == STATUS_WRONG_INPUT ? ERROR_INPUT : ERROR_RUN;
    /* The last error that it reported, if any, says more. */
    const char *message = trial->reported.message;
    if (*message)
        error_set(err, err->kind, "%.*s", (int)strcspn(message, "\n"), message);
    return false;
}

bool trial_run(Trial *trial, const char *log, Error *err)
{
    if (!trial_start(trial, log, err))
        return false;
    trial_wait(trial, 1);
    return trial_succeeded(trial, err);
}

void trial_free(Trial *trial)
{
    if (trial->process) {
        process_signal(trial->process, SIGKILL);
        trial_wait(trial, 1);
    }
    if (trial->error_pipe)
        close(trial->error_pipe);
    arena_free(&trial->arena);
    *trial = (Trial){0};
}
