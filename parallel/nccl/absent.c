/* The transport of a build without NCCL's header. */
#include "parallel/transport.h"

static bool never_available(Error *err)
{
    return fail(err, "this build has no NCCL transport; install the CUDA toolkit, cuDNN and NCCL "
                     "with their headers, and build again");
}

static void describe_absence(Facts *facts)
{
    Error err;
    never_available(&err);
    facts_add_lack(facts, "NCCL", err.message);
}

const Transport nccl_transport = {
    .name = "nccl", .available = never_available, .describe = describe_absence};
