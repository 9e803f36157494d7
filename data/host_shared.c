#include "data/host_shared.h"

#include <stdlib.h>

bool host_shared_obtain(SharedResult *product, const HostShared *host_shared, Work *work,
                        void *subject, Error *err)
{
    *product = (SharedResult){0};
    if ((!host_shared || host_shared->works) && !work(product, subject, err))
        return false;
    product->bytes.data = product->owned;
    if (!host_shared)
        return true;
    bool shared = host_shared->share(&product->bytes, host_shared->context, err);
    free(product->owned);
    product->owned = NULL;
    return shared;
}

bool host_shared_obtain_hash(uint64_t *hash, const HostShared *host_shared, Hashing *work,
                             void *subject, Error *err)
{
    *hash = 0;
    if ((!host_shared || host_shared->works) && !work(hash, subject, err))
        return false;
    Bytes bytes = {hash, sizeof *hash};
    if (host_shared && !host_shared->share(&bytes, host_shared->context, err))
        return false;
    *hash = *(const uint64_t *)bytes.data;
    return true;
}
