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
