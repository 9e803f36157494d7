/* A process is known by its handle, which has 32 bits that count. */
#include "base/os/process.h"

#include "base/os/extensions.h"
#include "base/os/windows/win32.h"

#include <string.h>

enum { STATUS_SIGNALLED = 128, STREAMS = 3, MOST_INHERITED = 1024 };

/* The C library must not expand wildcards: an argument may be a pattern or a text. */
int _dowildcard = 0; // NOLINT(bugprone-reserved-identifier)

static UINT console_code_page;

static void restore_console(void)
{
    fflush(NULL);
    SetConsoleOutputCP(console_code_page);
}

static void prepare_streams(void)
{
    for (int stream = 0; stream < STREAMS; stream++) {
        setmode(stream, O_BINARY);
        DWORD mode;
        if (stream != STDIN_FILENO && GetConsoleMode(descriptor_handle(stream), &mode))
            SetConsoleMode(descriptor_handle(stream), mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
    }
    console_code_page = GetConsoleOutputCP();
    if (console_code_page != CP_UTF8 && SetConsoleOutputCP(CP_UTF8))
        atexit(restore_console);
}

void process_begin(void)
{
    prepare_streams();
    /* lockstep.manifest asks for it. Without it, arguments and variables would be garbled. */
    if (GetACP() != CP_UTF8) {
        error_report(&(Error){.message = "this needs Windows 10 of May 2019, or a later one"});
        exit(EXIT_FAILURE);
    }
    /* A failure must end the process, and not wait for a click. */
    SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX);
    /* No DLL comes from the current folder, which may hold downloaded data. */
    SetDllDirectoryA("");
    if (!getenv("HOME") && getenv("USERPROFILE"))
        _putenv_s("HOME", getenv("USERPROFILE"));
    /* Recipes use it, and only Linux's shells set it. */
    char folder[PATH_MAX];
    if (getcwd(folder, sizeof folder))
        _putenv_s("PWD", folder);
    signals_begin();
    isolation_resume();
}

const char *process_file(void)
{
    return library_file_of(&console_code_page);
}

const char *process_descriptor_path(Arena *arena, int descriptor)
{
    char path[PATH_MAX];
    /* No file has the second name. */
    return handle_path(path, descriptor_handle(descriptor)) ? arena_format(arena, "%s", path)
                                                            : "<a drive without a letter>";
}

bool process_is_descriptor_path(const char *path)
{
    (void)path;
    return false;
}

/* Quotes each argument so that the child's C library finds it again. Backslashes are doubled only
 * before a quote. */
static char *command_line(Arena *arena, char *const *arguments)
{
    char *line = NULL;
    size_t length = 0;
    for (; *arguments; arguments++) {
        ARENA_APPEND(arena, line, length, '"');
        for (const char *at = *arguments; *at; at++) {
            char next = at[strspn(at, "\\")];
            if (next == '"' || next == '\0')
                ARENA_APPEND(arena, line, length, '\\');
            ARENA_APPEND(arena, line, length, *at);
        }
        ARENA_APPEND(arena, line, length, '"');
        ARENA_APPEND(arena, line, length, arguments[1] ? ' ' : '\0');
    }
    return line;
}

/* How the C library hands descriptors to a child, in STARTUPINFO's reserved bytes. */
#pragma pack(push, 1)
typedef struct Inheritance {
    int count;
    bool is_open[MOST_INHERITED];
    HANDLE handles[MOST_INHERITED];
} Inheritance;
#pragma pack(pop)

static Inheritance inheritable_descriptors(void)
{
    Inheritance inheritance = {.count = MOST_INHERITED};
    for (int descriptor = 0; descriptor < MOST_INHERITED; descriptor++) {
        HANDLE handle = descriptor < STREAMS ? INVALID_HANDLE_VALUE : descriptor_handle(descriptor);
        DWORD flags;
        bool is_inherited = handle != INVALID_HANDLE_VALUE &&
                            GetHandleInformation(handle, &flags) && flags & HANDLE_FLAG_INHERIT;
        inheritance.is_open[descriptor] = is_inherited;
        inheritance.handles[descriptor] = is_inherited ? handle : INVALID_HANDLE_VALUE;
    }
    return inheritance;
}

static HANDLE inheritable_copy(int descriptor)
{
    HANDLE copy = NULL;
    HANDLE self = GetCurrentProcess();
    if ((intptr_t)descriptor_handle(descriptor) > 0)
        DuplicateHandle(self, descriptor_handle(descriptor), self, &copy, 0, TRUE,
                        DUPLICATE_SAME_ACCESS);
    return copy;
}

/* Its processes are killed when its one handle closes, which is when this process dies. */
static HANDLE children_job(void)
{
    static HANDLE job;
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION limits = {.BasicLimitInformation.LimitFlags =
                                                       JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE};
    if (!job) {
        job = CreateJobObjectW(NULL, NULL);
        SetInformationJobObject(job, JobObjectExtendedLimitInformation, &limits, sizeof limits);
    }
    return job;
}

/* The child is in the job from its birth, and is suspended. */
static bool create(PROCESS_INFORMATION *child, Arena *arena, char *line, int output, Error *err)
{
    Inheritance inheritance = inheritable_descriptors();
    STARTUPINFOEXA startup = {
        .StartupInfo = {
            .cb = sizeof startup,
            .dwFlags = STARTF_USESTDHANDLES,
            .cbReserved2 = sizeof inheritance,
            .lpReserved2 = (BYTE *)&inheritance,
            .hStdInput = inheritable_copy(STDIN_FILENO),
            .hStdOutput = inheritable_copy(output < 0 ? STDOUT_FILENO : output),
            .hStdError = inheritable_copy(output < 0 ? STDERR_FILENO : output),
        }};
    SIZE_T bytes = 0;
    InitializeProcThreadAttributeList(NULL, 1, 0, &bytes);
    startup.lpAttributeList = arena_allocate(arena, bytes);
    HANDLE job = children_job();
    bool started =
        InitializeProcThreadAttributeList(startup.lpAttributeList, 1, 0, &bytes) &&
        UpdateProcThreadAttribute(startup.lpAttributeList, 0, PROC_THREAD_ATTRIBUTE_JOB_LIST, &job,
                                  sizeof job, NULL, NULL) &&
        CreateProcessA(process_file(), line, NULL, NULL, TRUE,
                       CREATE_SUSPENDED | EXTENDED_STARTUPINFO_PRESENT, NULL, NULL,
                       &startup.StartupInfo, child);
    if (!started)
        error_set(err, ERROR_RUN, "cannot start a process: %s", win32_error_text());
    DeleteProcThreadAttributeList(startup.lpAttributeList);
    CloseHandle(startup.StartupInfo.hStdInput);
    CloseHandle(startup.StartupInfo.hStdOutput);
    CloseHandle(startup.StartupInfo.hStdError);
    return started;
}

bool process_start(int *process, char *const *arguments, const char *variable, int output,
                   Error *err)
{
    ScratchArena arena = {0};
    /* getenv reads the C library's copy, which this leaves alone. */
    char *value = variable ? arena_format(&arena, "%s", variable) : NULL;
    const char *name = string_split(&value, "=");
    if (name)
        SetEnvironmentVariableA(name, value);
    PROCESS_INFORMATION child;
    bool started = create(&child, &arena, command_line(&arena, arguments), output, err);
    if (name)
        SetEnvironmentVariableA(name, getenv(name));
    if (!started)
        return false;
    signals_prepare(child.hProcess);
    ResumeThread(child.hThread);
    CloseHandle(child.hThread);
    *process = HandleToLong(child.hProcess);
    return true;
}

bool process_pipe(int ends[2])
{
    enum { PIPE_BYTES = 1 << 16 };
    if (_pipe(ends, PIPE_BYTES, O_BINARY | O_CLOEXEC) != 0)
        return false;
    for (int i = 0; i < 2; i++)
        SetNamedPipeHandleState(descriptor_handle(ends[i]), &(DWORD){PIPE_NOWAIT}, NULL, NULL);
    return SetHandleInformation(descriptor_handle(ends[1]), HANDLE_FLAG_INHERIT,
                                HANDLE_FLAG_INHERIT) ||
           !win32_fail();
}

char *process_invocation_name(void)
{
    return __argv[0];
}

/* Windows lists a process under its file's name. */
void process_take_name(void)
{
}

bool process_ended(Ending *ending, int process)
{
    HANDLE handle = LongToHandle(process);
    DWORD code;
    if (WaitForSingleObject(handle, 0) != WAIT_OBJECT_0 || !GetExitCodeProcess(handle, &code))
        return false;
    CloseHandle(handle);
    ending->signal = signal_of_exit_code(code);
    ending->status = ending->signal ? STATUS_SIGNALLED + ending->signal : (int)code;
    return true;
}

bool process_exists(int id)
{
    HANDLE handle = OpenProcess(SYNCHRONIZE, FALSE, id);
    bool is_running = handle && WaitForSingleObject(handle, 0) == WAIT_TIMEOUT;
    CloseHandle(handle);
    return is_running;
}
