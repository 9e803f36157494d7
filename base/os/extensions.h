/* What the product needs of the system beyond C17 and POSIX. Only base/os/linux is compiled with
 * _GNU_SOURCE, so any other such call belongs here too. */
#pragma once

#include "base/arena.h"

#include <sys/types.h>

/* fnmatch with the extended patterns of ksh, such as "*.@(txt|gz)" and "!(head.*)". */
bool glob_matches(const char *pattern, const char *text);
bool glob_matches_any_case(const char *pattern, const char *text);

/* strsep, strcasestr and qsort_r */
char *string_split(char **rest, const char *delimiters);
bool string_contains_any_case(const char *text, const char *part);
void sort_with(void *items, size_t count, size_t size,
               int (*compare)(const void *first, const void *second, void *context), void *context);

/* An exclusive flock. On failure errno has the cause, which is EWOULDBLOCK if another process holds
 * the lock and `wait` is false. */
bool file_lock(int descriptor, bool wait);
void file_unlock(int descriptor);

struct dirent;
/* The entry's S_IFMT bits without a stat; 0 where the file system does not say. */
mode_t folder_entry_type(const struct dirent *entry);

/* aligned_alloc, which Windows lacks because its free() cannot take such memory. */
void *aligned_new(size_t alignment, size_t bytes);
void aligned_free(void *memory);

/* Hints, whose refusal costs only speed or memory. The second is for a mapped file. */
void pages_prefer_huge(void *memory, size_t bytes);
void pages_release(const void *memory, size_t bytes);

/* The file of the shared library that holds `symbol`, or NULL. */
const char *library_file_of(const void *symbol);

/* The file that the loaded library `asker` would get if it opened `name`, or else one that lies
 * `detour` away from a folder that it searches; or else `name`. */
const char *library_locate(Arena *arena, const char *name, const char *asker, const char *detour);

/* Where the user's programs keep their caches, if $XDG_CACHE_HOME does not say; or NULL. */
const char *usual_cache_folder(Arena *arena);

/* 0 if the descriptor is not a terminal. */
int terminal_columns(int descriptor);
