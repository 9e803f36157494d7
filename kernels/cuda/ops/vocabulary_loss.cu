/* The cross entropy of a tile of logits. A warp or block takes a row and reads it twice: once for
 * an online softmax, and once to write the gradient over it. */
#include "kernels/cuda/ops/vocabulary_loss.h"

#include "base/batch.h"
#include "kernels/cuda/ops/loss.cuh"

#include <float.h>

VECTOR_KERNEL(pad, PadArguments)
{
    uint32_t first = thread_index() * W;
    if (first < a.y_count)
        store_as<T>(a.y, first, first < a.x_count ? load_typed<W>(a.x_type, a.x, first) : Vec<W>{});
}

/* Rounding the exponent costs far less than 16 bits have already lost, and halves the instructions.
 */
template <typename T> DEVICE float exponential(float x)
{
    return is_low_precision<T> ? quick_exp2(x * LOG2_E) : expf(x);
}

/* With the bias, and -infinity in the padding. */
template <int W>
DEVICE Vec<W> logits_finish(const VocabularyArguments &a, uint32_t column, Vec<W> x)
{
    if (column + W <= a.classes)
        return a.bias ? vec_add(x, load<W>(a.bias + column)) : x;
    for (int i = 0; i < W; i++)
        x.at[i] = column + i >= a.classes ? -INFINITY
                  : a.bias                ? x.at[i] + a.bias[column + i]
                                          : x.at[i];
    return x;
}

/* Calls visit(column, logits) for each of the thread's vectors, with several loads in flight. Going
 * BACK, it starts with what is likeliest to be still in the cache. */
template <typename T, int W, bool BACK, typename Visit>
DEVICE void logits_visit(const VocabularyArguments &a, const T *row, Visit visit)
{
    constexpr uint32_t LOADS = 4;
    RowThread thread = row_thread(a.mapping);
    uint32_t step = thread.step;
    uint32_t rounds = (a.mapping.columns + LOADS * step - 1) / (LOADS * step);
    for (uint32_t round = 0; round < rounds; round++) {
        uint32_t first = (BACK ? rounds - 1 - round : round) * LOADS * step + thread.first;
        Stored<T, W> vectors[LOADS] = {};
        UNROLLED
        for (uint32_t i = 0; i < LOADS; i++)
            if (first + i * step < a.mapping.columns)
                vectors[i] = load_stored<T, W>(row, first + i * step);
        UNROLLED
        for (uint32_t i = 0; i < LOADS; i++)
            if (first + i * step < a.mapping.columns)
                visit(first + i * step,
                      logits_finish(a, first + i * step, to_float<T, W>(vectors[i])));
    }
}

struct RunningSoftmax {
    float largest;
    float exponentials;     /* of the logits minus the largest */
    float logits;           /* their sum, with smoothing only */
    uint32_t argmax_vector; /* the first column of the first vector that holds the largest */
};

template <typename T, int W>
DEVICE RunningSoftmax vocabulary_softmax(const VocabularyArguments &a, const T *row)
{
    RunningSoftmax own = {-FLT_MAX, 0, 0, a.mapping.columns};
    logits_visit<T, W, false>(a, row, [&](uint32_t column, Vec<W> x) {
        float largest = own.largest;
        for (int i = 0; i < W; i++)
            largest = fmaxf(largest, x.at[i]);
        float exponentials = 0;
        for (int i = 0; i < W; i++)
            exponentials += exponential<T>(x.at[i] - largest);
        own.exponentials =
            fmaf(own.exponentials, exponential<T>(own.largest - largest), exponentials);
        own.argmax_vector = largest > own.largest ? column : own.argmax_vector;
        own.largest = largest;
        if (a.loss.parameters.label_smoothing > 0)
            for (int i = 0; i < W; i++)
                own.logits += column + i < a.classes ? x.at[i] : 0.0F;
    });
    float largest = row_reduce<Max>(a.mapping, own.largest);
    return {
        largest,
        row_reduce<Sum>(a.mapping, own.exponentials * exponential<T>(own.largest - largest)),
        row_reduce<Sum>(a.mapping, own.logits),
        row_reduce<Min>(a.mapping, own.largest == largest ? own.argmax_vector : a.mapping.columns)};
}

/* `near` is the vector that holds the label's logit. */
template <int W>
DEVICE RowMetrics vocabulary_metrics(const VocabularyArguments &a, RunningSoftmax softmax,
                                     uint32_t label, Vec<W> near)
{
    float own = 0;
    uint32_t argmax = a.mapping.columns;
    for (int i = W - 1; i >= 0; i--) {
        own = label % W == (uint32_t)i ? near.at[i] - softmax.largest : own;
        argmax = near.at[i] == softmax.largest ? softmax.argmax_vector + i : argmax;
    }
    float smoothing = a.loss.parameters.label_smoothing;
    float mean = softmax.logits / (float)a.classes - softmax.largest;
    float loss = logf(softmax.exponentials) - fmaf(1 - smoothing, own, smoothing * mean);
    return {loss, (float)(argmax == label), 1, 1};
}

template <typename T, int W> DEVICE void vocabulary_loss(const VocabularyArguments &a)
{
    RowThread thread = row_thread(a.mapping);
    if (thread.row >= a.mapping.rows)
        return;
    T *row = static_cast<T *>(a.logits) + (size_t)thread.row * a.mapping.columns;
    thread.row += a.top;
    if (a.loss.labels[thread.row] == NO_TARGET) {
        row_metrics_store(a.loss, thread, {});
        if (a.writes_gradient)
            for (uint32_t column = thread.first; column < a.mapping.columns; column += thread.step)
                store_as<T>(row, column, Vec<W>{});
        return;
    }
    uint32_t label = a.loss.labels[thread.row];
    RunningSoftmax softmax = vocabulary_softmax<T, W>(a, row);
    /* Only the thread that will overwrite the label's logit can safely read it. */
    uint32_t near = label / W * W;
    if (near % thread.step == thread.first)
        row_metrics_store(a.loss, {thread.row, 0, 0},
                          vocabulary_metrics(a, softmax, label,
                                             logits_finish(a, near, load_as<T, W>(row, near))));
    if (!a.writes_gradient)
        return;

    float scale = gradient_scale(a.loss);
    float smoothing = a.loss.parameters.label_smoothing;
    float factor = scale / softmax.exponentials;
    float of_others = scale * smoothing / (float)a.classes;
    float of_label = fmaf(scale, 1 - smoothing, of_others);
    logits_visit<T, W, true>(a, row, [&](uint32_t column, Vec<W> x) {
        for (int i = 0; i < W; i++)
            x.at[i] = fmaf(factor, exponential<T>(x.at[i] - softmax.largest),
                           column + i == label ? -of_label : -of_others);
        stream_as<T>(row, column, x); /* to leave the cache to rows that will be read again */
    });
}

/* Rows are padded, so they never need the scalar variants. */
VECTORIZED_VARIANTS(vocabulary_loss, VocabularyArguments, 4, 3)
