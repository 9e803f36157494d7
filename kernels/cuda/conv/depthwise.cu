/* Depthwise convolutions. A thread loads the inputs under a patch of outputs once, and all loops
 * are unrolled, so that each index into its registers is a constant. */
#include "kernels/cuda/conv/depthwise.h"

#include "kernels/cuda/common/tiling.cuh"
#include "kernels/cuda/ops/pool.cuh"

template <typename T> constexpr int THREAD_CHANNELS = DEPTHWISE_BYTES / sizeof(T);

/* One axis of a patch, with its COUNT pixels and the SPAN of the other tensor that they meet. For
 * dgrad the patch is of dx, and starts where a window does. */
template <int SIZE, int STRIDE, int PIXELS, bool IS_DGRAD> struct PatchAxis {
    static constexpr int COUNT = PIXELS;
    static constexpr int REACH = (SIZE - 1) / STRIDE;
    static constexpr int SPAN = IS_DGRAD ? COUNT / STRIDE + REACH : (COUNT - 1) * STRIDE + SIZE;
    static_assert(!IS_DGRAD || COUNT % STRIDE == 0, "all patches must meet the weights alike");

    /* Both may wrap around, into the padding. */
    DEVICE uint32_t first(uint32_t patch, uint32_t padding)
    {
        return patch * COUNT - (IS_DGRAD ? padding % STRIDE : 0);
    }

    DEVICE uint32_t span_first(uint32_t patch, uint32_t padding)
    {
        return IS_DGRAD ? patch * (COUNT / STRIDE) + padding / STRIDE - REACH
                        : patch * COUNT * STRIDE - padding;
    }

    /* The window's cell that joins a pixel of the patch with one of the span, or else -1. */
    DEVICE int cell(int pixel, int other)
    {
        int index = IS_DGRAD ? pixel + (REACH - other) * STRIDE : other - pixel * STRIDE;
        return index >= 0 && index < SIZE ? index : -1;
    }
};

/* A thread's channels in a rectangle of an image, which may reach outside it. */
template <typename T> struct ImageView {
    T *tensor;
    Plane plane;
    Pixel corner;
    uint32_t channels;
    uint32_t start;

    __device__ bool has(int down, int across) const
    {
        return corner.row + down < plane.height && corner.column + across < plane.width;
    }

    __device__ uint32_t index(int down, int across) const
    {
        return start + (down * plane.width + across) * channels;
    }

    __device__ Stored<T, THREAD_CHANNELS<T>> fetch(int down, int across) const
    {
        return has(down, across) ? load_stored<T, THREAD_CHANNELS<T>>(tensor, index(down, across))
                                 : Stored<T, THREAD_CHANNELS<T>>{};
    }
};

template <typename T>
DEVICE ImageView<T> image_view(void *tensor, Plane plane, Pixel corner, const Tiling &tiling,
                               const Tile &tile)
{
    return {static_cast<T *>(tensor), plane, corner, tiling.channels,
            tile_index(tiling, tile, pixel_index(plane, corner))};
}

template <typename Rows, typename Columns>
DEVICE Pixel patch_corner(const DepthwiseArguments &a, Pixel patch)
{
    return {patch.sample, Rows::first(patch.row, a.padding[0]),
            Columns::first(patch.column, a.padding[1])};
}

template <typename Rows, typename Columns>
DEVICE Pixel span_corner(const DepthwiseArguments &a, Pixel patch)
{
    return {patch.sample, Rows::span_first(patch.row, a.padding[0]),
            Columns::span_first(patch.column, a.padding[1])};
}

/* Calls meet(row, column, the window's row, its column, value) for each pixel of the patch and each
 * value of the span that a window joins. */
template <typename Rows, typename Columns, typename T, typename Meet>
DEVICE void patch_meet(const ImageView<T> &span, Meet meet)
{
    UNROLLED
    for (int down = 0; down < Rows::SPAN; down++) {
        UNROLLED
        for (int across = 0; across < Columns::SPAN; across++) {
            auto value = to_float<T, THREAD_CHANNELS<T>>(span.fetch(down, across));
            UNROLLED
            for (int i = 0; i < Rows::COUNT * Columns::COUNT; i++) {
                int row = i / Columns::COUNT, column = i % Columns::COUNT;
                int cell_row = Rows::cell(row, down), cell_column = Columns::cell(column, across);
                if (cell_row >= 0 && cell_column >= 0)
                    meet(row, column, cell_row, cell_column, value);
            }
        }
    }
}

/* y, or with IS_DGRAD dx. */
template <typename T, int SIZE, int STRIDE, int HEIGHT, int WIDTH, bool IS_DGRAD>
DEVICE void depthwise_conv(const DepthwiseArguments &a)
{
    using Rows = PatchAxis<SIZE, STRIDE, HEIGHT, IS_DGRAD>;
    using Columns = PatchAxis<SIZE, STRIDE, WIDTH, IS_DGRAD>;
    constexpr int C = THREAD_CHANNELS<T>, CELLS = SIZE * SIZE;
    Tile tile = tile_of_thread(a.tiling);
    float weights[C * CELLS];
    UNROLLED
    for (int i = 0; i < C * CELLS; i += C) {
        Vec<C> some = load_as<T, C>(a.w, tile.channel * CELLS + i);
        for (int c = 0; c < C; c++)
            weights[i + c] = some.at[c];
    }

    for (uint32_t done = 0; done < tile.count; done++) {
        Pixel patch = pixel_at(a.patches, tile_row(tile, done));
        auto from = image_view<T>(IS_DGRAD ? a.y : a.x, IS_DGRAD ? a.output : a.input,
                                  span_corner<Rows, Columns>(a, patch), a.tiling, tile);
        Vec<C> sums[HEIGHT][WIDTH] = {};
        patch_meet<Rows, Columns>(from, [&](int row, int column, int r, int s, Vec<C> value) {
            for (int c = 0; c < C; c++)
                sums[row][column].at[c] =
                    fmaf(value.at[c], weights[c * CELLS + r * SIZE + s], sums[row][column].at[c]);
        });

        auto to = image_view<T>(IS_DGRAD ? a.x : a.y, IS_DGRAD ? a.input : a.output,
                                patch_corner<Rows, Columns>(a, patch), a.tiling, tile);
        UNROLLED
        for (int i = 0; i < HEIGHT * WIDTH; i++)
            if (to.has(i / WIDTH, i % WIDTH))
                store_as<T>(to.tensor, to.index(i / WIDTH, i % WIDTH), sums[i / WIDTH][i % WIDTH]);
    }
}

/* The first stage of dw. */
template <typename T, int SIZE, int STRIDE, int HEIGHT, int WIDTH>
DEVICE void depthwise_wgrad(const DepthwiseArguments &a)
{
    using Rows = PatchAxis<SIZE, STRIDE, HEIGHT, false>;
    using Columns = PatchAxis<SIZE, STRIDE, WIDTH, false>;
    constexpr int C = THREAD_CHANNELS<T>, CELLS = SIZE * SIZE;
    constexpr int PART = BLOCK_WARPS; /* the most that tile_sum takes */
    Vec<PART> sums[(C * CELLS + PART - 1) / PART] = {};
    Tile tile = tile_of_thread(a.tiling);
    for (uint32_t done = 0; done < tile.count; done++) {
        Pixel patch = pixel_at(a.patches, tile_row(tile, done));
        auto y =
            image_view<T>(a.y, a.output, patch_corner<Rows, Columns>(a, patch), a.tiling, tile);
        Vec<C> dy[HEIGHT][WIDTH];
        UNROLLED
        for (int i = 0; i < HEIGHT * WIDTH; i++)
            dy[i / WIDTH][i % WIDTH] = to_float<T, C>(y.fetch(i / WIDTH, i % WIDTH));

        auto x = image_view<T>(a.x, a.input, span_corner<Rows, Columns>(a, patch), a.tiling, tile);
        patch_meet<Rows, Columns>(x, [&](int row, int column, int r, int s, Vec<C> value) {
            for (int c = 0; c < C; c++) {
                int weight = c * CELLS + r * SIZE + s;
                float &sum = sums[weight / PART].at[weight % PART];
                sum = fmaf(value.at[c], dy[row][column].at[c], sum);
            }
        });
    }

    double *partials = a.partials + (size_t)tile.channel * CELLS * a.tiling.slices +
                       blockIdx.x / a.tiling.column_tiles;
    UNROLLED
    for (int first = 0; first < C * CELLS; first += PART) {
        Vec<PART> totals = tile_sum(a.tiling, sums[first / PART]);
        for (int i = 0; i < PART; i++)
            if (tile.is_leader && first + i < C * CELLS)
                partials[(first + i) * a.tiling.slices] = totals.at[i];
    }
}

#define DEPTHWISE_ENTRY(kernel, suffix, T, size, stride)                                       \
    CUDA_BOUNDED_KERNEL(depthwise_##size##_##stride##_##kernel##_##suffix, DepthwiseArguments, \
                        BLOCKS_FOR(T, DEPTHWISE_BLOCKS_PER_SM(size)))

#define DEPTHWISE_DIRECTIONS(suffix, T, size, stride, fh, fw, dh, dw, wh, ww) \
    DEPTHWISE_ENTRY(conv, suffix, T, size, stride)                            \
    {                                                                         \
        depthwise_conv<T, size, stride, fh, fw, false>(a);                    \
    }                                                                         \
    DEPTHWISE_ENTRY(conv_input_gradient, suffix, T, size, stride)             \
    {                                                                         \
        depthwise_conv<T, size, stride, dh, dw, true>(a);                     \
    }                                                                         \
    DEPTHWISE_ENTRY(conv_weight_gradient, suffix, T, size, stride)            \
    {                                                                         \
        depthwise_wgrad<T, size, stride, wh, ww>(a);                          \
    }

#define DEPTHWISE_KERNELS(...)                      \
    DEPTHWISE_DIRECTIONS(f32x1, float, __VA_ARGS__) \
    DEPTHWISE_DIRECTIONS(bf16x2, Bf16, __VA_ARGS__) \
    DEPTHWISE_DIRECTIONS(f16x2, F16, __VA_ARGS__)

DEPTHWISE_WINDOWS(DEPTHWISE_KERNELS)
