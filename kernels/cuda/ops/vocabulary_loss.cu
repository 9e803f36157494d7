/* The cross entropy of a tile of logits. A team takes a row and reads it twice: once for the
 * softmax, whose sums follow the largest logit so far, and once to write the gradient over it. */
#include "kernels/cuda/ops/vocabulary_loss.h"

#include "base/batch.h"
#include "kernels/cuda/ops/loss.cuh"

#include <float.h>

PACKED_KERNEL(pad, PadArguments)
{
    uint32_t first = thread_index() * W;
    if (first < a.y_count)
        store_as<T>(a.y, first, first < a.x_count ? load<W>(a.x + first) : Pack<W>{});
}

/* Rounding the exponent costs far less than bf16 has already lost, and halves the instructions. */
template <typename T> DEVICE float exponential(float x)
{
    return is_bf16<T> ? exp2f(x * 1.44269504F) : expf(x);
}

/* With the bias, and -infinity in the padding. */
template <int W>
DEVICE Pack<W> logits_finish(const VocabularyArguments &a, uint32_t column, Pack<W> x)
{
    if (column + W <= a.classes)
        return a.bias ? pack_add(x, load<W>(a.bias + column)) : x;
    for (int i = 0; i < W; i++)
        x.at[i] = column + i >= a.classes ? -INFINITY
                  : a.bias                ? x.at[i] + a.bias[column + i]
                                          : x.at[i];
    return x;
}

/* Calls visit(column, logits) for each of the thread's packs, with several loads under way. Going
 * BACK, it starts with what is likeliest to be still in the cache. */
template <typename T, int W, bool BACK, typename Visit>
DEVICE void logits_visit(const VocabularyArguments &a, const T *row, Visit visit)
{
    constexpr uint32_t LOADS = 4;
    TeamMember member = member_of_thread(a.teams);
    uint32_t step = member.step;
    uint32_t rounds = (a.teams.columns + LOADS * step - 1) / (LOADS * step);
    for (uint32_t round = 0; round < rounds; round++) {
        uint32_t first = (BACK ? rounds - 1 - round : round) * LOADS * step + member.first;
        Stored<T, W> packs[LOADS] = {};
        UNROLLED
        for (uint32_t i = 0; i < LOADS; i++)
            if (first + i * step < a.teams.columns)
                packs[i] = load_stored<T, W>(row, first + i * step);
        UNROLLED
        for (uint32_t i = 0; i < LOADS; i++)
            if (first + i * step < a.teams.columns)
                visit(first + i * step, logits_finish(a, first + i * step, widen<T, W>(packs[i])));
    }
}

struct RunningSoftmax {
    float largest;
    float exponentials; /* of the logits less the largest */
    float logits;       /* their sum, with smoothing only */
    uint32_t winners;   /* the first column of the first pack that holds the largest */
};

template <typename T, int W>
DEVICE RunningSoftmax vocabulary_softmax(const VocabularyArguments &a, const T *row)
{
    RunningSoftmax own = {-FLT_MAX, 0, 0, a.teams.columns};
    logits_visit<T, W, false>(a, row, [&](uint32_t column, Pack<W> x) {
        float largest = own.largest;
        for (int i = 0; i < W; i++)
            largest = fmaxf(largest, x.at[i]);
        float exponentials = 0;
        for (int i = 0; i < W; i++)
            exponentials += exponential<T>(x.at[i] - largest);
        own.exponentials =
            fmaf(own.exponentials, exponential<T>(own.largest - largest), exponentials);
        own.winners = largest > own.largest ? column : own.winners;
        own.largest = largest;
        if (a.loss.parameters.label_smoothing > 0)
            for (int i = 0; i < W; i++)
                own.logits += column + i < a.classes ? x.at[i] : 0.0F;
    });
    float largest = team_reduce<Largest>(a.teams, own.largest);
    return {largest,
            team_reduce<Sum>(a.teams, own.exponentials * exponential<T>(own.largest - largest)),
            team_reduce<Sum>(a.teams, own.logits),
            team_reduce<Smallest>(a.teams, own.largest == largest ? own.winners : a.teams.columns)};
}

/* `near` is the pack that holds the label's logit. */
template <int W>
DEVICE RowMetrics vocabulary_metrics(const VocabularyArguments &a, RunningSoftmax softmax,
                                     uint32_t label, Pack<W> near)
{
    float own = 0;
    uint32_t winner = a.teams.columns;
    for (int i = W - 1; i >= 0; i--) {
        own = label % W == (uint32_t)i ? near.at[i] - softmax.largest : own;
        winner = near.at[i] == softmax.largest ? softmax.winners + i : winner;
    }
    float smoothing = a.loss.parameters.label_smoothing;
    float mean = softmax.logits / (float)a.classes - softmax.largest;
    float loss = logf(softmax.exponentials) - fmaf(1 - smoothing, own, smoothing * mean);
    return {loss, (float)(winner == label), 1, 1};
}

template <typename T, int W> DEVICE void vocabulary_loss(const VocabularyArguments &a)
{
    TeamMember member = member_of_thread(a.teams);
    if (member.row >= a.teams.rows)
        return;
    T *row = static_cast<T *>(a.logits) + (size_t)member.row * a.teams.columns;
    member.row += a.top;
    if (a.loss.labels[member.row] == NO_TARGET) {
        row_metrics_store(a.loss, member, {});
        if (a.differentiates)
            for (uint32_t column = member.first; column < a.teams.columns; column += member.step)
                store_as<T>(row, column, Pack<W>{});
        return;
    }
    uint32_t label = a.loss.labels[member.row];
    RunningSoftmax softmax = vocabulary_softmax<T, W>(a, row);
    /* Only the thread that will overwrite the label's logit can safely read it. */
    uint32_t near = label / W * W;
    if (near % member.step == member.first)
        row_metrics_store(a.loss, {member.row, 0, 0},
                          vocabulary_metrics(a, softmax, label,
                                             logits_finish(a, near, load_as<T, W>(row, near))));
    if (!a.differentiates)
        return;

    LossParameters parameters = a.loss.parameters;
    float factor = parameters.scale / softmax.exponentials;
    float of_others = parameters.scale * parameters.label_smoothing / (float)a.classes;
    float of_label = fmaf(parameters.scale, 1 - parameters.label_smoothing, of_others);
    logits_visit<T, W, true>(a, row, [&](uint32_t column, Pack<W> x) {
        for (int i = 0; i < W; i++)
            x.at[i] = fmaf(factor, exponential<T>(x.at[i] - softmax.largest),
                           column + i == label ? -of_label : -of_others);
        store_as<T>(row, column, x);
    });
}

/* Rows are padded, so they never need the narrow forms. */
PACKED_FORM(vocabulary_loss, VocabularyArguments, f32x4, float, WIDE, 4)
PACKED_FORM(vocabulary_loss, VocabularyArguments, bf16x8, Bf16, WIDE_BF16, 3)
