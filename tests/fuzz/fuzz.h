/* What the fuzz targets share. An input is several parts, such as files, with a mark between. */
#pragma once

#include "base/arena.h"
#include "base/os/files.h"

#include <string.h>

enum { MAX_PARTS = 8 };

typedef struct Target {
    const char *name;
    /* Makes what all runs need, and sows the seeds. `arena` lasts as long as the process. */
    void (*prepare)(Arena *arena);
    /* Whether the input was accepted. Parts that it lacks are empty. */
    bool (*run)(const Bytes parts[MAX_PARTS], Arena *arena, Error *err);
} Target;

// clang-format off
#define TARGETS(X) \
    X(recipe) X(idx) X(cifar) X(npy) X(npz) X(tiff) X(webp) X(dicom) X(tokens) X(table) \
    X(parquet) X(safetensors) X(tokenizer) X(checkpoint)
// clang-format on
#define DECLARE_TARGET(name) extern const Target name##_target;
TARGETS(DECLARE_TARGET)

/* Adds an input to the corpus. The target must accept it, so that none goes stale unnoticed. */
void sow(const Bytes parts[MAX_PARTS]);
#define SOW(...) sow((const Bytes[MAX_PARTS]){__VA_ARGS__})

/* Ends the process with the message, which the fuzzer takes as a finding. */
void require(bool succeeded, const Error *err);

#define LITERAL(text) ((Bytes){text, sizeof(text) - 1})

static inline Bytes bytes_of(const char *text)
{
    return (Bytes){text, strlen(text)};
}

static inline Bytes bytes_joined(Arena *arena, Bytes head, Bytes tail)
{
    char *both = arena_allocate(arena, head.size + tail.size);
    if (head.size)
        memcpy(both, head.data, head.size);
    if (tail.size)
        memcpy(both + head.size, tail.data, tail.size);
    return (Bytes){both, head.size + tail.size};
}

/* A part's first byte picks one of `count` ways to run; "0" picks the first. */
static inline int way_of(Bytes part, int count)
{
    return part.size ? (*(const uint8_t *)part.data ^ '0') % count : 0;
}

/* The scratch folder, which no path of a recipe leads out of. */
void scratch_make(Arena *arena);
const char *scratch_folder(void);
const char *scratch_path(Arena *arena, const char *name);
/* Empty contents remove the file. */
void scratch_put(const char *name, Bytes contents);
Bytes file_contents(Arena *arena, const char *path);
