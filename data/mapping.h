/* Passes over a mapped file of any size that leave little of it resident. */
#pragma once

#include "base/os/files.h"

/* Gives back the pages of these bytes, which are read again if they are used again. */
void mapping_forget(const MappedFile *file, Range bytes);

/* Hashes the contents of the file, seeded by `hash`. Failure is that of file_map. */
bool mapping_hash_file(uint64_t *hash, const char *path, Error *err);
