/* The safetensors format: an 8-byte length, a JSON header of that length, then the
 * tensors' bytes. A large model is several such files, its shards, under a JSON index. */
#pragma once

#include "base/json.h"
#include "base/os/files.h"
#include "base/shape.h"

typedef struct Safetensors {
    MappedFile file;
    json_t *tensors;  /* by name */
    json_t *metadata; /* may be NULL */
    const uint8_t *data;
    size_t data_size;
    /* An index has no bytes of its own. Each of its tensors has its shard's number as SHARD_KEY. */
    struct Safetensors *shards;
    int shard_count;
} Safetensors;

#define SHARD_KEY "shard"

/* Opens a file or an index, as the name's suffix says. */
bool safetensors_open(Safetensors *stored, const char *path, Error *err);
bool safetensors_is_index(const char *path);
bool safetensors_open_file(Safetensors *stored, const char *path, Error *err);
bool safetensors_open_index(Safetensors *stored, const char *path, Error *err);

/* Of a file, or of all of an index's shards; 0 if they cannot be read. */
uint64_t safetensors_fingerprint(const char *path);

/* A tensor's length along an axis; 0 if there is no such tensor or axis. */
int64_t safetensors_extent(const Safetensors *stored, const char *name, int axis);
/* Converts from any floating-point type, after checking the shape. The caller names the file in
 * errors. */
bool safetensors_read(float *values, const Safetensors *stored, const char *name, Shape shape,
                      Error *err);
/* The value of a tensor that is one I64, or 0 if there is no such tensor. */
int64_t safetensors_integer(const Safetensors *stored, const char *name);
void safetensors_close(Safetensors *stored);
/* A local one that is closed when its scope ends. It must start zeroed. */
#define ScopedSafetensors __attribute__((cleanup(safetensors_close))) Safetensors

typedef struct TensorEntry {
    const char *name;
    Shape shape;
} TensorEntry;

/* What comes before the tensors' bytes, which follow in the order of `entries`. */
Bytes safetensors_header(Arena *arena, const TensorEntry *entries, int count, json_t *metadata);
