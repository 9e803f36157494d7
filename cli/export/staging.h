/* Adds a set of files to a folder that may hold others, so that a kill at any moment leaves either
 * the whole set or one without its key file, and the same command can be given again. */
#pragma once

#include "base/arena.h"
#include "base/error.h"

typedef struct Staging {
    Arena arena;
    const char *out;
    const char *path; /* the hidden folder within `out` where the caller writes the files */
    int lock;
    bool made_out;
    bool published;
} Staging;

/* Whether `out` has files of a set whose publishing was cut short. staging_open removes those. */
bool staging_was_interrupted(const char *out);

/* Makes `out` if need be. The caller closes the staging even after a failure. */
bool staging_open(Staging *staging, const char *out, Error *err);

/* Moves the files into `out`, `key_file` last. Refuses to replace any. */
bool staging_publish(Staging *staging, const char *key_file, Error *err);

/* Only this makes a published set final, so it comes after all else that the command does. */
void staging_close(Staging *staging);
