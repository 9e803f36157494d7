/* How a kernel spreads its work over a device's threads.
 *
 * A kernel is a sequence of parallel loops. A loop is cut into pieces, and any thread may take any
 * piece. There are two kinds of cut:
 *
 * - Between results (ranges and grids, here). No sum changes, so these may suit the thread count.
 * - Within a sum (slices, in simd/partial_sums.h). These follow from shapes alone.
 *
 * Compiling a call runs its kernel once without taking any piece, to size the scratch memory. */
#pragma once

#include "base/os/thread_pool.h"
#include "kernels/cpu/scratch.h"

typedef struct CpuLaunch {
    ThreadPool *pool;
    int threads;
    bool sizing;    /* then nothing but shapes and parameters may be touched */
    Scratch shared; /* lasts for the call */
    char *own;      /* each thread's own scratch, `own_bytes` apart */
    int64_t own_bytes;
} CpuLaunch;

/* One thread's part in a loop. */
typedef struct Worker {
    Scratch scratch; /* its own, for this loop; holds whatever was left there */
    int64_t piece, pieces;
    bool is_first; /* of the pieces that this thread takes */
    ThreadPool *pool;
    int thread;
} Worker;

/* Takes scratch, and then works `while (next_piece(worker))`. */
typedef void WorkerFunction(const void *context, Worker *worker);

void for_each_piece(CpuLaunch *launch, int64_t pieces, WorkerFunction *function,
                    const void *context);
bool next_piece(Worker *worker);

/* The current piece's share of `count` items. */
static inline Range worker_range(const Worker *worker, int64_t count)
{
    return range_part(count, worker->pieces, worker->piece);
}

/* How many pieces suit `count` independent items that each touch `size` elements. */
int64_t pieces_for(const CpuLaunch *launch, int64_t count, int64_t size);

/* A loop over such items that needs no scratch. */
typedef void RangeFunction(const void *context, Range items);

void for_each_range(CpuLaunch *launch, int64_t count, int64_t size, RangeFunction *function,
                    const void *context);

/* One axis of a result, which is cut at multiples of `unit`. Each part repeats some work, such as
 * packing the other operand, that costs as much as `overhead` more of its length. */
typedef struct GridAxis {
    int64_t length, unit, overhead;
} GridAxis;

typedef struct Grid {
    GridAxis rows, columns;
    int64_t slices, row_parts, column_parts;
    int64_t pieces;
} Grid;

typedef struct GridPiece {
    int64_t slice;
    Range rows, columns;
} GridPiece;

/* The fastest cut of a result whose cells take `depth` multiply-adds each, in `slices` slices. */
Grid grid_of(const CpuLaunch *launch, GridAxis rows, GridAxis columns, int64_t depth,
             int64_t slices);

/* Columns change least often, and piece 0 is the largest. */
GridPiece grid_piece(const Grid *grid, int64_t piece);

/* Part `index` of a length, cut at multiples of `unit`. */
static inline Range aligned_part(int64_t length, int64_t unit, int64_t parts, int64_t index)
{
    Range units = range_part(divide_up(length, unit), parts, index);
    int64_t first = smaller(units.first * unit, length);
    return (Range){first, smaller(units.count * unit, length - first)};
}
