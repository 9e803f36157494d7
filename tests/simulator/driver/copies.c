/* Asynchronous copies and fills. Host memory is touched when the copy runs, not when it is queued.
 */
#include "tests/simulator/driver/driver.h"

#include <string.h>

/* Each end is in host memory or, where that pointer is NULL, on the device. */
typedef struct Copy {
    void *host_to;
    const void *host_from;
    Span to, from;
} Copy;

typedef struct Fill {
    Span to;
    unsigned char value;
} Fill;

static bool run_copy(void *arguments)
{
    const Copy *copy = arguments;
    const void *host = copy->host_to ? copy->host_to : copy->host_from;
    if (host && !memory_is_pinned(host, copy->to.bytes))
        sim_abort("the pinned memory was freed before the copy ran");
    memcpy(copy->host_to ? copy->host_to : span_resolve(copy->to),
           copy->host_from ? copy->host_from : span_resolve(copy->from), copy->to.bytes);
    return true;
}

static bool run_fill(void *arguments)
{
    const Fill *fill = arguments;
    memset(span_resolve(fill->to), fill->value, fill->to.bytes);
    return true;
}

static CUresult check_end(const void *host, Span span, const char *name)
{
    if (!host)
        return span_check(span, driver_context->gpu, 1, name) ? CUDA_SUCCESS
                                                              : CUDA_ERROR_INVALID_VALUE;
    REQUIRE(memory_is_pinned(host, span.bytes), CUDA_ERROR_INVALID_VALUE,
            "%s (%zu bytes) is not within pinned memory, so the copy would not be asynchronous",
            name, span.bytes);
    return CUDA_SUCCESS;
}

static CUresult submit_copy(CUstream stream, Copy copy)
{
    TRY(handle_check_current(stream, HANDLE_STREAM));
    if (!copy.to.bytes)
        return CUDA_SUCCESS;
    TRY(check_end(copy.host_to, copy.to, "the destination"));
    TRY(check_end(copy.host_from, copy.from, "the source"));
    if (span_overlaps(copy.to, copy.from))
        sim_abort("the source and the destination overlap");
    return stream_submit(stream, (Task){run_copy, &copy, sizeof copy, false});
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream)
{
    ENTER(NEEDS_CONTEXT);
    return submit_copy(stream, (Copy){NULL, from, {to, bytes}, {0, bytes}});
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    ENTER(NEEDS_CONTEXT);
    return submit_copy(stream, (Copy){to, NULL, {0, bytes}, {from, bytes}});
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    ENTER(NEEDS_CONTEXT);
    return submit_copy(stream, (Copy){NULL, NULL, {to, bytes}, {from, bytes}});
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream)
{
    ENTER(NEEDS_CONTEXT);
    TRY(handle_check_current(stream, HANDLE_STREAM));
    if (!bytes)
        return CUDA_SUCCESS;
    Fill fill = {{to, bytes}, value};
    TRY(check_end(NULL, fill.to, "the destination"));
    return stream_submit(stream, (Task){run_fill, &fill, sizeof fill, false});
}
