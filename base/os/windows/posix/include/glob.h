#pragma once

#include "base/arena.h"

enum { GLOB_NOMATCH = 3 };

typedef struct {
    size_t gl_pathc;
    char **gl_pathv;
    Arena arena;
} glob_t;

/* Takes no flags and no `on_error`. Case counts, so a pattern picks the same files as on Linux. */
int glob(const char *pattern, int flags, void *on_error, glob_t *matches);
void globfree(glob_t *matches);
