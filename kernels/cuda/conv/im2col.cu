/* A thread keeps one vector of y's columns, and so works out once where they lie in a window. */
#include "kernels/cuda/conv/im2col.h"

#include "kernels/cuda/common/tiling.cuh"
#include "kernels/cuda/ops/pool.cuh"

/* From a window's corner. */
struct WindowTerm {
    uint32_t down;
    uint32_t across;
    uint32_t offset;
};

DEVICE WindowTerm window_term(const Im2colArguments &a, uint32_t column)
{
    constexpr uint32_t BELOW_ANY_IMAGE = 1U << 31;
    uint32_t cell = column / a.channels;
    uint32_t down = cell / a.conv.window.size[1] * conv_dilation(&a.conv, 0);
    uint32_t across = cell % a.conv.window.size[1] * conv_dilation(&a.conv, 1);
    return {column < a.terms ? down : BELOW_ANY_IMAGE, across,
            (down * a.input.width + across) * a.channels + column % a.channels};
}

TILED_KERNEL(im2col, Im2colArguments)
{
    Tile tile = tile_of_thread(a.tiling);
    WindowTerm terms[W];
    for (int i = 0; i < W; i++)
        terms[i] = window_term(a, tile.channel + i);
    auto fetch = [&](uint32_t row) {
        Pixel corner = window_corner(a.conv.window, pixel_at(a.output, row));
        uint32_t start = pixel_index(a.input, corner) * a.channels;
        Vec<W, T> values = {};
        for (int i = 0; i < W; i++)
            if (corner.row + terms[i].down < a.input.height &&
                corner.column + terms[i].across < a.input.width)
                values.at[i] = static_cast<const T *>(a.x)[start + terms[i].offset];
        return values;
    };
    tile_visit<true>(tile, fetch, [&](uint32_t row, Vec<W, T> values) {
        store(static_cast<T *>(a.y) + tile_index(a.tiling, tile, row), values);
    });
}
