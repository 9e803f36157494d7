#include "data/mapping.h"

#include "base/os/extensions.h"

#include <xxhash.h>

/* A multiple of any page size. */
enum { WINDOW_BYTES = 1 << 20 };

void mapping_forget(const MappedFile *file, Range bytes)
{
    /* A fault also maps some pages before its own. */
    int64_t first = larger(bytes.first / WINDOW_BYTES - 1, 0) * WINDOW_BYTES;
    pages_release(file->bytes + first, bytes.first + bytes.count - first);
}

bool mapping_hash_file(uint64_t *hash, const char *path, Error *err)
{
    ScopedFile file = {0};
    if (!file_map(&file, path, err))
        return false;
    int64_t size = (int64_t)file.size;
    *hash = XXH3_64bits_withSeed(&size, sizeof size, *hash);
    for (int64_t first = 0; first < size; first += WINDOW_BYTES) {
        Range window = {first, smaller(WINDOW_BYTES, size - first)};
        *hash = XXH3_64bits_withSeed(file.bytes + first, window.count, *hash);
        mapping_forget(&file, window);
    }
    return true;
}
