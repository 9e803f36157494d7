#pragma once

enum { PROT_READ = 1, MAP_PRIVATE = 2 };
#define MAP_FAILED NULL

/* Only for reading a file. */
void *mmap(void *address, size_t bytes, int protection, int flags, int descriptor, off_t offset);
int munmap(void *address, size_t bytes);
