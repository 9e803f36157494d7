#include "data/image/scratch.h"

#include "base/shape.h"

#include <stdlib.h>

bool scratch_reserve(ImageScratch *scratch, int64_t bytes, Error *err)
{
    if (bytes <= scratch->capacity)
        return true;
    free(scratch->data);
    /* The spare quarter keeps slowly rising sizes from allocating every time. */
    int64_t capacity = bytes + bytes / 4;
    scratch->data = malloc(capacity);
    scratch->capacity = scratch->data ? capacity : 0;
    return scratch->data || fail_memory(err, "no memory for a buffer of %s; lower data.workers",
                                        bytes_text(bytes).text);
}
