/* A block of b, packed in panels, stays in the second cache while strips of `a` pass through the
 * first, so y is written along its rows. */
#include "kernels/cpu/vector/packed.h"

#include "kernels/cpu/vector/methods.h"

#define MAX_DEPTH INT64_C(256)
#define MAX_COLUMNS INT64_C(192)
#define MAX_ROWS INT64_C(1032)
#define ROW_STRIDE (MAX_DEPTH + LINE_FLOATS)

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
    return SCRATCH_NEW(scratch, float, MAX_DEPTH *MAX_COLUMNS + (PANEL + strip_rows) * ROW_STRIDE);
}

/* The next of the nearly equal parts of a length, which are whole units but for the last. */
static bool next_part(Range *part, int64_t length, int64_t most, int64_t unit)
{
    part->first += part->count;
    int64_t left = length - part->first;
    if (left == 0)
        return false;
    part->count = smaller(left, round_up(divide_up(left, divide_up(left, most)), unit));
    return true;
}

static Flow operand_at(Operand operand, int64_t row, int64_t column)
{
    return flow_from(operand.flow, operand.transposed ? column * operand.stride + row
                                                      : row * operand.stride + column);
}

/* Cuts the rows of `from` into pieces of `width`, and stacks the pieces of each column, `step`
 * apart. A piece is stored as whole vectors, whose excess the next row overwrites. */
INLINE void stack(float *to, int64_t step, int64_t width, Flow from, int64_t stride, int64_t rows,
                  int64_t columns)
{
    enum { BAND = 8 };
    for (int64_t band = 0; band < rows; band += BAND) {
        int64_t end = smaller(band + BAND, rows);
        float *piece = to;
        for (int64_t c = 0; c < columns; c += width, piece += step) {
            for (int64_t r = band; r < end; r++) {
                flow_prefetch(from, (r + BAND) * stride + c);
                UNROLL
                for (int64_t i = 0; i < width; i += LANES)
                    vector_store(piece + r * width + i,
                                 flow_load(from, r * stride + c + i, larger(0, columns - c - i)),
                                 LANES);
            }
        }
    }
}

static void pack_strips(Space space, Operand a, Block block)
{
    Flow from = operand_at(a, block.rows.first, block.depth.first);
    if (a.transposed)
        stack(space.strips, BLOCK_ROWS * ROW_STRIDE, BLOCK_ROWS, from, a.stride, block.depth.count,
              block.rows.count);
    else
        flow_copy_rows(flow_of_floats(space.strips), ROW_STRIDE, from, a.stride, block.rows.count,
                       block.depth.count);
}

static void pack_panels(Space space, Operand b, Block block)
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

static void multiply_block(const PackedProduct *product, Space space, Block block)
{
    bool transposed = product->a.transposed;
    Product tile = {
        .y.stride = product->y.stride,
        .a = {.row_stride = transposed ? 1 : ROW_STRIDE,
              .depth_stride = transposed ? BLOCK_ROWS : 1},
        .b.stride = PANEL,
        .depth = block.depth.count,
        .add = product->add || block.depth.first > 0,
    };
    for (int64_t r = 0; r < block.rows.count; r += BLOCK_ROWS) {
        tile.a.data = space.strips + r * ROW_STRIDE;
        tile.rows = smaller(BLOCK_ROWS, block.rows.count - r);
        for (int64_t c = 0; c < block.columns.count; c += PANEL) {
            tile.y.data = matrix_at(product->y, block.rows.first + r, block.columns.first + c);
            tile.b.data = space.panels + c * tile.depth;
            tile.columns = smaller(PANEL, block.columns.count - c);
            for (int64_t i = 0; i < tile.rows; i++)
                flow_fetch(flow_of_floats(tile.y.data), i * tile.y.stride, PANEL);
            matrix_multiply(&tile);
        }
    }
}

void packed_multiply(const PackedProduct *product, float *memory)
{
    float *wide = memory + MAX_DEPTH * MAX_COLUMNS;
    Space space = {memory, wide, wide + PANEL * ROW_STRIDE};
    for (Range rows = {0}; next_part(&rows, product->rows, MAX_ROWS, BLOCK_ROWS);) {
        for (Range depth = {0}; next_part(&depth, product->depth, MAX_DEPTH, LINE_FLOATS);) {
            Block block = {.rows = rows, .depth = depth};
            pack_strips(space, product->a, block);
            while (next_part(&block.columns, product->columns, MAX_COLUMNS, PANEL)) {
                pack_panels(space, product->b, block);
                multiply_block(product, space, block);
            }
        }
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

/* A bf16 result is summed in scratch, a block of rows at a time. */
static void run_packed(const Call *call, void *scratch)
{
    Matmul matmul = matmul_of(call, scratch);
    Flow y = flow_of(&call->out[0]);
    if (!y.bf16) {
        packed_multiply(&matmul.product, matmul.space);
        return;
    }
    PackedProduct part = matmul.product;
    for (Range rows = {0}; next_part(&rows, matmul.product.rows, MAX_ROWS, BLOCK_ROWS);) {
        part.a.flow = operand_at(matmul.product.a, rows.first, 0);
        part.rows = rows.count;
        packed_multiply(&part, matmul.space);
        flow_copy_rows(flow_from(y, rows.first * part.columns), part.columns,
                       flow_of_floats(part.y.data), part.y.stride, rows.count, part.columns);
    }
}

CPU_KERNEL(packed) = {.run = run_packed, .scratch_bytes = packed_scratch_bytes};
