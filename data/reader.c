#include "data/reader.h"

#include <inttypes.h>
#include <stdlib.h>

const char *const reader_names[] = {"idx", "npy", "synthetic", NULL};
const Reader *const readers[] = {&idx_reader, &npy_reader, &synthetic_reader};

_Static_assert(COUNT_OF(reader_names) == COUNT_OF(readers) + 1, "each reader has a name");

void mention_locate(Error *err, Mention mention)
{
    error_prefix(err, "%s", mention.name);
    settings_locate(err, mention.origin, mention.key);
}

bool samples_reserve(Samples *samples, int64_t count, Error *err)
{
    samples->count = count;
    samples->labels = calloc(count, sizeof *samples->labels);
    return samples->labels || fail_memory(err, "no memory for %" PRId64 " labels", count);
}
