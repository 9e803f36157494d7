/* The safetensors format: an 8-byte length, a JSON header of that length, then the
 * tensors' bytes. */
#pragma once

#include "base/arena.h"
#include "base/files.h"
#include "base/shape.h"

#include <jansson.h>

typedef struct Safetensors {
    MappedFile file;
    json_t *tensors;  /* by name */
    json_t *metadata; /* may be NULL */
    const uint8_t *data;
    size_t data_size;
} Safetensors;

/* Errors of both are ERROR_INPUT. Those of the second leave the path to the caller. */
bool safetensors_open(Safetensors *stored, const char *path, Error *err);
/* Converts from any floating-point type, after checking the shape. */
bool safetensors_read(float *values, const Safetensors *stored, const char *name, Shape shape,
                      Error *err);
/* The value of a tensor that is one I64, or 0 if there is no such tensor. */
int64_t safetensors_integer(const Safetensors *stored, const char *name);
void safetensors_close(Safetensors *stored);

typedef struct TensorEntry {
    const char *name;
    Shape shape;
} TensorEntry;

/* What comes before the tensors' bytes, which follow in the order of `entries`. */
Bytes safetensors_header(Arena *arena, const TensorEntry *entries, int count, json_t *metadata);
