#pragma once

enum { RTLD_NOW = 0, RTLD_LOCAL = 0, RTLD_GLOBAL = 0, RTLD_NOLOAD = 1 };

/* Looks for a bare name where Windows does, and then where CUDA's libraries usually are. */
void *dlopen(const char *file, int flags);
void *dlsym(void *library, const char *name);
char *dlerror(void);
