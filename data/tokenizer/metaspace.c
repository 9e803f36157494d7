#include "data/tokenizer/metaspace.h"

#include "base/containers/reserve.h"
#include "base/magic.h"

#include <string.h>

enum { MARK_BYTES = sizeof METASPACE - 1 };

size_t metaspace_unmark(uint8_t *out, Bytes text)
{
    const uint8_t *bytes = text.data;
    size_t size = 0;
    for (size_t at = 0; at < text.size;) {
        bool is_mark =
            text.size - at >= MARK_BYTES && memcmp(bytes + at, METASPACE, MARK_BYTES) == 0;
        out[size++] = is_mark ? ' ' : bytes[at];
        at += is_mark ? MARK_BYTES : 1;
    }
    return size;
}

bool metaspace_normalize(NormalText *normal, Metaspace metaspace, Bytes text, bool prepends,
                         Error *err)
{
    if (!RESERVE(normal->bytes, normal->capacity, text.size + 1, err))
        return false;
    bool is_spaced = bytes_start_with(text, " ") || bytes_start_with(text, METASPACE);
    size_t prefix = prepends && (metaspace.is_normalizer || !is_spaced);
    normal->bytes[0] = ' ';
    normal->size = prefix + metaspace_unmark(normal->bytes + prefix, text);
    return true;
}
