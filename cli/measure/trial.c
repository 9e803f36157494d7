#include "cli/measure/trial.h"

#include "base/os/system.h"
#include "cli/commands/command.h"
#include "parallel/mpi/load.h"
#include "train/signals.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

static const double poll_seconds = 0.005;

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

bool trial_start(Trial *trial, const char *log, Error *err)
{
    char **arguments = ARENA_NEW(&trial->arena, char *, trial->word_count + 2);
    arguments[0] = process_invocation_name();
    for (int i = 0; i < trial->word_count; i++)
        arguments[i + 1] = trial->words[i];
    int output = open(log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (output < 0)
        return fail(err, "cannot write %s: %s", log, strerror(errno));
    int errors[2];
    if (!process_pipe(errors)) {
        close(output);
        return fail(err, "cannot start a process: %s", strerror(errno));
    }
    const char *variable = arena_format(&trial->arena, ERROR_PIPE "=%d", errors[1]);
    int process;
    signals_hold(true);
    bool started = process_start(&process, arguments, variable, output, err);
    signals_hold(false);
    close(output);
    close(errors[1]);
    trial->process = started ? process : 0;
    trial->error_pipe = errors[0];
    return started;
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
            if (trials[i].process && process_ended(&trials[i].ending, trials[i].process)) {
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
    for (Error sent; read(trial->error_pipe, &sent, sizeof sent) == sizeof sent;)
        error_set(err, err->kind, "%.*s", (int)strcspn(sent.message, "\n"), sent.message);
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
