#include "kernels/cpu/conv/winograd_tiles.h"

#include "kernels/cpu/simd/typed_pointer.h"

/* The interpolation points are 0, P, -P, Q, -Q and infinity. This P and Q give less than half the
 * error of 1 and 2. */
#define P 0.625F
#define Q 1.5F
#define PP (P * P)
#define QQ (Q * Q)
/* Lagrange's denominators. They go with the outputs, since weights are transformed most often. */
#define AT_ZERO (PP * QQ)
#define AT_P (2 * PP * (PP - QQ))
#define AT_Q (2 * QQ * (QQ - PP))

/* A row or column of a tile. Those of y and w leave the end unused. */
typedef struct TileLine {
    Vector at[TILE_SIDE];
} TileLine;

/* a + factor * b */
INLINE Vector plus(Vector a, float factor, Vector b)
{
    return vector_multiply_add(vector_of(factor), b, a);
}

/* B' */
INLINE TileLine from_input(TileLine x)
{
    Vector even_p = plus(x.at[4], -QQ, x.at[2]);
    Vector odd_p = plus(x.at[3], -QQ, x.at[1]);
    Vector even_q = plus(x.at[4], -PP, x.at[2]);
    Vector odd_q = plus(x.at[3], -PP, x.at[1]);
    return (TileLine){{plus(plus(x.at[4], -PP - QQ, x.at[2]), AT_ZERO, x.at[0]),
                       plus(even_p, P, odd_p), plus(even_p, -P, odd_p), plus(even_q, Q, odd_q),
                       plus(even_q, -Q, odd_q),
                       plus(plus(x.at[5], -PP - QQ, x.at[3]), AT_ZERO, x.at[1])}};
}

/* The constants that a copy of the code is specialised to. The last two describe the tensor's
 * cells. */
typedef struct TransformVariant {
    Transform transform;
    int side;
    bool bf16;
} TransformVariant;

INLINE bool of_outputs(TransformVariant variant)
{
    return variant.transform == FROM_OUTPUT || variant.transform == TO_OUTPUT;
}

INLINE bool to_tensor(TransformVariant variant)
{
    return variant.transform == TO_WEIGHT || variant.transform == TO_OUTPUT;
}

/* The polynomial with these coefficients, times `scale`, at `point` and at its negative. */
INLINE void evaluate_pair(Vector values[2], TileLine terms, int count, float point, float scale)
{
    UNROLL
    for (int i = count - 3; i >= 0; i--)
        terms.at[i] = plus(terms.at[i], point * point, terms.at[i + 2]);
    values[0] = plus(terms.at[0] * scale, point * scale, terms.at[1]);
    values[1] = plus(terms.at[0] * scale, -point * scale, terms.at[1]);
}

/* G or A */
INLINE TileLine to_points(TileLine terms, TransformVariant variant)
{
    const bool scaled = of_outputs(variant);
    TileLine m;
    m.at[0] = terms.at[0] * (scaled ? 1 / AT_ZERO : 1);
    evaluate_pair(&m.at[1], terms, variant.side, P, scaled ? 1 / AT_P : 1);
    evaluate_pair(&m.at[3], terms, variant.side, Q, scaled ? 1 / AT_Q : 1);
    m.at[5] = terms.at[variant.side - 1];
    return m;
}

/* G' or A' */
INLINE TileLine from_points(TileLine m, TransformVariant variant)
{
    const bool scaled = of_outputs(variant);
    const Vector of_p[2] = {m.at[1] + m.at[2], m.at[1] - m.at[2]};
    const Vector of_q[2] = {m.at[3] + m.at[4], m.at[3] - m.at[4]};
    float p = 1;
    float q = 1;
    TileLine terms = {0};
    UNROLL
    for (int i = 0; i < variant.side; i++, p *= P, q *= Q) {
        const float factor = scaled ? p / AT_P : p;
        Vector sum =
            i == variant.side - 1 ? plus(m.at[5], factor, of_p[i % 2]) : of_p[i % 2] * factor;
        terms.at[i] = plus(sum, scaled ? q / AT_Q : q, of_q[i % 2]);
    }
    terms.at[0] = plus(terms.at[0], scaled ? 1 / AT_ZERO : 1, m.at[0]);
    return terms;
}

INLINE TileLine transform_line(TileLine line, TransformVariant variant)
{
    if (variant.transform == FROM_INPUT)
        return from_input(line);
    if (to_tensor(variant))
        return from_points(line, variant);
    return to_points(line, variant);
}

/* Once for each line of the cache. */
INLINE void prefetch_ahead(const TileCells *cells, int side, int64_t at, bool bf16)
{
    if (!cells->ahead || (at & ((LINE_FLOATS << bf16) - LANES)))
        return;
    UNROLL
    for (int i = 0; i < side; i++) {
        UNROLL
        for (int j = 0; j < side; j++)
            typed_prefetch((TypedPointer){cells->cell[i * side + j], bf16}, at + cells->ahead);
    }
}

/* Along the rows, then down the columns. */
INLINE void transform_vectors(const TileCells *to, const TileCells *from, int64_t channels,
                              TransformVariant variant)
{
    const int before = to_tensor(variant) ? TILE_SIDE : variant.side;
    const int after = to_tensor(variant) ? variant.side : TILE_SIDE;
    const bool from_bf16 = variant.bf16 && !to_tensor(variant);
    const bool to_bf16 = variant.bf16 && to_tensor(variant);
    const bool add = variant.transform == TO_WEIGHT && !variant.bf16 && to->add;
    for (int64_t source = from->at, target = to->at, end = source + channels; source < end;
         source += LANES, target += LANES) {
        if (variant.transform == FROM_INPUT || of_outputs(variant)) {
            prefetch_ahead(from, before, source, from_bf16);
            prefetch_ahead(to, after, target, to_bf16);
        }
        /* Reading the cells' addresses again costs less than the compiler's keeping them. */
        __asm__ volatile("" : "+r"(to), "+r"(from));
        TileLine columns[TILE_SIDE] = {0};
        UNROLL
        for (int i = 0; i < before; i++) {
            TileLine row = {0};
            UNROLL
            for (int j = 0; j < before; j++)
                row.at[j] = typed_load((TypedPointer){from->cell[i * before + j], from_bf16},
                                       source, LANES);
            row = transform_line(row, variant);
            UNROLL
            for (int j = 0; j < after; j++)
                columns[j].at[i] = row.at[j];
        }
        UNROLL
        for (int j = 0; j < after; j++) {
            TileLine column = transform_line(columns[j], variant);
            UNROLL
            for (int i = 0; i < after; i++) {
                TypedPointer cell = {to->cell[i * after + j], to_bf16};
                if (add)
                    column.at[i] += typed_load(cell, target, LANES);
                typed_store(cell, target, column.at[i], LANES);
            }
        }
    }
}

typedef void TransformFunction(const TileCells *to, const TileCells *from, int64_t channels);

#define DEFINE_TRANSFORM(name, transform, side)                                                \
    static void name(const TileCells *to, const TileCells *from, int64_t channels)             \
    {                                                                                          \
        if (to->bf16 || from->bf16)                                                            \
            transform_vectors(to, from, channels, (TransformVariant){transform, side, true});  \
        else                                                                                   \
            transform_vectors(to, from, channels, (TransformVariant){transform, side, false}); \
    }
DEFINE_TRANSFORM(from_input_6, FROM_INPUT, 6)
DEFINE_TRANSFORM(from_weight_3, FROM_WEIGHT, 3)
DEFINE_TRANSFORM(from_weight_5, FROM_WEIGHT, 5)
DEFINE_TRANSFORM(from_output_2, FROM_OUTPUT, 2)
DEFINE_TRANSFORM(from_output_4, FROM_OUTPUT, 4)
DEFINE_TRANSFORM(to_weight_3, TO_WEIGHT, 3)
DEFINE_TRANSFORM(to_weight_5, TO_WEIGHT, 5)
DEFINE_TRANSFORM(to_output_2, TO_OUTPUT, 2)
DEFINE_TRANSFORM(to_output_4, TO_OUTPUT, 4)

/* By the side of the tensor's square. */
static TransformFunction *const functions[][TILE_SIDE + 1] = {
    [FROM_INPUT] = {[6] = from_input_6},
    [FROM_WEIGHT] = {[3] = from_weight_3, [5] = from_weight_5},
    [FROM_OUTPUT] = {[2] = from_output_2, [4] = from_output_4},
    [TO_WEIGHT] = {[3] = to_weight_3, [5] = to_weight_5},
    [TO_OUTPUT] = {[2] = to_output_2, [4] = to_output_4},
};

/* A partial vector of channels is staged in a tile of full ones. */
static void transform_rest(TransformFunction *function, const TileCells *to, const TileCells *from,
                           Range channels)
{
    Vector values[TILE_POINTS];
    TileCells staged = {0};
    for (int i = 0; i < TILE_POINTS; i++)
        staged.cell[i] = &values[i];
    for (int i = 0; i < from->side * from->side; i++)
        values[i] = typed_load((TypedPointer){from->cell[i], from->bf16}, from->at + channels.first,
                               channels.count);
    function(&staged, &staged, LANES);
    int64_t count = to->side == TILE_SIDE ? LANES : channels.count;
    int64_t at = to->at + channels.first;
    for (int i = 0; i < to->side * to->side; i++) {
        TypedPointer cell = {to->cell[i], to->bf16};
        typed_store(cell, at, to->add ? values[i] + typed_load(cell, at, count) : values[i], count);
    }
}

void tile_transform(Transform transform, const TileCells *to, const TileCells *from,
                    int64_t channels)
{
    int64_t whole = channels / LANES * LANES;
    TransformFunction *function = functions[transform][smaller(to->side, from->side)];
    function(to, from, whole);
    if (whole < channels)
        transform_rest(function, to, from, (Range){whole, channels - whole});
}
