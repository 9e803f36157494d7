/* A block of b, packed in panels, stays in the second cache while strips of `a` pass through the
 * first, so y is written along its rows. */
#include "kernels/cpu/vector/packed.h"

#include "kernels/cpu/vector/methods.h"
#include "kernels/cpu/vector/product.h"

#define MAX_DEPTH INT64_C(384)
#define MAX_COLUMNS INT64_C(128)
#define MAX_ROWS INT64_C(1056)
#define BAND_ROWS (8 * BLOCK_ROWS) /* of `a`, packed at once: whole cache lines if transposed */
#define ROW_STRIDE (MAX_DEPTH + LINE_FLOATS)

/* Inlined, these loops would compete for registers with those around them. */
#define NOINLINE __attribute__((noinline))

typedef struct Block {
    Range rows, columns, depth;
} Block;

typedef struct Space {
    float *panels; /* each [depth, PANEL] */
    float *wide;   /* [PANEL, ROW_STRIDE], for bf16 on its way to be transposed */
    float *strips; /* each [BLOCK_ROWS, ROW_STRIDE], or [depth, BLOCK_ROWS] if transposed */
} Space;

float *packed_space_new(Scratch *scratch, int64_t rows)
{
    int64_t strip_rows = round_up(smaller(rows, MAX_ROWS), BLOCK_ROWS);
    int64_t floats = MAX_DEPTH * MAX_COLUMNS + (PANEL + strip_rows) * ROW_STRIDE;
    return SCRATCH_NEW(scratch, float, floats);
}

/* The next of the nearly equal parts of a length, which are whole units but for the last. */
static bool next_part(Range *part, int64_t length, int64_t most, int64_t unit)
{
    part->first += part->count;
    int64_t left = length - part->first;
    part->count = left ? smaller(left, round_up(divide_up(left, divide_up(left, most)), unit)) : 0;
    return left > 0;
}

/* Steps through the blocks, from a zeroed one. After the last comes one of no rows or depth. */
static void next_block(Block *block, const PackedProduct *product)
{
    if (block->rows.count && next_part(&block->columns, product->columns, MAX_COLUMNS, PANEL))
        return;
    block->columns = (Range){0};
    next_part(&block->columns, product->columns, MAX_COLUMNS, PANEL);
    if (block->rows.count && next_part(&block->depth, product->depth, MAX_DEPTH, LINE_FLOATS))
        return;
    block->depth = (Range){0};
    if (next_part(&block->rows, product->rows, MAX_ROWS, BAND_ROWS))
        next_part(&block->depth, product->depth, MAX_DEPTH, LINE_FLOATS);
}

static Flow operand_at(Operand operand, int64_t row, int64_t column)
{
    return flow_from(operand.flow, operand.transposed ? column * operand.stride + row
                                                      : row * operand.stride + column);
}

/* Whole vectors are stored. The next row overwrites their excess, or it falls between strips. */
INLINE void copy_piece(float *to, Flow from, int64_t at, int64_t width, int64_t remaining)
{
    UNROLL
    for (int64_t i = 0; i < width; i += LANES)
        vector_store(to + i, flow_load(from, at + i, larger(0, remaining - i)), LANES);
}

/* Cuts `from` into pieces that are `width` columns wide, and stores them `step` apart. */
INLINE void stack(float *to, int64_t step, int64_t width, Flow from, int64_t stride, int64_t rows,
                  int64_t columns)
{
    enum { ROWS_AHEAD = 4 };
    int64_t whole = round_up(width, LANES);
    for (int64_t r = 0; r < rows; r++) {
        flow_fetch(from, (r + ROWS_AHEAD) * stride, columns);
        float *piece = to + r * width;
        int64_t c = 0;
        for (; c + whole <= columns; c += width, piece += step)
            copy_piece(piece, from, r * stride + c, width, whole);
        for (; c < columns; c += width, piece += step)
            copy_piece(piece, from, r * stride + c, width, columns - c);
    }
}

NOINLINE static void pack_strips(float *strips, Operand a, Range rows, Range depth)
{
    Flow from = operand_at(a, rows.first, depth.first);
    if (a.transposed)
        stack(strips, BLOCK_ROWS * ROW_STRIDE, BLOCK_ROWS, from, a.stride, depth.count, rows.count);
    else
        flow_copy_rows(flow_of_floats(strips), ROW_STRIDE, from, a.stride, rows.count, depth.count);
}

NOINLINE static void pack_panels(Space space, Operand b, Block block)
{
    int64_t depth = block.depth.count;
    if (!b.transposed) {
        stack(space.panels, depth * PANEL, PANEL,
              operand_at(b, block.depth.first, block.columns.first), b.stride, depth,
              block.columns.count);
        return;
    }
    for (int64_t c = 0; c < block.columns.count; c += PANEL) {
        int64_t count = smaller(PANEL, block.columns.count - c);
        Flow from = operand_at(b, block.depth.first, block.columns.first + c);
        Matrix rows = {from.data, b.stride};
        if (from.bf16) {
            rows = (Matrix){space.wide, ROW_STRIDE};
            flow_copy_rows(flow_of_floats(rows.data), rows.stride, from, b.stride, count, depth);
        }
        matrix_transpose((Matrix){space.panels + c * depth, PANEL}, rows, count, depth);
    }
}

/* Spread over the tiles of the work that goes on meanwhile. */
static Fetch fetch_operand(Operand operand, Range rows, Range columns, Block meanwhile)
{
    if (rows.count == 0)
        return (Fetch){0};
    Fetch fetch = fetch_of(operand_at(operand, rows.first, columns.first), operand.stride,
                           operand.transposed ? columns.count : rows.count,
                           operand.transposed ? rows.count : columns.count, 0);
    int64_t lines = fetch.end / fetch.stride * divide_up(fetch.width, LINE_BYTES);
    int64_t tiles =
        divide_up(meanwhile.rows.count, BLOCK_ROWS) * divide_up(meanwhile.columns.count, PANEL);
    fetch.lines_per_block = divide_up(lines, larger(1, tiles));
    return fetch;
}

INLINE void multiply_tile(Matrix y, const float *strip, const float *panel, int64_t rows,
                          int64_t columns, int64_t depth, bool add, bool transposed)
{
    const Product tile = {
        y,
        {strip, .row_stride = transposed ? 1 : ROW_STRIDE,
         .depth_stride = transposed ? BLOCK_ROWS : 1},
        {(float *)panel, PANEL},
        rows,
        columns,
        depth,
        .add = add,
    };
    if (rows < BLOCK_ROWS || columns < PANEL) {
        const Product edge = tile; /* a copy, so that the compiler keeps `tile` out of memory */
        matrix_multiply(&edge);
        return;
    }
    UNROLL
    for (int64_t i = 0; i < BLOCK_ROWS; i++)
        flow_fetch(flow_of_floats(y.data), i * y.stride, PANEL);
    multiply_block(&tile, 0, 0, BLOCK_ROWS, 2, PANEL, false);
}

NOINLINE static void multiply_band(const PackedProduct *product, const float *strips,
                                   const float *panels, Block band, Fetch fetches[2])
{
    bool add = product->add || band.depth.first > 0;
    for (int64_t r = 0; r < band.rows.count; r += BLOCK_ROWS) {
        for (int64_t c = 0; c < band.columns.count; c += PANEL) {
            fetch_some(&fetches[0]);
            fetch_some(&fetches[1]);
            Matrix y = {matrix_at(product->y, band.rows.first + r, band.columns.first + c),
                        product->y.stride};
            const float *strip = strips + r * ROW_STRIDE;
            const float *panel = panels + c * band.depth.count;
            int64_t rows = smaller(BLOCK_ROWS, band.rows.count - r);
            int64_t columns = smaller(PANEL, band.columns.count - c);
            if (product->a.transposed)
                multiply_tile(y, strip, panel, rows, columns, band.depth.count, add, true);
            else
                multiply_tile(y, strip, panel, rows, columns, band.depth.count, add, false);
        }
    }
}

/* The band that starts `first` rows into a block. */
static Block band_of(Block block, int64_t first)
{
    block.rows = (Range){block.rows.first + first, smaller(BAND_ROWS, block.rows.count - first)};
    return block;
}

/* The first block of columns packs `a` for all of them. The coming band and the next block of b
 * are fetched meanwhile. */
static void multiply_bands(const PackedProduct *product, Space space, Block block, Block next)
{
    const Operand packed = {flow_of_floats(space.strips), .stride = ROW_STRIDE};
    Fetch fetches[2] = {[1] = fetch_operand(product->b, next.depth, next.columns, block)};
    for (int64_t r = 0; r < block.rows.count; r += BAND_ROWS) {
        Block band = band_of(block, r);
        float *strips = space.strips + r * ROW_STRIDE;
        if (block.columns.first == 0)
            pack_strips(strips, product->a, band.rows, band.depth);
        Block coming =
            r + BAND_ROWS < block.rows.count ? band_of(block, r + BAND_ROWS) : band_of(next, 0);
        if (coming.columns.first == 0)
            fetches[0] = fetch_operand(product->a, coming.rows, coming.depth, band);
        else
            fetches[0] = fetch_operand(
                packed, (Range){coming.rows.first - block.rows.first, coming.rows.count},
                (Range){0, coming.depth.count}, band);
        multiply_band(product, strips, space.panels, band, fetches);
    }
}

void packed_multiply(const PackedProduct *product, float *memory)
{
    float *wide = memory + MAX_DEPTH * MAX_COLUMNS;
    Space space = {memory, wide, wide + PANEL * ROW_STRIDE};
    Block next = {0};
    for (next_block(&next, product); next.rows.count > 0;) {
        Block block = next;
        next_block(&next, product);
        pack_panels(space, product->b, block);
        multiply_bands(product, space, block, next);
    }
}

typedef struct Matmul {
    PackedProduct product;
    float *space;
    int64_t scratch_bytes;
} Matmul;

static Matmul matmul_of(const Call *call, void *memory)
{
    const MatmulParameters *parameters = call->parameters;
    const Tensor *a = &call->in[0];
    const Tensor *b = &call->in[1];
    const Tensor *y = &call->out[0];
    int64_t rows = shape_rows(y->shape);
    int64_t columns = shape_columns(y->shape);
    PackedProduct product = {
        .y = {y->data, columns},
        .a = {flow_of(a), shape_columns(a->shape), parameters->transpose_a},
        .b = {flow_of(b), shape_columns(b->shape), parameters->transpose_b},
        .rows = rows,
        .columns = columns,
        .depth = shape_elements(a->shape) / rows,
    };
    Scratch scratch = {.base = memory};
    float *space = packed_space_new(&scratch, rows);
    if (flow_of(y).bf16)
        product.y = matrix_new(&scratch, smaller(rows, MAX_ROWS), columns);
    return (Matmul){product, space, scratch.bytes};
}

static int64_t packed_scratch_bytes(const Call *call)
{
    return matmul_of(call, NULL).scratch_bytes;
}

/* The sums start from the addend. A bias is the same for every row. */
static void start_sums(PackedProduct *part, const Tensor *addend, int64_t first_row)
{
    int64_t stride = addend->shape.rank == 1 ? 0 : part->columns;
    Flow from = flow_from(flow_of(addend), first_row * stride);
    part->add = true;
    if (from.data != part->y.data)
        flow_copy_rows(flow_of_floats(part->y.data), part->y.stride, from, stride, part->rows,
                       part->columns);
}

/* A block of rows at a time. A bf16 result is summed in scratch. */
static void run_packed(const Call *call, void *scratch)
{
    Matmul matmul = matmul_of(call, scratch);
    Flow y = flow_of(&call->out[0]);
    if (!y.bf16 && !call->in[2].data) {
        packed_multiply(&matmul.product, matmul.space);
        return;
    }
    PackedProduct part = matmul.product;
    for (Range rows = {0}; next_part(&rows, matmul.product.rows, MAX_ROWS, BAND_ROWS);) {
        Flow result = flow_from(y, rows.first * part.columns);
        part.a.flow = operand_at(matmul.product.a, rows.first, 0);
        part.y.data = y.bf16 ? matmul.product.y.data : result.data;
        part.rows = rows.count;
        if (call->in[2].data)
            start_sums(&part, &call->in[2], rows.first);
        packed_multiply(&part, matmul.space);
        if (y.bf16)
            flow_copy_rows(result, part.columns, flow_of_floats(part.y.data), part.y.stride,
                           rows.count, part.columns);
    }
}

CPU_KERNEL(packed) = {.run = run_packed, .scratch_bytes = packed_scratch_bytes};
