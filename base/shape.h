/* Element types and shapes. Every tensor is dense, with its last dimension fastest. */
#pragma once

#include "base/common.h"

typedef enum DataType {
    TYPE_F32,
    TYPE_F64,
    TYPE_U8,
    TYPE_U16,
    TYPE_I32,
    TYPE_I64,
    TYPE_BF16,
    TYPE_F16,
} DataType;

/* bf16 and f16, the types that a graph can be autocast to. */
PORTABLE bool type_is_low_precision(DataType type)
{
    return type == TYPE_BF16 || type == TYPE_F16;
}

enum { MAX_RANK = 4 };

/* Images are [samples, height, width, channels]; vectors are [samples, features]. */
typedef struct Shape {
    DataType type;
    int rank;
    int64_t dims[MAX_RANK];
} Shape;

#define SHAPE(element_type, ...) \
    ((Shape){element_type, COUNT_OF(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})

/* A short text by value, for use as an argument: printf("%s", shape_text(shape).text). */
typedef struct ShortText {
    char text[96];
} ShortText;

ShortText short_text(const char *format, ...) PRINTF_LIKE(1);

int64_t type_bytes(DataType type);
const char *type_name(DataType type);

/* Saturates at INT64_MAX, so that a limit check cannot be passed by overflow. */
int64_t shape_elements(Shape shape);
int64_t shape_bytes(Shape shape);

/* The last dimension, and the product of the others. */
int64_t shape_columns(Shape shape);
int64_t shape_rows(Shape shape);

/* Without the first dimension. */
Shape shape_of_sample(Shape shape);

bool shape_equal(Shape a, Shape b);

/* "32x28x28x1" */
ShortText shape_text(Shape shape);

/* "3.2 MiB" */
ShortText bytes_text(int64_t bytes);

/* "1,234,567" */
ShortText count_text(int64_t count);
/* "1 step", "1,200 steps" */
ShortText counted(int64_t count, const char *noun);
