/* The transport of a build without NCCL's header. */
#include "base/os/platform.h"
#include "parallel/transport.h"

static bool never_available(Error *err)
{
    return fail(err, "this build has no NCCL transport; " NCCL_REMEDY);
}

static void describe_absence(Facts *facts)
{
    Error err;
    never_available(&err);
    facts_add_lack(facts, "NCCL", err.message);
}

const Transport nccl_transport = {
    .name = "nccl", .available = never_available, .describe = describe_absence};
