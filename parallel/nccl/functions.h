/* NCCL, as a table. */
#pragma once

#include "base/facts.h"
#include "base/os/library.h"

#include <nccl.h>

#define NCCL_FUNCTIONS(X)     \
    X(ncclGetVersion)         \
    X(ncclGetErrorString)     \
    X(ncclGetLastError)       \
    X(ncclGetUniqueId)        \
    X(ncclCommInitRankConfig) \
    X(ncclCommGetAsyncError)  \
    X(ncclCommAbort)          \
    X(ncclCommFinalize)       \
    X(ncclCommDestroy)        \
    X(ncclGroupStart)         \
    X(ncclGroupEnd)           \
    X(ncclAllReduce)          \
    X(ncclReduceScatter)      \
    X(ncclSend)               \
    X(ncclRecv)               \
    X(ncclAllGather)

extern struct Nccl {
    NCCL_FUNCTIONS(LIBRARY_MEMBER)
} nccl;

bool nccl_load(Error *err);
void nccl_describe(Facts *facts);

/* "NCCL 2.28.9" */
ShortText nccl_version_text(void);

/* ncclInProgress is no failure. */
bool nccl_check(ncclResult_t status, const char *function, Error *err);

#define NCCL(err, function, ...) nccl_check(nccl.function(__VA_ARGS__), #function, err)
