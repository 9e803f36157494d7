#include "data/host_shared.h"

#include <stdlib.h>
#include <string.h>

bool host_shared_obtain(SharedResult *result, const HostShared *host_shared, Work *work,
                        void *subject, Error *err)
{
    *result = (SharedResult){0};
    if ((!host_shared || host_shared->works) && !work(result, subject, err))
        return false;
    result->bytes.data = result->owned;
    if (!host_shared)
        return true;
    bool shared = host_shared->share(&result->bytes, host_shared->context, err);
    free(result->owned);
    result->owned = NULL;
    return shared;
}

bool host_shared_compute(void *value, size_t size, const HostShared *host_shared,
                         bool (*work)(void *subject, Error *err), void *subject, Error *err)
{
    if ((!host_shared || host_shared->works) && !work(subject, err))
        return false;
    Bytes bytes = {value, size};
    if (host_shared && !host_shared->share(&bytes, host_shared->context, err))
        return false;
    memmove(value, bytes.data, size);
    return true;
}
