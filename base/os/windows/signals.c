/* A signal is an event of the console, or a named event that the parent sets. */
#include "base/os/signals.h"

#include "base/os/parallel_for.h"
#include "base/os/process.h"
#include "base/os/windows/win32.h"
#include "base/shape.h"

static const int sendable[] = {SIGHUP, SIGINT, SIGUSR1, SIGTERM};

static void (*_Atomic handlers[NSIG])(int signal);

void signal_handle(int signal, void (*handler)(int signal))
{
    handlers[signal] = handler;
}

bool signal_is_ignored(int signal)
{
    return handlers[signal] == SIG_IGN;
}

void signal_die(int signal)
{
    _exit((int)KILLED_BY(signal));
}

static void deliver(int signal)
{
    void (*handler)(int) = handlers[signal];
    if (handler == SIG_DFL)
        signal_die(signal);
    else if (handler != SIG_IGN)
        handler(signal);
}

static BOOL WINAPI on_console_event(DWORD event)
{
    if (event == CTRL_C_EVENT || event == CTRL_BREAK_EVENT) {
        deliver(SIGINT);
        return TRUE;
    }
    deliver(event == CTRL_CLOSE_EVENT ? SIGHUP : SIGTERM);
    /* Windows ends the process when this returns, or else after five seconds. */
    Sleep(INFINITE);
    return TRUE;
}

void signals_begin(void)
{
    SetConsoleCtrlHandler(on_console_event, TRUE);
    /* An ignored Ctrl-C is inherited. */
    SetConsoleCtrlHandler(NULL, FALSE);
}

static HANDLE open_event(HANDLE process, int signal)
{
    ShortText name = short_text("lockstep-%lu-signal-%d", GetProcessId(process), signal);
    return CreateEventA(NULL, FALSE, FALSE, name.text);
}

/* The process gets handles that it never learns of, so the events last as long as it does. */
void signals_prepare(HANDLE process)
{
    for (int i = 0; i < COUNT_OF(sendable); i++)
        DuplicateHandle(GetCurrentProcess(), open_event(process, sendable[i]), process,
                        &(HANDLE){0}, 0, FALSE, DUPLICATE_SAME_ACCESS | DUPLICATE_CLOSE_SOURCE);
}

void process_signal(int process, int signal)
{
    if (signal == SIGKILL) {
        TerminateProcess(LongToHandle(process), KILLED_BY(SIGKILL));
        return;
    }
    HANDLE event = open_event(LongToHandle(process), signal);
    SetEvent(event);
    CloseHandle(event);
}

static void *await_signals(void *unused)
{
    HANDLE events[COUNT_OF(sendable)];
    for (int i = 0; i < COUNT_OF(sendable); i++)
        events[i] = open_event(GetCurrentProcess(), sendable[i]);
    for (DWORD i; (i = WaitForMultipleObjects(COUNT_OF(events), events, FALSE, INFINITE)) <
                  COUNT_OF(events);)
        deliver(sendable[i]);
    return unused;
}

static void start_listening(void)
{
    thread_start(NULL, await_signals, NULL, &(Error){0});
}

/* Every process starts with its events unheard, and there is never a reason to go back. */
void signal_block(int signal, bool blocked)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)signal;
    if (!blocked)
        pthread_once(&once, start_listening);
}

int thread_create_masked(pthread_t *thread, void *(*work)(void *argument), void *argument)
{
    return pthread_create(thread, NULL, work, argument);
}

int signal_of_exit_code(DWORD code)
{
    const DWORD first_exception = 0xC0000000;
    switch (code) {
    case STATUS_CONTROL_C_EXIT:
        return SIGINT;
    case STATUS_IN_PAGE_ERROR:
        return SIGBUS;
    case STATUS_ILLEGAL_INSTRUCTION:
        return SIGILL;
    case STATUS_INTEGER_DIVIDE_BY_ZERO:
        return SIGFPE;
    case STATUS_ACCESS_VIOLATION:
    case STATUS_STACK_OVERFLOW:
        return SIGSEGV;
    default:
        if (code > KILLED_BY(0) && code < KILLED_BY(NSIG))
            return (int)(code - KILLED_BY(0));
        return code >= first_exception ? SIGABRT : 0;
    }
}

const char *signal_name(int signal)
{
#define NAME(signal) [signal] = #signal
    static const char *const names[NSIG] = {
        NAME(SIGHUP),  NAME(SIGINT),  NAME(SIGILL),  NAME(SIGBUS),  NAME(SIGFPE),
        NAME(SIGKILL), NAME(SIGUSR1), NAME(SIGSEGV), NAME(SIGTERM), NAME(SIGABRT)};
    return signal >= 0 && signal < NSIG && names[signal] ? names[signal] : "an unknown signal";
}

typedef struct Escape {
    CONTEXT registers;
    volatile bool is_taken;
} Escape;

static _Thread_local Escape *escape;

static LONG WINAPI on_exception(EXCEPTION_POINTERS *exception)
{
    if (exception->ExceptionRecord->ExceptionCode != EXCEPTION_IN_PAGE_ERROR || !escape)
        return EXCEPTION_CONTINUE_SEARCH;
    escape->is_taken = true;
    *exception->ContextRecord = escape->registers;
    return EXCEPTION_CONTINUE_EXECUTION;
}

static void handle_exceptions(void)
{
    AddVectoredExceptionHandler(TRUE, on_exception);
}

bool catch_page_errors(void (*work)(void *context), void *context)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, handle_exceptions);
    Escape here;
    here.is_taken = false;
    escape = &here;
    RtlCaptureContext(&here.registers); /* returns a second time after an error */
    if (!here.is_taken)
        work(context);
    escape = NULL;
    return !here.is_taken;
}
