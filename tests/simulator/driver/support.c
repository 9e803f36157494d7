/* Reports, settings and the driver's error names. */
#include "tests/simulator/simulator.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

_Thread_local const char *sim_call = "start-up";

static void report(const char *format, va_list arguments)
{
    char message[1024];
    vsnprintf(message, sizeof message, format, arguments);
    fprintf(stderr, "CUDA simulator: %s: %s\n", sim_call, message);
}

void sim_report(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    report(format, arguments);
    va_end(arguments);
}

void sim_abort(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    report(format, arguments);
    va_end(arguments);
    abort();
}

void *sim_allocate(size_t bytes)
{
    void *memory = calloc(1, bytes ? bytes : 1);
    if (!memory)
        sim_abort("the host has no room for %zu bytes", bytes);
    return memory;
}

/* Unchecked, because shared memory is poisoned together with the red zones between its arrays. */
__attribute__((no_sanitize("address"))) void sim_poison(void *memory, size_t bytes)
{
    uint32_t *words = memory;
    for (size_t i = 0; i < bytes / sizeof *words; i++)
        words[i] = SIM_POISON;
}

uint64_t sim_setting(const char *variable, uint64_t fallback)
{
    const char *text = getenv(variable);
    if (!text)
        return fallback;
    char *end;
    uint64_t value = strtoull(text, &end, 10);
    if (*text < '0' || *text > '9' || *end)
        sim_abort("%s is \"%s\", which is not a whole number", variable, text);
    return value;
}

uint64_t sim_seed(void)
{
    return sim_setting("LOCKSTEP_SIM_SEED", 0);
}

typedef struct Meaning {
    CUresult status;
    const char *name;
    const char *text;
} Meaning;

#define MEANING(status, text) {status, #status, text},

static const Meaning meanings[] = {
    /* clang-format off */
    MEANING(CUDA_SUCCESS, "no error")
    MEANING(CUDA_ERROR_INVALID_VALUE, "invalid argument")
    MEANING(CUDA_ERROR_OUT_OF_MEMORY, "out of memory")
    MEANING(CUDA_ERROR_NOT_INITIALIZED, "initialization error")
    MEANING(CUDA_ERROR_NO_DEVICE, "no CUDA-capable device is detected")
    MEANING(CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal")
    MEANING(CUDA_ERROR_INVALID_IMAGE, "device kernel image is invalid")
    MEANING(CUDA_ERROR_INVALID_CONTEXT, "invalid device context")
    MEANING(CUDA_ERROR_INVALID_HANDLE, "invalid resource handle")
    MEANING(CUDA_ERROR_ILLEGAL_STATE, "not possible in the present state")
    MEANING(CUDA_ERROR_NOT_FOUND, "named symbol not found")
    MEANING(CUDA_ERROR_NOT_READY, "device not ready")
    MEANING(CUDA_ERROR_CONTEXT_IS_DESTROYED, "context is destroyed")
    MEANING(CUDA_ERROR_NOT_SUPPORTED, "operation not supported")
    MEANING(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "not permitted while capturing")
    MEANING(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier error spoiled the capture")
    MEANING(CUDA_ERROR_STREAM_CAPTURE_MERGE, "two captures would merge")
    MEANING(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "the capture began in another stream")
    MEANING(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "the capture has unjoined work")
    MEANING(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "dependency on uncaptured work")
    MEANING(CUDA_ERROR_CAPTURED_EVENT, "the event was last recorded in a capture")
    MEANING(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "the capture began on another thread")
    /* clang-format on */
};

static Meaning meaning_of(CUresult status)
{
    for (int i = 0; i < SIM_COUNT(meanings); i++)
        if (meanings[i].status == status)
            return meanings[i];
    return (Meaning){status, NULL, NULL};
}

CUresult cuGetErrorName(CUresult status, const char **name)
{
    *name = meaning_of(status).name;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult status, const char **text)
{
    *text = meaning_of(status).text;
    return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
