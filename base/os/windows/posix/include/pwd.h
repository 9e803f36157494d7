#pragma once

struct passwd {
    char *pw_dir;
};

/* Windows has no ~user. */
static inline struct passwd *getpwnam(const char *name)
{
    (void)name;
    return NULL;
}
