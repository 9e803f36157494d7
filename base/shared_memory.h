/* Memory that threads or processes share, and sleeping on a word of it. */
#pragma once

#include "base/error.h"

#include <stdatomic.h>

/* A file with no name, which child processes inherit. It takes no room in /dev/shm, and goes with
 * its last user. */
bool shared_file_new(int *descriptor, Error *err);

/* Maps part of such a file, growing it if need be; `offset` is a multiple of SHARED_GRAIN. With a
 * descriptor of -1, the memory is for this process's threads alone. New memory is zeroed. */
enum { SHARED_GRAIN = 1 << 16 };
bool shared_map(void **memory, int descriptor, int64_t offset, size_t bytes, Error *err);
void shared_unmap(void *memory, size_t bytes);

/* Sleeps while *word is `value`, for at most `seconds`. May return early. */
void shared_wait(atomic_uint *word, unsigned value, double seconds);
void shared_wake_all(atomic_uint *word);
