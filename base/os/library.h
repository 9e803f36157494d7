/* A shared library that is opened at run time, to fill a table of function pointers. */
#pragma once

#include "base/error.h"
#include "base/shape.h"

typedef struct Symbol {
    const char *name;
    void *pointer; /* to the embedding's member */
} Symbol;

/* cuda.h renames functions by macro (cuMemAlloc is cuMemAlloc_v2) and the driver keeps an older ABI
 * under the plain name, so a name must be expanded before it is quoted. */
#define QUOTE(text) #text
#define QUOTE_EXPANDED(text) QUOTE(text)
#define LIBRARY_SYMBOL(table, function) {QUOTE_EXPANDED(function), &(table).function},
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a member's name
#define LIBRARY_MEMBER(function) __typeof__(function) *function;

typedef struct Library {
    const char *file;
    const char *remedy;
    const Symbol *symbols;
    int symbol_count;
    bool (*check_version)(Error *err); /* may be NULL */
    bool loaded;
} Library;

/* Any thread may call this, any number of times. The library stays open for good. */
bool library_load(Library *library, Error *err);

/* "9.18.1" for 91801, as NVIDIA's libraries number theirs. */
ShortText library_version(size_t code);
