#include "kernels/cpu/launch.h"

#include "kernels/cpu/float_mode.h"

#include <assert.h>

enum {
    /* Spare pieces let a thread that is ahead take work from one that was slowed. */
    MAX_PIECES_PER_THREAD = 8,
    /* A smaller piece is done sooner than another thread hears of it. */
    MIN_PIECE_ELEMENTS = 8192,
    MIN_PIECE_PRODUCTS = 1 << 16,
    /* Small items go in runs, so that vectors are whole and threads share no cache line. */
    ALIGNED_ITEMS = 64,
};

typedef struct PieceLoop {
    const CpuLaunch *launch;
    int64_t pieces;
    WorkerFunction *function;
    const void *context;
} PieceLoop;

static void work_on_pieces(void *context, int thread)
{
    const PieceLoop *loop = context;
    const CpuLaunch *launch = loop->launch;
    Worker worker = {.scratch.base = launch->own + thread * launch->own_bytes,
                     .piece = -1,
                     .pieces = loop->pieces,
                     .pool = launch->pool,
                     .thread = thread};
    if (thread > 0)
        float_mode_set(FLOAT_MODE_OF_KERNELS);
    loop->function(loop->context, &worker);
    assert(worker.scratch.bytes <= launch->own_bytes);
}

void for_each_piece(CpuLaunch *launch, int64_t pieces, WorkerFunction *function,
                    const void *context)
{
    if (!launch->sizing) {
        thread_pool_run(launch->pool, pieces, work_on_pieces,
                        &(PieceLoop){launch, pieces, function, context});
        return;
    }
    Worker worker = {.pieces = pieces};
    function(context, &worker);
    launch->own_bytes = larger(launch->own_bytes, worker.scratch.bytes);
}

bool next_piece(Worker *worker)
{
    worker->is_first = worker->piece < 0;
    return worker->pool && thread_pool_take(worker->pool, worker->thread, &worker->piece);
}

int64_t pieces_for(const CpuLaunch *launch, int64_t count, int64_t size)
{
    int64_t threads = launch->threads;
    int64_t most = threads == 1 ? 1 : threads * MAX_PIECES_PER_THREAD;
    int64_t pieces = larger(1, smaller(most, smaller(count, count * size / MIN_PIECE_ELEMENTS)));
    return pieces > threads ? pieces / threads * threads : pieces;
}

typedef struct RangeLoop {
    int64_t count, unit;
    RangeFunction *function;
    const void *context;
} RangeLoop;

static void work_on_ranges(const void *context, Worker *worker)
{
    const RangeLoop *loop = context;
    while (next_piece(worker))
        loop->function(loop->context,
                       aligned_part(loop->count, loop->unit, worker->pieces, worker->piece));
}

void for_each_range(CpuLaunch *launch, int64_t count, int64_t size, RangeFunction *function,
                    const void *context)
{
    const RangeLoop loop = {count, size <= ALIGNED_ITEMS ? ALIGNED_ITEMS : 1, function, context};
    for_each_piece(launch, pieces_for(launch, count, size), work_on_ranges, &loop);
}

static Grid grid_cut(Grid grid, int64_t row_parts, int64_t column_parts)
{
    grid.row_parts = smaller(row_parts, divide_up(grid.rows.length, grid.rows.unit));
    grid.column_parts = smaller(column_parts, divide_up(grid.columns.length, grid.columns.unit));
    grid.pieces = grid.slices * grid.row_parts * grid.column_parts;
    return grid;
}

/* In multiply-adds, until the last thread is done. */
static double grid_time(const Grid *grid, int64_t depth, int threads)
{
    const double lag = 0.1; /* of the slowest thread, in pieces */
    GridPiece largest = grid_piece(grid, 0);
    double piece = (double)(largest.rows.count + grid->rows.overhead) *
                   (double)(largest.columns.count + grid->columns.overhead) * (double)depth /
                   (double)grid->slices;
    if (grid->pieces == 1)
        return piece;
    return ((double)divide_up(grid->pieces, threads) + lag) * (piece + MIN_PIECE_PRODUCTS);
}

Grid grid_of(const CpuLaunch *launch, GridAxis rows, GridAxis columns, int64_t depth,
             int64_t slices)
{
    Grid best = {rows, columns, slices, 1, 1, slices};
    if (launch->threads == 1)
        return best;
    double least = grid_time(&best, depth, launch->threads);
    for (int64_t each = 1; each <= MAX_PIECES_PER_THREAD; each *= 2) {
        int64_t parts = each * launch->threads / slices;
        for (int64_t side = 1; side * side <= parts; side++) {
            const Grid cuts[] = {grid_cut(best, parts / side, side),
                                 grid_cut(best, side, parts / side)};
            for (int i = 0; i < COUNT_OF(cuts); i++) {
                double time = grid_time(&cuts[i], depth, launch->threads);
                if (time < least) {
                    least = time;
                    best = cuts[i];
                }
            }
        }
    }
    return best;
}

GridPiece grid_piece(const Grid *grid, int64_t piece)
{
    int64_t part = piece / grid->slices;
    return (GridPiece){
        piece % grid->slices,
        aligned_part(grid->rows.length, grid->rows.unit, grid->row_parts, part % grid->row_parts),
        aligned_part(grid->columns.length, grid->columns.unit, grid->column_parts,
                     part / grid->row_parts),
    };
}
