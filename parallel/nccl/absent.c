/* The transport of a build without NCCL's header. */
#include "parallel/transport.h"

static bool never_available(Error *err)
{
    return fail(err, "this build has no NCCL transport; install the CUDA toolkit, cuDNN and NCCL "
                     "with their headers, and build again");
}

const Transport nccl_transport = {.name = "nccl", .available = never_available};
