/* A linear layer's forward GEMM for a few samples, as y' = b a'. The weights b are used too few
 * times to repay packing, so they are read once from where they lie, and the small a and y are
 * transposed instead. */
#include "kernels/cpu/gemm/packed.h"
#include "kernels/cpu/gemm/pairs.h"

enum {
    MAX_SAMPLES = 32,
    /* Of b, in one GEMM. Its rows stay in L1 from one panel of samples to the next. */
    FEATURES = 2 * GEMM_MR,
    DEPTH = 512,
};

bool skinny_suits(const PackedGemm *gemm)
{
    bool is_readable = !gemm->b.view.pointer.bf16 || (NATIVE_BF16 && gemm->depth % 2 == 0);
    return gemm->b.transposed && gemm->rows <= MAX_SAMPLES && is_readable;
}

typedef struct Skinny {
    const PackedGemm *gemm;
    Grid grid;
} Skinny;

static void multiply_features(Matrix y_transposed, Matrix a_transposed, const PackedGemm *gemm,
                              Range features)
{
    const bool pairs = gemm->b.view.pointer.bf16;
    const MatrixView addend = view_from(gemm->addend, 0, features.first);
    if (addend.pointer.data)
        pack_transposed(y_transposed, addend, features.count, gemm->rows, false);
    for (int64_t k = 0; k < gemm->depth; k += DEPTH) {
        int64_t depth = smaller(DEPTH, gemm->depth - k);
        pack_transposed(a_transposed, view_from(gemm->a.view, 0, k), depth, gemm->rows, pairs);
        for (int64_t f = 0; f < features.count; f += FEATURES) {
            MatrixView b = view_from(gemm->b.view, features.first + f, k);
            matrix_multiply(&(MicroGemm){
                .y = {matrix_at(y_transposed, f, 0), y_transposed.stride},
                .a = {b.pointer.data, .row_stride = packed_depth(b.stride, pairs),
                      .depth_stride = 1},
                .b = a_transposed,
                .rows = smaller(FEATURES, features.count - f),
                .columns = a_transposed.stride,
                .depth = packed_depth(depth, pairs),
                .add = k > 0 || addend.pointer.data,
                .pairs = pairs,
                .alpha = gemm->alpha,
            });
        }
    }
}

static void multiply_pieces(const void *context, Worker *worker)
{
    const Skinny *skinny = context;
    const PackedGemm *gemm = skinny->gemm;
    const int64_t stride = round_up(gemm->rows, LANES);
    const int64_t most = grid_piece(&skinny->grid, 0).columns.count;
    const Matrix a_transposed = {SCRATCH_NEW(&worker->scratch, float, DEPTH *stride), stride};
    const Matrix y_transposed = {SCRATCH_NEW(&worker->scratch, float, most *stride), stride};
    const Matrix y = matrix_new(&worker->scratch, gemm->rows, most);
    while (next_piece(worker)) {
        const Range features = grid_piece(&skinny->grid, worker->piece).columns;
        multiply_features(y_transposed, a_transposed, gemm, features);
        pack_transposed(y, view_of(y_transposed), gemm->rows, features.count, false);
        typed_copy_rows(view_from(gemm->y, 0, features.first).pointer, gemm->y.stride,
                        typed_of_floats(y.data), y.stride, gemm->rows, features.count);
    }
}

void skinny_multiply(CpuLaunch *launch, const PackedGemm *gemm)
{
    /* Fewer samples take as long as a whole vector of them. */
    const int64_t samples = round_up(gemm->rows, LANES);
    const Skinny skinny = {gemm, grid_of(launch, (GridAxis){samples, samples, 0},
                                         (GridAxis){gemm->columns, LINE_FLOATS, LINE_FLOATS},
                                         gemm->depth, 1)};
    for_each_piece(launch, skinny.grid.pieces, multiply_pieces, &skinny);
}
