#include "data/commons.h"

#include <stdlib.h>

bool commons_obtain(Product *product, const Commons *commons, Work *work, void *subject, Error *err)
{
    *product = (Product){0};
    if ((!commons || commons->works) && !work(product, subject, err))
        return false;
    product->bytes.data = product->owned;
    if (!commons)
        return true;
    bool shared = commons->share(&product->bytes, commons->context, err);
    free(product->owned);
    product->owned = NULL;
    return shared;
}

bool commons_obtain_hash(uint64_t *hash, const Commons *commons, Hashing *work, void *subject,
                         Error *err)
{
    *hash = 0;
    if ((!commons || commons->works) && !work(hash, subject, err))
        return false;
    Bytes bytes = {hash, sizeof *hash};
    if (commons && !commons->share(&bytes, commons->context, err))
        return false;
    *hash = *(const uint64_t *)bytes.data;
    return true;
}
