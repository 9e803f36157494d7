/* An array of numbers as a file stores it, in any type, byte order and layout. */
#pragma once

#include "base/os/files.h"
#include "base/shape.h"
#include "data/data_files.h"

typedef enum NumberKind { NUMBER_BOOL, NUMBER_UNSIGNED, NUMBER_SIGNED, NUMBER_FLOAT } NumberKind;

typedef struct Array {
    NumberKind kind;
    int width; /* of a value in bytes: 1, 2, 4 or 8 */
    bool big_endian;
    bool fortran_order;    /* the first dimension is fastest */
    Shape shape;           /* its type means nothing */
    const uint8_t *values; /* in `file`, `buffer` or shared memory; of any alignment */
    MappedFile file;
    const DataFile *source;
    void *buffer; /* from malloc */
} Array;

/* N, or N x 1. */
static inline bool shape_is_column(Shape shape)
{
    return shape.rank == 1 || (shape.rank == 2 && shape.dims[1] == 1);
}

/* Saturates at INT64_MAX. */
int64_t array_bytes(const Array *array);

/* The value at a position in the order of storage. */
double array_value(const Array *array, int64_t position);

/* Samples lie along the first dimension. 8-bit and 16-bit unsigned values keep their type, and all
 * others become f32; an N x H x W array gains a channel. */
Shape array_sample_shape(const Array *array);
void array_copy_sample(void *sample, const Array *array, int64_t index);

/* For a parser: refuses more than MAX_RANK dimensions. */
bool array_check_rank(int rank, Error *err);

void array_release(Array *array);
