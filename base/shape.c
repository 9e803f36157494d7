#include "base/shape.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static const struct {
    const char *name;
    int64_t bytes;
} types[] = {
    [TYPE_F32] = {"f32", 4}, [TYPE_BF16] = {"bf16", 2}, [TYPE_F64] = {"f64", 8},
    [TYPE_U8] = {"u8", 1},   [TYPE_U16] = {"u16", 2},   [TYPE_I32] = {"i32", 4},
    [TYPE_I64] = {"i64", 8}, [TYPE_F16] = {"f16", 2},
};

int64_t type_bytes(DataType type)
{
    return types[type].bytes;
}

const char *type_name(DataType type)
{
    return types[type].name;
}

static int64_t multiply_saturating(int64_t a, int64_t b)
{
    int64_t product;
    return __builtin_mul_overflow(a, b, &product) ? INT64_MAX : product;
}

int64_t shape_elements(Shape shape)
{
    int64_t elements = 1;
    for (int i = 0; i < shape.rank; i++)
        elements = multiply_saturating(elements, shape.dims[i]);
    return elements;
}

int64_t shape_bytes(Shape shape)
{
    return multiply_saturating(shape_elements(shape), type_bytes(shape.type));
}

int64_t shape_columns(Shape shape)
{
    return shape.dims[shape.rank - 1];
}

int64_t shape_rows(Shape shape)
{
    shape.rank--;
    return shape_elements(shape);
}

Shape shape_of_sample(Shape shape)
{
    Shape sample = {shape.type, shape.rank - 1, {0}};
    memcpy(sample.dims, shape.dims + 1, sample.rank * sizeof *sample.dims);
    return sample;
}

bool shape_equal(Shape a, Shape b)
{
    return a.type == b.type && a.rank == b.rank &&
           memcmp(a.dims, b.dims, a.rank * sizeof *a.dims) == 0;
}

ShortText short_text(const char *format, ...)
{
    ShortText result;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(result.text, sizeof result.text, format, arguments);
    va_end(arguments);
    return result;
}

ShortText shape_text(Shape shape)
{
    ShortText result = {"scalar"};
    size_t length = 0;
    for (int i = 0; i < shape.rank; i++)
        length += snprintf(result.text + length, sizeof result.text - length, "%s%" PRId64,
                           i ? "x" : "", shape.dims[i]);
    return result;
}

ShortText bytes_text(int64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    double amount = (double)bytes;
    int unit = 0;
    for (; amount >= 1024 && unit + 1 < COUNT_OF(units); unit++)
        amount /= 1024;
    return short_text("%.*f %s", unit ? 1 : 0, amount, units[unit]);
}

ShortText count_text(int64_t count)
{
    char digits[24];
    int length = snprintf(digits, sizeof digits, "%" PRId64, count);
    ShortText result = {""};
    for (int i = 0, written = 0; i < length; i++) {
        if (i && (length - i) % 3 == 0)
            result.text[written++] = ',';
        result.text[written++] = digits[i];
    }
    return result;
}

ShortText counted(int64_t count, const char *noun)
{
    const char *plural = strstr(noun, "batch") || strstr(noun, "class") ? "es" : "s";
    return short_text("%.30s %s%s", count_text(count).text, noun, count == 1 ? "" : plural);
}
