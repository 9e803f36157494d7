/* Cross-entropy. A warp or a block (THREADS) takes a row, and a second kernel sums the rows'
 * metrics. A thread reads only the logits whose gradients it writes, so dlogits may be logits. */
#include "kernels/cuda/loss.h"

#include "base/batch.h"
#include "kernels/cuda/device.cuh"

/* The sums are of logits less the largest. */
struct Softmax {
    float largest;
    float exponentials;
    float logits;
    float label_logit;
    uint32_t winner;
};

template <int W, int THREADS>
DEVICE Softmax softmax_of_row(const float *logits, uint32_t classes, uint32_t label)
{
    uint32_t first = threadIdx.x % THREADS * W;
    Softmax softmax = {-INFINITY, 0, 0, 0, classes};
    for (uint32_t column = first; column < classes; column += THREADS * W) {
        Pack<W> x = load<W>(logits + column);
        for (int i = 0; i < W; i++)
            softmax.largest = fmaxf(softmax.largest, x.at[i]);
    }
    softmax.largest = reduce<Largest, THREADS>(softmax.largest);

    for (uint32_t column = first; column < classes; column += THREADS * W) {
        Pack<W> x = load<W>(logits + column);
        for (int i = 0; i < W; i++) {
            float shifted = x.at[i] - softmax.largest;
            softmax.exponentials += expf(shifted);
            softmax.logits += shifted;
            if (column + i == label)
                softmax.label_logit = shifted;
            if (x.at[i] == softmax.largest)
                softmax.winner = Smallest::combine(softmax.winner, column + i);
        }
    }
    softmax.exponentials = reduce<Sum, THREADS>(softmax.exponentials);
    softmax.logits = reduce<Sum, THREADS>(softmax.logits);
    softmax.label_logit = reduce<Sum, THREADS>(softmax.label_logit);
    softmax.winner = reduce<Smallest, THREADS>(softmax.winner);
    return softmax;
}

DEVICE float row_loss(const CrossEntropyArguments &a, const Softmax &softmax)
{
    float smoothing = a.parameters.label_smoothing;
    /* Without smoothing, another class's logit may be -infinity. */
    float spread = smoothing > 0 ? smoothing * softmax.logits / (float)a.classes : 0.0F;
    return logf(softmax.exponentials) - fmaf(1 - smoothing, softmax.label_logit, spread);
}

template <int W, int THREADS> DEVICE void cross_entropy_row(const CrossEntropyArguments &a)
{
    uint32_t row = blockIdx.x * (BLOCK_THREADS / THREADS) + threadIdx.x / THREADS;
    if (row >= a.rows)
        return;
    const float *logits = a.logits + row * a.classes;
    bool counts = a.labels[row] != NO_TARGET;
    uint32_t label = a.labels[row];
    Softmax softmax = counts ? softmax_of_row<W, THREADS>(logits, a.classes, label) : Softmax{};
    if (threadIdx.x % THREADS == 0) {
        float *metrics = a.row_metrics + row;
        metrics[(size_t)METRIC_LOSS * a.rows] = counts ? row_loss(a, softmax) : 0.0F;
        metrics[(size_t)METRIC_CORRECT * a.rows] = counts && softmax.winner == label;
        metrics[(size_t)METRIC_TARGETS * a.rows] = counts;
    }
    if (!a.dlogits)
        return;

    float other_target = a.parameters.label_smoothing / (float)a.classes;
    float label_target = 1 - a.parameters.label_smoothing + other_target;
    for (uint32_t column = threadIdx.x % THREADS * W; column < a.classes; column += THREADS * W) {
        Pack<W> x = load<W>(logits + column);
        for (int i = 0; i < W; i++) {
            float probability = expf(x.at[i] - softmax.largest) / softmax.exponentials;
            float target = column + i == label ? label_target : other_target;
            x.at[i] = counts ? a.parameters.scale * (probability - target) : 0.0F;
        }
        store(a.dlogits + row * a.classes + column, x);
    }
}

template <int THREADS> DEVICE void cross_entropy_rows(const CrossEntropyArguments &a)
{
    if (a.width == WIDE)
        cross_entropy_row<WIDE, THREADS>(a);
    else
        cross_entropy_row<1, THREADS>(a);
}

CUDA_KERNEL(cross_entropy_by_warp_kernel, CrossEntropyArguments)
{
    cross_entropy_rows<WARP_THREADS>(a);
}

CUDA_KERNEL(cross_entropy_by_block_kernel, CrossEntropyArguments)
{
    cross_entropy_rows<BLOCK_THREADS>(a);
}

/* A block per metric. */
CUDA_KERNEL(cross_entropy_total_kernel, CrossEntropyArguments)
{
    double total = 0;
    for (uint32_t row = threadIdx.x; row < a.rows; row += BLOCK_THREADS)
        total += a.row_metrics[(size_t)blockIdx.x * a.rows + row];
    total = reduce<Sum, BLOCK_THREADS>(total);
    if (threadIdx.x == 0)
        a.metrics[blockIdx.x] = (float)total;
}
