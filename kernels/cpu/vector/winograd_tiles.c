#include "kernels/cpu/vector/winograd_tiles.h"

#include "kernels/cpu/vector/flow.h"

/* The points are 0, P, -P, Q, -Q and infinity. These two err less than half as much as 1 and 2. */
#define P 0.625F
#define Q 1.5F
#define PP (P * P)
#define QQ (Q * Q)
/* Lagrange's denominators. They go with the outputs, since filters are transformed most often. */
#define AT_ZERO (PP * QQ)
#define AT_P (2 * PP * (PP - QQ))
#define AT_Q (2 * QQ * (QQ - PP))

/* A row or column of a tile. Those of y and w leave the end unused. */
typedef struct Strip {
    Vector at[TILE_SIDE];
} Strip;

/* a + factor * b */
INLINE Vector plus(Vector a, float factor, Vector b)
{
    return vector_multiply_add(vector_of(factor), b, a);
}

/* B' */
INLINE Strip from_input(Strip x)
{
    Vector even_p = plus(x.at[4], -QQ, x.at[2]);
    Vector odd_p = plus(x.at[3], -QQ, x.at[1]);
    Vector even_q = plus(x.at[4], -PP, x.at[2]);
    Vector odd_q = plus(x.at[3], -PP, x.at[1]);
    return (Strip){{plus(plus(x.at[4], -PP - QQ, x.at[2]), AT_ZERO, x.at[0]),
                    plus(even_p, P, odd_p), plus(even_p, -P, odd_p), plus(even_q, Q, odd_q),
                    plus(even_q, -Q, odd_q),
                    plus(plus(x.at[5], -PP - QQ, x.at[3]), AT_ZERO, x.at[1])}};
}

/* G */
INLINE Strip from_filter(Strip w)
{
    Vector even_p = plus(w.at[0], PP, w.at[2]);
    Vector even_q = plus(w.at[0], QQ, w.at[2]);
    return (Strip){{w.at[0], plus(even_p, P, w.at[1]), plus(even_p, -P, w.at[1]),
                    plus(even_q, Q, w.at[1]), plus(even_q, -Q, w.at[1]), w.at[2]}};
}

/* G' */
INLINE Strip to_filter(Strip m)
{
    Vector even_p = m.at[1] + m.at[2];
    Vector even_q = m.at[3] + m.at[4];
    return (Strip){{m.at[0] + (even_p + even_q),
                    plus((m.at[1] - m.at[2]) * P, Q, m.at[3] - m.at[4]),
                    plus(plus(m.at[5], PP, even_p), QQ, even_q)}};
}

/* A */
INLINE Strip from_output(Strip y)
{
    Vector even_p = plus(y.at[0], PP, y.at[2]) * (1 / AT_P);
    Vector odd_p = plus(y.at[1], PP, y.at[3]);
    Vector even_q = plus(y.at[0], QQ, y.at[2]) * (1 / AT_Q);
    Vector odd_q = plus(y.at[1], QQ, y.at[3]);
    return (Strip){{y.at[0] * (1 / AT_ZERO), plus(even_p, P / AT_P, odd_p),
                    plus(even_p, -P / AT_P, odd_p), plus(even_q, Q / AT_Q, odd_q),
                    plus(even_q, -Q / AT_Q, odd_q), y.at[3]}};
}

/* A' */
INLINE Strip to_output(Strip m)
{
    Vector even_p = (m.at[1] + m.at[2]) * (1 / AT_P);
    Vector odd_p = (m.at[1] - m.at[2]) * (P / AT_P);
    Vector even_q = m.at[3] + m.at[4];
    Vector odd_q = m.at[3] - m.at[4];
    return (Strip){{plus(plus(even_p, 1 / AT_Q, even_q), 1 / AT_ZERO, m.at[0]),
                    plus(odd_p, Q / AT_Q, odd_q), plus(even_p * PP, QQ / AT_Q, even_q),
                    plus(plus(m.at[5], PP, odd_p), Q * QQ / AT_Q, odd_q)}};
}

INLINE Strip transform_strip(Transform transform, Strip strip)
{
    return transform == FROM_INPUT    ? from_input(strip)
           : transform == FROM_FILTER ? from_filter(strip)
           : transform == FROM_OUTPUT ? from_output(strip)
           : transform == TO_FILTER   ? to_filter(strip)
                                      : to_output(strip);
}

INLINE int side_before(Transform transform)
{
    return transform == FROM_FILTER   ? TILE_TAPS
           : transform == FROM_OUTPUT ? TILE_OUTPUTS
                                      : TILE_SIDE;
}

INLINE int side_after(Transform transform)
{
    return transform == TO_FILTER ? TILE_TAPS : transform == TO_OUTPUT ? TILE_OUTPUTS : TILE_SIDE;
}

INLINE void fetch_ahead(const Square *square, int side, int64_t at, bool bf16)
{
    if (side == TILE_TAPS || !square->ahead || (at & ((LINE_FLOATS << bf16) - LANES)))
        return;
    UNROLL
    for (int i = 0; i < side; i++) {
        UNROLL
        for (int j = 0; j < side; j++)
            flow_prefetch((Flow){square->cell[i * side + j], bf16}, at + square->ahead);
    }
}

/* Along the rows, then down the columns. `bf16` is the type of the tensor's cells. */
INLINE void transform_vectors(Transform transform, const Square *to, const Square *from,
                              int64_t channels, bool bf16)
{
    const int before = side_before(transform);
    const int after = side_after(transform);
    const bool to_tensor = after < TILE_SIDE;
    const bool add = transform == TO_FILTER && !bf16 && to->add;
    for (int64_t source = from->at, target = to->at, end = source + channels; source < end;
         source += LANES, target += LANES) {
        fetch_ahead(from, before, source, bf16 && !to_tensor);
        fetch_ahead(to, after, target, bf16 && to_tensor);
        /* Reading the cells' addresses again costs less than the compiler's keeping them. */
        __asm__("" : "+r"(to), "+r"(from));
        Strip columns[TILE_SIDE] = {0};
        UNROLL
        for (int i = 0; i < before; i++) {
            Strip row = {0};
            UNROLL
            for (int j = 0; j < before; j++)
                row.at[j] = flow_load((Flow){from->cell[i * before + j], bf16 && !to_tensor},
                                      source, LANES);
            row = transform_strip(transform, row);
            UNROLL
            for (int j = 0; j < after; j++)
                columns[j].at[i] = row.at[j];
        }
        UNROLL
        for (int j = 0; j < after; j++) {
            Strip column = transform_strip(transform, columns[j]);
            UNROLL
            for (int i = 0; i < after; i++) {
                Flow cell = {to->cell[i * after + j], bf16 && to_tensor};
                flow_store(cell, target,
                           add ? column.at[i] + flow_load(cell, target, LANES) : column.at[i],
                           LANES);
            }
        }
    }
}

INLINE void transform_either(Transform transform, const Square *to, const Square *from,
                             int64_t channels)
{
    if (to->bf16 || from->bf16)
        transform_vectors(transform, to, from, channels, true);
    else
        transform_vectors(transform, to, from, channels, false);
}

static void transform_whole(Transform transform, const Square *to, const Square *from,
                            int64_t channels)
{
    if (transform == FROM_INPUT)
        transform_either(FROM_INPUT, to, from, channels);
    else if (transform == FROM_FILTER)
        transform_either(FROM_FILTER, to, from, channels);
    else if (transform == FROM_OUTPUT)
        transform_either(FROM_OUTPUT, to, from, channels);
    else if (transform == TO_FILTER)
        transform_either(TO_FILTER, to, from, channels);
    else
        transform_either(TO_OUTPUT, to, from, channels);
}

/* Less than a vector of channels passes through a square of whole ones. */
static void transform_rest(Transform transform, const Square *to, const Square *from,
                           Range channels)
{
    const int before = side_before(transform);
    const int after = side_after(transform);
    Vector values[TILE_POINTS];
    Square staged = {0};
    for (int i = 0; i < TILE_POINTS; i++)
        staged.cell[i] = &values[i];
    for (int i = 0; i < before * before; i++)
        values[i] =
            flow_load((Flow){from->cell[i], from->bf16}, from->at + channels.first, channels.count);
    transform_whole(transform, &staged, &staged, LANES);
    int64_t count = after == TILE_SIDE ? LANES : channels.count;
    int64_t at = to->at + channels.first;
    for (int i = 0; i < after * after; i++) {
        Flow cell = {to->cell[i], to->bf16};
        flow_store(cell, at, to->add ? values[i] + flow_load(cell, at, count) : values[i], count);
    }
}

void tile_transform(Transform transform, const Square *to, const Square *from, int64_t channels)
{
    int64_t whole = channels / LANES * LANES;
    transform_whole(transform, to, from, whole);
    if (whole < channels)
        transform_rest(transform, to, from, (Range){whole, channels - whole});
}
