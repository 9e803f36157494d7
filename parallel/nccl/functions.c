#include "parallel/nccl/functions.h"

#include <stdlib.h>

struct Nccl nccl;

static int version_code(void)
{
    int version = 0;
    nccl.ncclGetVersion(&version);
    return version;
}

ShortText nccl_version_text(void)
{
    return short_text("NCCL %.32s", library_version(version_code()).text);
}

static bool check_version(Error *err)
{
    if (version_code() < NCCL_VERSION(2, 14, 0))
        return fail(err, "%s has no non-blocking communicators", nccl_version_text().text);
    return true;
}

bool nccl_load(Error *err)
{
#define SYMBOL(function) LIBRARY_SYMBOL(nccl, function)
    static const Symbol symbols[] = {NCCL_FUNCTIONS(SYMBOL)};
    static Library library = {
        .file = "libnccl.so.2",
        .remedy = "install NCCL 2.14 or later, or add its folder to LD_LIBRARY_PATH",
        .symbols = symbols,
        .symbol_count = COUNT_OF(symbols),
        .check_version = check_version,
    };
    return library_load(&library, err);
}

void nccl_describe(Facts *facts)
{
    Error err;
    if (nccl_load(&err))
        facts_add_library(facts, "NCCL", library_version(version_code()).text, nccl.ncclGetVersion);
    else
        facts_add_lack(facts, "NCCL", err.message);
}

bool nccl_check(ncclResult_t status, const char *function, Error *err)
{
    if (status == ncclSuccess || status == ncclInProgress)
        return true;
    const char *detail = nccl.ncclGetLastError(NULL);
    error_set(err, ERROR_RUN, "%s: %s%s%s", function, nccl.ncclGetErrorString(status),
              *detail ? ": " : "", detail);
    /* NCCL maps its peers' memory, which a device cgroup forbids: NVIDIA/nccl issue 1948. */
    if (status == ncclUnhandledCudaError && getenv("SLURM_JOB_ID"))
        error_append(err, "if Slurm hides the tasks' GPUs from each other, as --gpus-per-task and "
                          "--gpu-bind do, ask for them with --gpus-per-node alone");
    return fail_remedy(err,
                       "NCCL_DEBUG=INFO shows more, and parallel.transport=host (mpi across hosts) "
                       "gives the same result without NCCL");
}
