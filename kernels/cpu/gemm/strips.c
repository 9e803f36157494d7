#include "kernels/cpu/gemm/strips.h"

#include "kernels/cpu/gemm/pairs.h"

/* What one copy of the loop is specialised to. */
typedef struct StripsForm {
    int vectors;
    bool transposed, pairs;
} StripsForm;

typedef Vector Sums[STRIP_ROWS][STRIP_VECTORS];

INLINE int64_t row_floats(StripsForm form)
{
    return form.pairs && !form.transposed ? LANES / 2 : LANES;
}

INLINE void add_steps(Sums sums, const float *a, Strips b, int64_t depth, StripsForm form)
{
    int64_t across = form.transposed ? 1 : row_floats(form);
    int64_t along = form.transposed ? LANES : 1;
#pragma GCC unroll 2
    for (int64_t k = 0; k < depth; k++) {
        Vector b_row[STRIP_VECTORS];
        UNROLL
        for (int v = 0; v < form.vectors; v++)
            b_row[v] = vector_load(b.data + v * b.pitch + k * LANES, LANES);
        UNROLL
        for (int i = 0; i < STRIP_ROWS; i++) {
            UNROLL
            for (int v = 0; v < form.vectors; v++)
                sums[i][v] =
                    add_product(sums[i][v], a + i * across + k * along, b_row[v], form.pairs);
        }
    }
}

INLINE void store_sums(Strips y, Sums sums, StripsForm form, bool add)
{
    UNROLL
    for (int v = 0; v < form.vectors; v++) {
        Vector *to = (Vector *)(y.data + v * y.pitch);
        UNROLL
        for (int i = 0; i < STRIP_ROWS; i++)
            to[i] = add ? to[i] + sums[i][v] : sums[i][v];
    }
}

INLINE void multiply_panel(const StripProduct product, StripsForm form)
{
    const Strips a = product.a;
    const int64_t width = row_floats(form);
    for (int64_t row = 0; row < product.rows; row += STRIP_ROWS) {
        fetch_some(product.fetch);
        Sums sums;
        UNROLL
        for (int i = 0; i < STRIP_ROWS; i++) {
            UNROLL
            for (int v = 0; v < form.vectors; v++)
                sums[i][v] = vector_of(0);
        }
        if (form.transposed) {
            add_steps(sums, a.data + row / LANES * a.pitch + row % LANES, product.b, product.depth,
                      form);
        } else {
            const float *from = a.data + row * width;
            Strips b = product.b;
            int64_t left = product.depth;
            for (; left >= width; left -= width, from += a.pitch, b.data += width * LANES)
                add_steps(sums, from, b, width, form);
            add_steps(sums, from, b, left, form);
        }
        const Strips y = {product.y.data + row * LANES, product.y.pitch};
        if (form.transposed && product.add)
            store_sums(y, sums, form, true);
        else
            store_sums(y, sums, form, false);
    }
}

INLINE void multiply(const StripProduct *product, bool transposed, bool pairs)
{
    for (int64_t column = 0, width; column < product->columns; column += width) {
        width = strips_panel(product->columns - column);
        StripProduct panel = *product;
        panel.y = strips_from(panel.y, column);
        panel.b = strips_from(panel.b, column);
        if (width > 2 * LANES)
            multiply_panel(panel, (StripsForm){3, transposed, pairs});
        else if (width > LANES)
            multiply_panel(panel, (StripsForm){2, transposed, pairs});
        else
            multiply_panel(panel, (StripsForm){1, transposed, pairs});
    }
}

/* Apart, since compilers are slow on one large function. */
#define MULTIPLY(name, transposed, pairs)                                   \
    __attribute__((noinline)) static void name(const StripProduct *product) \
    {                                                                       \
        multiply(product, transposed, pairs);                               \
    }
MULTIPLY(multiply_strips, false, false)
MULTIPLY(multiply_turned_strips, true, false)
MULTIPLY(multiply_paired_strips, false, true)
MULTIPLY(multiply_turned_paired_strips, true, true)

void strips_multiply(const StripProduct *product)
{
    if (NATIVE_BF16 && product->pairs)
        (product->transposed ? multiply_turned_paired_strips : multiply_paired_strips)(product);
    else
        (product->transposed ? multiply_turned_strips : multiply_strips)(product);
}
