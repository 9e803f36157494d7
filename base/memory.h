/* Small allocations, whose failure no caller could do anything about. */
#pragma once

#include <string.h>

/* Says that the host is out of memory, and exits with status 1. */
_Noreturn void memory_exhausted(void);

/* malloc, for a library whose callers would take a failure for bad input. */
void *memory_require(size_t bytes);

/* One zeroed struct, for free(). */
#define MEMORY_NEW(Type) ((Type *)memset(memory_require(sizeof(Type)), 0, sizeof(Type)))
