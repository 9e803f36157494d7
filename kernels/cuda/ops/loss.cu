/* Losses and accuracy counts. A warp or block takes a row, and a second kernel sums the rows'
 * results. In a loss, a thread reads only the logits whose gradients it writes, so dlogits may
 * alias logits. */
#include "kernels/cuda/ops/loss.cuh"

#include "base/batch.h"

/* Calls a function template with the vector width that the host chose for the logits. */
#define WITH_WIDTH(mapping, function, ...)                                            \
    ((mapping).format.width == F32_PER_VECTOR ? function<F32_PER_VECTOR>(__VA_ARGS__) \
                                              : function<1>(__VA_ARGS__))

/* Whether the thread has a row with a target. A row without one gets its zeros here. */
template <int W> DEVICE bool row_has_target(const LossArguments &a, const RowThread &thread)
{
    if (thread.row >= a.mapping.rows)
        return false;
    if (a.labels[thread.row] != NO_TARGET)
        return true;
    row_metrics_store(a, thread, {});
    if (a.dlogits)
        for (uint32_t column = thread.first; column < a.mapping.columns; column += thread.step)
            store(a.dlogits + thread.row * a.mapping.columns + column, Vec<W>{});
    return false;
}

/* The two classes of a row under mixup or CutMix, each with its lambda times its class weight. */
struct MixedLabel {
    uint32_t label;
    uint32_t label_b;
    float of_label;
    float of_label_b;
};

template <int W> DEVICE Vec<W> class_weights(const float *weights, uint32_t column)
{
    if (weights)
        return load<W>(weights + column);
    Vec<W> ones;
    for (int i = 0; i < W; i++)
        ones.at[i] = 1;
    return ones;
}

DEVICE MixedLabel mixture_of_row(const CrossEntropyArguments &a, uint32_t row)
{
    uint32_t label = a.loss.labels[row];
    uint32_t label_b = a.labels_b ? a.labels_b[row] : label;
    float lambda = a.labels_b ? a.lambdas[row] : 1.0F;
    return {label, label_b, lambda * class_weights<1>(a.class_weights, label).at[0],
            (1 - lambda) * class_weights<1>(a.class_weights, label_b).at[0]};
}

DEVICE float mixture_at(const MixedLabel &mixture, uint32_t column)
{
    return (column == mixture.label ? mixture.of_label : 0.0F) +
           (column == mixture.label_b ? mixture.of_label_b : 0.0F);
}

/* Sums over the classes, after subtracting the largest logit. */
struct SoftmaxSums {
    float largest;
    float exponentials;
    float weights;
    float weighted_logits;
    float mixed_logits;
    uint32_t argmax;
};

template <int W>
DEVICE SoftmaxSums softmax_of_row(const CrossEntropyArguments &a, const RowThread &thread,
                                  const MixedLabel &mixture)
{
    const RowMapping &mapping = a.loss.mapping;
    const float *logits = a.loss.logits + thread.row * mapping.columns;
    SoftmaxSums softmax = {-INFINITY, 0, 0, 0, 0, mapping.columns};
    for (uint32_t column = thread.first; column < mapping.columns; column += thread.step) {
        Vec<W> x = load<W>(logits + column);
        for (int i = 0; i < W; i++)
            softmax.largest = fmaxf(softmax.largest, x.at[i]);
    }
    softmax.largest = row_reduce<Max>(mapping, softmax.largest);

    for (uint32_t column = thread.first; column < mapping.columns; column += thread.step) {
        Vec<W> x = load<W>(logits + column);
        Vec<W> weights = class_weights<W>(a.class_weights, column);
        for (int i = 0; i < W; i++) {
            float shifted = x.at[i] - softmax.largest;
            float part = mixture_at(mixture, column + i);
            softmax.exponentials += expf(shifted);
            softmax.weights += weights.at[i];
            softmax.weighted_logits = fmaf(weights.at[i], shifted, softmax.weighted_logits);
            if (part != 0)
                softmax.mixed_logits = fmaf(part, shifted, softmax.mixed_logits);
            if (x.at[i] == softmax.largest)
                softmax.argmax = Min::combine(softmax.argmax, column + i);
        }
    }
    softmax.exponentials = row_reduce<Sum>(mapping, softmax.exponentials);
    softmax.weights = row_reduce<Sum>(mapping, softmax.weights);
    softmax.weighted_logits = row_reduce<Sum>(mapping, softmax.weighted_logits);
    softmax.mixed_logits = row_reduce<Sum>(mapping, softmax.mixed_logits);
    softmax.argmax = row_reduce<Min>(mapping, softmax.argmax);
    return softmax;
}

/* With target = (1 - s) * mixture + s / C * weight for each class, and `mass` their sum, the loss
 * is -sum(target * log p) and its gradient mass * p - target. */
template <int W> DEVICE void cross_entropy_row(const CrossEntropyArguments &a)
{
    const RowMapping &mapping = a.loss.mapping;
    RowThread thread = row_thread(mapping);
    if (!row_has_target<W>(a.loss, thread))
        return;
    MixedLabel mixture = mixture_of_row(a, thread.row);
    SoftmaxSums softmax = softmax_of_row<W>(a, thread, mixture);

    float smoothing = a.loss.parameters.label_smoothing;
    float uniform = smoothing / (float)mapping.columns;
    float weight = mixture.of_label + mixture.of_label_b;
    float mass =
        fmaf(smoothing, softmax.weights / (float)mapping.columns, (1 - smoothing) * weight);
    /* Without smoothing, another class's logit may be -infinity. */
    float smoothed = smoothing > 0 ? uniform * softmax.weighted_logits : 0.0F;
    float loss =
        mass * logf(softmax.exponentials) - fmaf(1 - smoothing, softmax.mixed_logits, smoothed);
    row_metrics_store(a.loss, thread, {loss, (float)(softmax.argmax == mixture.label), 1, weight});
    if (!a.loss.dlogits)
        return;

    float scale = gradient_scale(a.loss);
    for (uint32_t column = thread.first; column < mapping.columns; column += thread.step) {
        uint32_t index = thread.row * mapping.columns + column;
        Vec<W> x = load<W>(a.loss.logits + index);
        Vec<W> weights = class_weights<W>(a.class_weights, column);
        for (int i = 0; i < W; i++) {
            float probability = expf(x.at[i] - softmax.largest) / softmax.exponentials;
            float target =
                fmaf(1 - smoothing, mixture_at(mixture, column + i), uniform * weights.at[i]);
            x.at[i] = scale * fmaf(mass, probability, -target);
        }
        store(a.loss.dlogits + index, x);
    }
}

CUDA_KERNEL(cross_entropy_kernel, CrossEntropyArguments)
{
    WITH_WIDTH(a.loss.mapping, cross_entropy_row, a);
}

template <int W> DEVICE void squared_error_row(const SquaredErrorArguments &a)
{
    const RowMapping &mapping = a.loss.mapping;
    RowThread thread = row_thread(mapping);
    if (!row_has_target<W>(a.loss, thread))
        return;
    float factor = 2 * gradient_scale(a.loss) / (float)mapping.columns;
    float squares = 0;
    for (uint32_t column = thread.first; column < mapping.columns; column += thread.step) {
        uint32_t index = thread.row * mapping.columns + column;
        Vec<W> x = load<W>(a.loss.logits + index);
        Vec<W> values = load<W>(a.values + index);
        for (int i = 0; i < W; i++) {
            float error = x.at[i] - values.at[i];
            squares = fmaf(error, error, squares);
            x.at[i] = factor * error;
        }
        if (a.loss.dlogits)
            store(a.loss.dlogits + index, x);
    }
    float loss = row_reduce<Sum>(mapping, squares) / (float)mapping.columns;
    row_metrics_store(a.loss, thread, {loss, 0, 1, 1});
}

CUDA_KERNEL(squared_error_kernel, SquaredErrorArguments)
{
    WITH_WIDTH(a.loss.mapping, squared_error_row, a);
}

/* With z the logit, negated where the value is 1, the loss is softplus(z). */
template <int W> DEVICE void binary_cross_entropy_row(const BinaryCrossEntropyArguments &a)
{
    const RowMapping &mapping = a.loss.mapping;
    RowThread thread = row_thread(mapping);
    if (!row_has_target<W>(a.loss, thread))
        return;
    float factor = gradient_scale(a.loss) / (float)mapping.columns;
    float losses = 0;
    uint32_t wrong = 0;
    for (uint32_t column = thread.first; column < mapping.columns; column += thread.step) {
        uint32_t index = thread.row * mapping.columns + column;
        Vec<W> x = load<W>(a.loss.logits + index);
        Vec<W> values = load<W>(a.values + index);
        Vec<W> weights = class_weights<W>(a.positive_weights, column);
        for (int i = 0; i < W; i++) {
            bool is_member = values.at[i] != 0;
            float weight = is_member ? weights.at[i] : 1.0F;
            float z = is_member ? -x.at[i] : x.at[i];
            float e = expf(-fabsf(z));
            losses = fmaf(weight, fmaxf(z, 0.0F) + log1pf(e), losses);
            wrong += (x.at[i] > 0) != is_member;
            float sigmoid = (z > 0 ? 1.0F : e) / (1 + e);
            x.at[i] = sigmoid * (is_member ? -weight : weight) * factor;
        }
        if (a.loss.dlogits)
            store(a.loss.dlogits + index, x);
    }
    float loss = row_reduce<Sum>(mapping, losses) / (float)mapping.columns;
    wrong = row_reduce<Sum>(mapping, wrong);
    row_metrics_store(a.loss, thread, {loss, (float)(wrong == 0), 1, 1});
}

CUDA_KERNEL(binary_cross_entropy_kernel, BinaryCrossEntropyArguments)
{
    WITH_WIDTH(a.loss.mapping, binary_cross_entropy_row, a);
}

/* A block per metric. */
CUDA_KERNEL(loss_total_kernel, LossArguments)
{
    double total = 0;
    for (uint32_t row = threadIdx.x; row < a.mapping.rows; row += BLOCK_THREADS)
        total += a.row_metrics[(size_t)blockIdx.x * a.mapping.rows + row];
    total = reduce<Sum, BLOCK_THREADS>(total);
    if (threadIdx.x == 0)
        a.metrics[blockIdx.x] = (float)total;
}

/* A row without a target gets no rank. */
template <int W> DEVICE void class_rank(const ClassScoresArguments &a)
{
    RowThread thread = row_thread(a.mapping);
    if (thread.row >= a.mapping.rows || a.labels[thread.row] == NO_TARGET)
        return;
    const float *logits = a.logits + thread.row * a.mapping.columns;
    uint32_t label = a.labels[thread.row];
    float own = logits[label];
    uint32_t ahead = 0;
    for (uint32_t column = thread.first; column < a.mapping.columns; column += thread.step) {
        Vec<W> x = load<W>(logits + column);
        for (int i = 0; i < W; i++)
            ahead += x.at[i] > own || (x.at[i] == own && column + i < label);
    }
    ahead = row_reduce<Sum>(a.mapping, ahead);
    if (!thread.first)
        a.ranks[thread.row] = ahead;
}

CUDA_KERNEL(class_ranks_kernel, ClassScoresArguments)
{
    WITH_WIDTH(a.mapping, class_rank, a);
}

/* A warp per class, and one more that counts the rows of all classes. */
CUDA_KERNEL(class_scores_kernel, ClassScoresArguments)
{
    uint32_t classes = a.mapping.columns;
    if (warp_index() > classes)
        return;
    bool takes_all = warp_index() == classes;
    uint32_t rows = 0;
    uint32_t hits = 0;
    for (uint32_t row = lane_index(); row < a.mapping.rows; row += WARP_THREADS) {
        if (takes_all ? a.labels[row] != NO_TARGET : a.labels[row] == (int32_t)warp_index()) {
            rows++;
            hits += takes_all ? a.ranks[row] < TOP_CLASSES : a.ranks[row] == 0;
        }
    }
    rows = reduce<Sum, WARP_THREADS>(rows);
    hits = reduce<Sum, WARP_THREADS>(hits);
    if (!is_lane_zero())
        return;
    a.scores[takes_all ? 0 : 1 + warp_index()] = (float)hits;
    if (!takes_all)
        a.scores[1 + classes + warp_index()] = (float)rows;
}
