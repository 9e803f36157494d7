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
INLINE TileLine to_points(TileLine terms, int count, bool scaled)
{
    TileLine m;
    m.at[0] = terms.at[0] * (scaled ? 1 / AT_ZERO : 1);
    evaluate_pair(&m.at[1], terms, count, P, scaled ? 1 / AT_P : 1);
    evaluate_pair(&m.at[3], terms, count, Q, scaled ? 1 / AT_Q : 1);
    m.at[5] = terms.at[count - 1];
    return m;
}

/* G' or A' */
INLINE TileLine from_points(TileLine m, int count, bool scaled)
{
    const Vector of_p[2] = {m.at[1] + m.at[2], m.at[1] - m.at[2]};
    const Vector of_q[2] = {m.at[3] + m.at[4], m.at[3] - m.at[4]};
    float p = 1;
    float q = 1;
    TileLine terms = {0};
    UNROLL
    for (int i = 0; i < count; i++, p *= P, q *= Q) {
        const float factor = scaled ? p / AT_P : p;
        Vector sum = i == count - 1 ? plus(m.at[5], factor, of_p[i % 2]) : of_p[i % 2] * factor;
        terms.at[i] = plus(sum, scaled ? q / AT_Q : q, of_q[i % 2]);
    }
    terms.at[0] = plus(terms.at[0], scaled ? 1 / AT_ZERO : 1, m.at[0]);
    return terms;
}

/* The constants that a copy of the code is specialised to. */
typedef struct TransformVariant {
    Tiling tiling;
    Transform transform;
    bool bf16; /* the tensor's cells */
} TransformVariant;

INLINE TileTensor tensor_of(Transform transform)
{
    if (transform == FROM_INPUT)
        return TILE_INPUT;
    return transform == FROM_WEIGHT || transform == TO_WEIGHT ? TILE_WEIGHT : TILE_OUTPUT;
}

INLINE bool to_tensor(Transform transform)
{
    return transform == TO_WEIGHT || transform == TO_OUTPUT;
}

/* A phase's cells or points along an axis of `side`. They are a TileLine's from `term` on. */
typedef struct TileRun {
    int side, first, step, count, term;
} TileRun;

typedef struct TilePhase {
    TileRun from, to;
} TilePhase;

/* F(4, 2) is F(5, 2) without its first input, point and output. */
INLINE TilePhase phase_of(TransformVariant variant, int phase)
{
    const TileTensor tensor = tensor_of(variant.transform);
    const TileSize size = tile_size(variant.tiling, tensor);
    TileRun cells = {size.cells, 0, 1, size.cells, 0};
    TileRun points = {size.points, 0, 1, size.points, 0};
    if (tiling_is_strided(variant.tiling)) {
        /* A tile of dx begins with the middle tap's phase. */
        cells.first = tensor == TILE_OUTPUT ? size.phases - 1 - phase : phase;
        cells.step = size.phases;
        cells.count = (int)divide_up(size.cells - cells.first, size.phases);
        cells.term = tensor != TILE_WEIGHT;
        points.first = phase * PHASE_POINTS;
        points.count = phase ? size.points - PHASE_POINTS : PHASE_POINTS;
        points.term = points.count > 1;
    }
    return to_tensor(variant.transform) ? (TilePhase){points, cells} : (TilePhase){cells, points};
}

INLINE TileLine transform_line(TileLine line, Transform transform, TilePhase phase)
{
    const bool scaled = tensor_of(transform) == TILE_OUTPUT;
    if (phase.to.count == 1) /* the middle tap is the same at every point */
        return line;
    if (transform == FROM_INPUT)
        return from_input(line);
    if (to_tensor(transform))
        return from_points(line, phase.to.term + phase.to.count, scaled);
    return to_points(line, phase.from.term + phase.from.count, scaled);
}

INLINE void *cell_at(const TileCells *cells, TileRun down, int i, TileRun across, int j)
{
    return cells->cell[(down.first + i * down.step) * down.side + across.first + j * across.step];
}

/* Once for each line of the cache. */
INLINE void prefetch_ahead(const TileCells *cells, TileRun down, TileRun across, int64_t at,
                           bool bf16)
{
    if (!cells->ahead || (at & ((LINE_FLOATS << bf16) - LANES)))
        return;
    at += cells->ahead;
    __asm__ volatile("" : "+r"(at)); /* or it is added again for each cell */
    UNROLL
    for (int i = 0; i < down.count; i++) {
        UNROLL
        for (int j = 0; j < across.count; j++)
            typed_prefetch((TypedPointer){cell_at(cells, down, i, across, j), bf16}, at);
    }
}

/* One vector of channels: along the rows, then down the columns. */
INLINE void transform_vector(const TileCells *to, const TileCells *from, int64_t channel,
                             TransformVariant variant, TilePhase down, TilePhase across)
{
    const bool is_inverse = to_tensor(variant.transform);
    const bool add = is_inverse && to->add;
    const bool from_bf16 = variant.bf16 && !is_inverse, to_bf16 = variant.bf16 && is_inverse;
    int64_t source = from->at + channel, target = to->at + channel;
    prefetch_ahead(from, down.from, across.from, source, from_bf16);
    prefetch_ahead(to, down.to, across.to, target, to_bf16);
    /* Reading the cells' addresses again costs less than the compiler's keeping them. */
    __asm__ volatile("" : "+r"(to), "+r"(from), "+r"(source), "+r"(target));
    TileLine columns[TILE_SIDE] = {0};
    UNROLL
    for (int i = 0; i < down.from.count; i++) {
        TileLine row = {0};
        UNROLL
        for (int j = 0; j < across.from.count; j++) {
            TypedPointer cell = {cell_at(from, down.from, i, across.from, j), from_bf16};
            row.at[across.from.term + j] = typed_load(cell, source, LANES);
        }
        row = transform_line(row, variant.transform, across);
        UNROLL
        for (int j = 0; j < across.to.count; j++)
            columns[j].at[down.from.term + i] = row.at[across.to.term + j];
    }
    UNROLL
    for (int j = 0; j < across.to.count; j++) {
        const TileLine column = transform_line(columns[j], variant.transform, down);
        UNROLL
        for (int i = 0; i < down.to.count; i++) {
            TypedPointer cell = {cell_at(to, down.to, i, across.to, j), to_bf16};
            Vector value = column.at[down.to.term + i];
            typed_store(cell, target, add ? value + typed_load(cell, target, LANES) : value, LANES);
        }
    }
}

INLINE void transform_vectors(const TileCells *to, const TileCells *from, int64_t channels,
                              TransformVariant variant)
{
    const int phases = tile_size(variant.tiling, tensor_of(variant.transform)).phases;
    UNROLL
    for (int i = 0; i < phases * phases; i++)
        for (int64_t channel = 0; channel < channels; channel += LANES)
            transform_vector(to, from, channel, variant, phase_of(variant, i / phases),
                             phase_of(variant, i % phases));
}

typedef void TransformFunction(const TileCells *to, const TileCells *from, int64_t channels);

#define DEFINE_TRANSFORM(name, tiling, transform)                                                \
    static void name(const TileCells *to, const TileCells *from, int64_t channels)               \
    {                                                                                            \
        if (to->bf16 || from->bf16)                                                              \
            transform_vectors(to, from, channels, (TransformVariant){tiling, transform, true});  \
        else                                                                                     \
            transform_vectors(to, from, channels, (TransformVariant){tiling, transform, false}); \
    }
DEFINE_TRANSFORM(from_input_6, TILING_3X3, FROM_INPUT)
DEFINE_TRANSFORM(from_weight_3, TILING_3X3, FROM_WEIGHT)
DEFINE_TRANSFORM(from_output_4, TILING_3X3, FROM_OUTPUT)
DEFINE_TRANSFORM(to_weight_3, TILING_3X3, TO_WEIGHT)
DEFINE_TRANSFORM(to_output_4, TILING_3X3, TO_OUTPUT)
DEFINE_TRANSFORM(from_weight_5, TILING_5X5, FROM_WEIGHT)
DEFINE_TRANSFORM(from_output_2, TILING_5X5, FROM_OUTPUT)
DEFINE_TRANSFORM(to_weight_5, TILING_5X5, TO_WEIGHT)
DEFINE_TRANSFORM(to_output_2, TILING_5X5, TO_OUTPUT)
DEFINE_TRANSFORM(from_strided_input, TILING_STRIDED, FROM_INPUT)
DEFINE_TRANSFORM(from_strided_weight, TILING_STRIDED, FROM_WEIGHT)
DEFINE_TRANSFORM(from_strided_output, TILING_STRIDED, FROM_OUTPUT)
DEFINE_TRANSFORM(to_strided_weight, TILING_STRIDED, TO_WEIGHT)
DEFINE_TRANSFORM(to_strided_output, TILING_STRIDED, TO_OUTPUT)
DEFINE_TRANSFORM(from_strided_dy, TILING_STRIDED_DGRAD, FROM_INPUT)
DEFINE_TRANSFORM(to_strided_dx, TILING_STRIDED_DGRAD, TO_OUTPUT)

static TransformFunction *const functions[][TO_OUTPUT + 1] = {
    [TILING_3X3] = {from_input_6, from_weight_3, from_output_4, to_weight_3, to_output_4},
    [TILING_5X5] = {from_input_6, from_weight_5, from_output_2, to_weight_5, to_output_2},
    [TILING_STRIDED] = {from_strided_input, from_strided_weight, from_strided_output,
                        to_strided_weight, to_strided_output},
    [TILING_STRIDED_DGRAD] = {from_strided_dy, from_strided_weight, [TO_OUTPUT] = to_strided_dx},
};

/* A partial vector of channels is staged in tiles of full ones. */
static void transform_rest(Tiling tiling, Transform transform, const TileCells *to,
                           const TileCells *from, Range channels)
{
    Vector before[MAX_TILE_CELLS], after[MAX_TILE_CELLS];
    TileCells source = {0}, target = {0};
    for (int i = 0; i < from->side * from->side; i++) {
        source.cell[i] = &before[i];
        before[i] = typed_load((TypedPointer){from->cell[i], from->bf16}, from->at + channels.first,
                               channels.count);
    }
    for (int i = 0; i < to->side * to->side; i++)
        target.cell[i] = &after[i];
    functions[tiling][transform](&target, &source, LANES);
    int64_t count = to_tensor(transform) ? channels.count : LANES;
    int64_t at = to->at + channels.first;
    for (int i = 0; i < to->side * to->side; i++) {
        TypedPointer cell = {to->cell[i], to->bf16};
        typed_store(cell, at, to->add ? after[i] + typed_load(cell, at, count) : after[i], count);
    }
}

void tile_transform(Tiling tiling, Transform transform, const TileCells *to, const TileCells *from,
                    int64_t channels)
{
    int64_t whole = channels / LANES * LANES;
    functions[tiling][transform](to, from, whole);
    if (whole < channels)
        transform_rest(tiling, transform, to, from, (Range){whole, channels - whole});
}
