/* Memory that threads or processes share, and sleeping on a word of it. */
#pragma once

#include "base/error.h"

#include <stdatomic.h>

/* A file with no name, which child processes inherit. It takes no room in /dev/shm, and goes with
 * its last user. Its descriptor is only for the functions here. */
bool shared_file_new(int *descriptor, Error *err);
void shared_file_close(int descriptor);

/* Opens the file that another process of this host has open as `theirs`. */
bool shared_file_open(int *descriptor, int process, int theirs, Error *err);

/* The alignment of a mapping of this size, to which it is also padded. */
int64_t shared_grain(size_t bytes);

/* Maps part of such a file, growing it if need be. With a descriptor of -1, the memory is for this
 * process's threads alone. New memory is zeroed, and takes room only once it is used. */
bool shared_map(void **memory, int descriptor, int64_t offset, size_t bytes, Error *err);
void shared_unmap(void *memory, size_t bytes);

/* Gives a part of a mapping its pages now: huge ones, near the calling core, unless it has some.
 * Each process that uses the part calls this, while nothing writes to it. */
void shared_claim(void *memory, size_t bytes);
/* Gives back the pages of a part that is aligned to shared_grain. Its contents are then undefined.
 */
void shared_discard(void *memory, size_t bytes);

/* Sleeps while *word is `value`, for at most `seconds`. May return early. */
void shared_wait(atomic_uint *word, unsigned value, double seconds);
void shared_wake_all(atomic_uint *word);
