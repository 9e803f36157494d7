#include "base/containers/reserve.h"

#include <stdlib.h>
#include <string.h>

enum { FIRST_CAPACITY = 64 };

bool reserve_grow(void *items, size_t *capacity, size_t count, size_t item_bytes, Error *err)
{
    size_t wanted = larger((int64_t)count, larger(2 * (int64_t)*capacity, FIRST_CAPACITY));
    void *address;
    memcpy(&address, items, sizeof address);
    void *grown = realloc(address, wanted * item_bytes);
    if (!grown)
        return fail_memory(err, "cannot get %zu bytes of memory", wanted * item_bytes);
    memcpy(items, &grown, sizeof grown);
    *capacity = wanted;
    return true;
}
