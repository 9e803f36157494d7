#include "data/sources/array.h"

#include "base/half.h"
#include "data/read_guard.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "only big-endian arrays are swapped");

int64_t array_bytes(const Array *array)
{
    return shape_bytes(SHAPE(TYPE_U8, shape_elements(array->shape), array->width));
}

static inline uint64_t bits_at(const Array *array, int64_t position)
{
    const uint8_t *bytes = array->values + position * array->width;
    uint16_t two;
    uint32_t four;
    uint64_t eight;
    switch (array->width) {
    case 1:
        return *bytes;
    case 2:
        memcpy(&two, bytes, sizeof two);
        return array->big_endian ? __builtin_bswap16(two) : two;
    case 4:
        memcpy(&four, bytes, sizeof four);
        return array->big_endian ? __builtin_bswap32(four) : four;
    default:
        memcpy(&eight, bytes, sizeof eight);
        return array->big_endian ? __builtin_bswap64(eight) : eight;
    }
}

static inline double value_at(const Array *array, int64_t position)
{
    uint64_t bits = bits_at(array, position);
    int unused_bits = 64 - 8 * array->width;
    if (array->kind == NUMBER_BOOL)
        return bits != 0;
    if (array->kind == NUMBER_UNSIGNED)
        return (double)bits;
    if (array->kind == NUMBER_SIGNED)
        return (double)((int64_t)(bits << unused_bits) >> unused_bits);
    if (array->width == 2)
        return half_to_float((uint16_t)bits);
    if (array->width == 4) {
        float single;
        memcpy(&single, &(uint32_t){(uint32_t)bits}, sizeof single);
        return single;
    }
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

double array_value(const Array *array, int64_t position)
{
    return value_at(array, position);
}

static DataType sample_type(const Array *array)
{
    if (array->kind != NUMBER_UNSIGNED || array->width > 2)
        return TYPE_F32;
    return array->width == 1 ? TYPE_U8 : TYPE_U16;
}

Shape array_sample_shape(const Array *array)
{
    const int64_t *dims = array->shape.dims;
    if (array->shape.rank == 2)
        return SHAPE(sample_type(array), dims[1]);
    return SHAPE(sample_type(array), dims[1], dims[2], array->shape.rank == 4 ? dims[3] : 1);
}

/* Fills a part of the sample with every stride-th value from `position` on. */
static void convert(void *sample, Range part, const Array *array, int64_t position, int64_t stride)
{
    const Array from = *array; /* a copy that no store can alias stays in registers */
    DataType type = sample_type(array);
    for (int64_t i = part.first; i < part.first + part.count; i++, position += stride) {
        if (type == TYPE_U8)
            ((uint8_t *)sample)[i] = from.values[position];
        else if (type == TYPE_U16)
            ((uint16_t *)sample)[i] = (uint16_t)bits_at(&from, position);
        else
            ((float *)sample)[i] = (float)value_at(&from, position);
    }
}

static bool needs_conversion(const Array *array)
{
    bool swapped = array->width > 1 && array->big_endian;
    bool single = array->kind == NUMBER_FLOAT && array->width == 4;
    return swapped || (sample_type(array) == TYPE_F32 && !single);
}

/* The value [n, y, x, c] lies at n + N * (y + H * (x + W * c)). */
static void copy_fortran(void *sample, const Array *array, int64_t index, Shape shape)
{
    int64_t samples = array->shape.dims[0];
    int64_t height = shape.rank == 3 ? shape.dims[0] : 1;
    int64_t width = shape.rank == 3 ? shape.dims[1] : 1;
    int64_t channels = shape_columns(shape);
    for (int64_t y = 0; y < height; y++)
        for (int64_t x = 0; x < width; x++)
            convert(sample, (Range){(y * width + x) * channels, channels}, array,
                    index + samples * (y + height * x), samples * height * width);
}

void array_copy_sample(void *sample, const Array *array, int64_t index)
{
    Shape shape = array_sample_shape(array);
    int64_t count = shape_elements(shape);
    if (array->file.size)
        read_guard_note(array->source);
    if (array->fortran_order)
        copy_fortran(sample, array, index, shape);
    else if (needs_conversion(array))
        convert(sample, (Range){0, count}, array, index * count, 1);
    else
        memcpy(sample, array->values + index * count * array->width, count * array->width);
}

bool array_check_rank(int rank, Error *err)
{
    return rank <= MAX_RANK ||
           refuse(err, "the array has more than %d dimensions; reshape it to N x H x W x C",
                  MAX_RANK);
}

void array_release(Array *array)
{
    file_unmap(&array->file);
    free(array->buffer);
}
