/* Losses and scores. A team takes a row, and a second kernel sums the rows' results. In a loss, a
 * thread reads only the logits whose gradients it writes, so dlogits may be logits. */
#include "kernels/cuda/ops/loss.cuh"

#include "base/batch.h"

/* Calls a function template with the pack width that the host chose for the logits. */
#define WITH_WIDTH(teams, function, ...) \
    ((teams).packing.width == WIDE ? function<WIDE>(__VA_ARGS__) : function<1>(__VA_ARGS__))

/* Whether the team has a row with a target. A row without gets its zeros here. */
template <int W> DEVICE bool row_counts(const LossArguments &a, const TeamMember &member)
{
    if (member.row >= a.teams.rows)
        return false;
    if (a.labels[member.row] != NO_TARGET)
        return true;
    row_metrics_store(a, member, {});
    if (a.dlogits)
        for (uint32_t column = member.first; column < a.teams.columns; column += member.step)
            store(a.dlogits + member.row * a.teams.columns + column, Pack<W>{});
    return false;
}

/* A row's two classes, each with its share times its class's weight. */
struct LossMixture {
    uint32_t label;
    uint32_t partner;
    float of_label;
    float of_partner;
};

template <int W> DEVICE Pack<W> class_weights(const CrossEntropyArguments &a, uint32_t column)
{
    if (a.class_weights)
        return load<W>(a.class_weights + column);
    Pack<W> ones;
    for (int i = 0; i < W; i++)
        ones.at[i] = 1;
    return ones;
}

DEVICE LossMixture mixture_of_row(const CrossEntropyArguments &a, uint32_t row)
{
    uint32_t label = a.loss.labels[row];
    uint32_t partner = a.partners ? a.partners[row] : label;
    float share = a.partners ? a.shares[row] : 1.0F;
    return {label, partner, share * class_weights<1>(a, label).at[0],
            (1 - share) * class_weights<1>(a, partner).at[0]};
}

DEVICE float mixture_at(const LossMixture &mixture, uint32_t column)
{
    return (column == mixture.label ? mixture.of_label : 0.0F) +
           (column == mixture.partner ? mixture.of_partner : 0.0F);
}

/* Sums over the classes, where a logit is taken less the largest. */
struct CudaLossSoftmax {
    float largest;
    float exponentials;
    float weights;
    float weighted_logits;
    float mixed_logits;
    uint32_t winner;
};

template <int W>
DEVICE CudaLossSoftmax softmax_of_row(const CrossEntropyArguments &a, const TeamMember &member,
                                      const LossMixture &mixture)
{
    const Teams &teams = a.loss.teams;
    const float *logits = a.loss.logits + member.row * teams.columns;
    CudaLossSoftmax softmax = {-INFINITY, 0, 0, 0, 0, teams.columns};
    for (uint32_t column = member.first; column < teams.columns; column += member.step) {
        Pack<W> x = load<W>(logits + column);
        for (int i = 0; i < W; i++)
            softmax.largest = fmaxf(softmax.largest, x.at[i]);
    }
    softmax.largest = team_reduce<Largest>(teams, softmax.largest);

    for (uint32_t column = member.first; column < teams.columns; column += member.step) {
        Pack<W> x = load<W>(logits + column);
        Pack<W> weights = class_weights<W>(a, column);
        for (int i = 0; i < W; i++) {
            float shifted = x.at[i] - softmax.largest;
            float part = mixture_at(mixture, column + i);
            softmax.exponentials += expf(shifted);
            softmax.weights += weights.at[i];
            softmax.weighted_logits = fmaf(weights.at[i], shifted, softmax.weighted_logits);
            if (part != 0)
                softmax.mixed_logits = fmaf(part, shifted, softmax.mixed_logits);
            if (x.at[i] == softmax.largest)
                softmax.winner = Smallest::combine(softmax.winner, column + i);
        }
    }
    softmax.exponentials = team_reduce<Sum>(teams, softmax.exponentials);
    softmax.weights = team_reduce<Sum>(teams, softmax.weights);
    softmax.weighted_logits = team_reduce<Sum>(teams, softmax.weighted_logits);
    softmax.mixed_logits = team_reduce<Sum>(teams, softmax.mixed_logits);
    softmax.winner = team_reduce<Smallest>(teams, softmax.winner);
    return softmax;
}

/* With target = (1 - s) * mixture + s / C * weight for each class, and `mass` their sum, the loss
 * is -sum(target * log p) and its gradient mass * p - target. */
template <int W> DEVICE void cross_entropy_row(const CrossEntropyArguments &a)
{
    const Teams &teams = a.loss.teams;
    TeamMember member = member_of_thread(teams);
    if (!row_counts<W>(a.loss, member))
        return;
    LossMixture mixture = mixture_of_row(a, member.row);
    CudaLossSoftmax softmax = softmax_of_row<W>(a, member, mixture);

    float smoothing = a.loss.parameters.label_smoothing;
    float spread = smoothing / (float)teams.columns;
    float weight = mixture.of_label + mixture.of_partner;
    float mass = fmaf(smoothing, softmax.weights / (float)teams.columns, (1 - smoothing) * weight);
    /* Without smoothing, another class's logit may be -infinity. */
    float smoothed = smoothing > 0 ? spread * softmax.weighted_logits : 0.0F;
    float loss =
        mass * logf(softmax.exponentials) - fmaf(1 - smoothing, softmax.mixed_logits, smoothed);
    row_metrics_store(a.loss, member, {loss, (float)(softmax.winner == mixture.label), 1, weight});
    if (!a.loss.dlogits)
        return;

    for (uint32_t column = member.first; column < teams.columns; column += member.step) {
        uint32_t index = member.row * teams.columns + column;
        Pack<W> x = load<W>(a.loss.logits + index);
        Pack<W> weights = class_weights<W>(a, column);
        for (int i = 0; i < W; i++) {
            float probability = expf(x.at[i] - softmax.largest) / softmax.exponentials;
            float target =
                fmaf(1 - smoothing, mixture_at(mixture, column + i), spread * weights.at[i]);
            x.at[i] = a.loss.parameters.scale * fmaf(mass, probability, -target);
        }
        store(a.loss.dlogits + index, x);
    }
}

CUDA_KERNEL(cross_entropy_kernel, CrossEntropyArguments)
{
    WITH_WIDTH(a.loss.teams, cross_entropy_row, a);
}

template <int W> DEVICE void squared_error_row(const SquaredErrorArguments &a)
{
    const Teams &teams = a.loss.teams;
    TeamMember member = member_of_thread(teams);
    if (!row_counts<W>(a.loss, member))
        return;
    float factor = 2 * a.loss.parameters.scale / (float)teams.columns;
    float squares = 0;
    for (uint32_t column = member.first; column < teams.columns; column += member.step) {
        uint32_t index = member.row * teams.columns + column;
        Pack<W> x = load<W>(a.loss.logits + index);
        Pack<W> values = load<W>(a.values + index);
        for (int i = 0; i < W; i++) {
            float error = x.at[i] - values.at[i];
            squares = fmaf(error, error, squares);
            x.at[i] = factor * error;
        }
        if (a.loss.dlogits)
            store(a.loss.dlogits + index, x);
    }
    float loss = team_reduce<Sum>(teams, squares) / (float)teams.columns;
    row_metrics_store(a.loss, member, {loss, 0, 1, 1});
}

CUDA_KERNEL(squared_error_kernel, SquaredErrorArguments)
{
    WITH_WIDTH(a.loss.teams, squared_error_row, a);
}

/* A block per metric. */
CUDA_KERNEL(loss_total_kernel, LossArguments)
{
    double total = 0;
    for (uint32_t row = threadIdx.x; row < a.teams.rows; row += BLOCK_THREADS)
        total += a.row_metrics[(size_t)blockIdx.x * a.teams.rows + row];
    total = reduce<Sum, BLOCK_THREADS>(total);
    if (threadIdx.x == 0)
        a.metrics[blockIdx.x] = (float)total;
}

/* A row without a target gets no rank. */
template <int W> DEVICE void class_rank(const ClassScoresArguments &a)
{
    TeamMember member = member_of_thread(a.teams);
    if (member.row >= a.teams.rows || a.labels[member.row] == NO_TARGET)
        return;
    const float *logits = a.logits + member.row * a.teams.columns;
    uint32_t label = a.labels[member.row];
    float own = logits[label];
    uint32_t ahead = 0;
    for (uint32_t column = member.first; column < a.teams.columns; column += member.step) {
        Pack<W> x = load<W>(logits + column);
        for (int i = 0; i < W; i++)
            ahead += x.at[i] > own || (x.at[i] == own && column + i < label);
    }
    ahead = team_reduce<Sum>(a.teams, ahead);
    if (!member.first)
        a.ranks[member.row] = ahead;
}

CUDA_KERNEL(class_ranks_kernel, ClassScoresArguments)
{
    WITH_WIDTH(a.teams, class_rank, a);
}

/* A warp per class, and one more that counts the rows of all classes. */
CUDA_KERNEL(class_scores_kernel, ClassScoresArguments)
{
    uint32_t classes = a.teams.columns;
    if (warp_index() > classes)
        return;
    bool takes_all = warp_index() == classes;
    uint32_t rows = 0;
    uint32_t hits = 0;
    for (uint32_t row = lane_index(); row < a.teams.rows; row += WARP_THREADS) {
        if (takes_all ? a.labels[row] != NO_TARGET : a.labels[row] == (int32_t)warp_index()) {
            rows++;
            hits += takes_all ? a.ranks[row] < TOP_CLASSES : a.ranks[row] == 0;
        }
    }
    rows = reduce<Sum, WARP_THREADS>(rows);
    hits = reduce<Sum, WARP_THREADS>(hits);
    if (!leads_warp())
        return;
    a.scores[takes_all ? 0 : 1 + warp_index()] = (float)hits;
    if (!takes_all)
        a.scores[1 + classes + warp_index()] = (float)rows;
}
