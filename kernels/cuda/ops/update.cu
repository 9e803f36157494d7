/* The sum of the micro-batches and the update. Kernels over the weights give each chunk a block, so
 * a chunk's results do not depend on where it lies. */
#include "kernels/cuda/ops/update.h"

#include "kernels/cuda/common/device.cuh"

static_assert(CHUNK == BLOCK_THREADS * F32_PER_VECTOR,
              "a thread takes one vector of its block's chunk");

/* 64-bit sums move in pairs, so a block crosses its chunk in two rounds. */
enum { PAIR = 2, ROUNDS = F32_PER_VECTOR / PAIR };

DEVICE size_t pair_in_chunk(int round)
{
    return (size_t)blockIdx.x * CHUNK + (round * BLOCK_THREADS + threadIdx.x) * PAIR;
}

DEVICE size_t vector_in_chunk()
{
    return (size_t)blockIdx.x * CHUNK + threadIdx.x * F32_PER_VECTOR;
}

DEVICE void step_stats_mark(int64_t *flag)
{
    atomicOr((unsigned long long *)flag, 1ULL);
}

DEVICE void exact_add_atomically(ExactSum *sum, float value)
{
    ExactTerm term = exact_term(value);
    unsigned long long *limbs = (unsigned long long *)sum->limb + term.limb;
    if (term.low)
        atomicAdd(limbs, (unsigned long long)term.low);
    if (term.high)
        atomicAdd(limbs + 1, (unsigned long long)term.high);
}

/* A thread's part of a chunk of the sum. */
struct ThreadTotal {
    Vec<PAIR, int64_t> pairs[ROUNDS];
};

DEVICE ThreadTotal total_load(const int64_t *sum)
{
    ThreadTotal total = {};
    for (int round = 0; sum && round < ROUNDS; round++)
        total.pairs[round] = load<PAIR>(sum + pair_in_chunk(round));
    return total;
}

/* Scaling by a power of two is exact, so the conversion is the only rounding. */
DEVICE void add_micro_batch(ThreadTotal &total, const MicroBatchTensors &micro_batches,
                            const float *row)
{
    Vec<PAIR> gradient[ROUNDS];
    for (int round = 0; round < ROUNDS; round++)
        gradient[round] = load<PAIR>(row + pair_in_chunk(round));
    uint32_t length = micro_batches.lengths[blockIdx.x];
    float scale = ldexpf(1.0F, (int)micro_batches.state->fraction_bits);
    float to_square = square_scale(micro_batches.state);
    uint32_t exponent = 0;
    float squared_norms = 0;
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < PAIR; i++) {
            float value = pair_in_chunk(round) % CHUNK + i < length ? gradient[round].at[i] : 0.0F;
            exponent = Max::combine(exponent, __float_as_uint(value) >> 23 & 0xff);
            squared_norms = fmaf(value * to_square, value * to_square, squared_norms);
            /* Unsigned, because the sum of a step that will be repeated may wrap. */
            int64_t &sum = total.pairs[round].at[i];
            sum = (int64_t)((uint64_t)sum + (uint64_t)__float2ll_rn(value * scale));
        }
    }
    exponent = reduce<Max, BLOCK_THREADS>(exponent);
    squared_norms = reduce<Sum, BLOCK_THREADS>(squared_norms);
    if (threadIdx.x == 0) {
        step_stats_mark(&micro_batches.step_stats->exponents[exponent]);
        exact_add_atomically(&micro_batches.step_stats->squared_norms, squared_norms);
    }
}

DEVICE ThreadTotal add_micro_batches(const int64_t *before, const MicroBatchTensors &micro_batches)
{
    /* The barriers of one micro-batch hold up the loads of the next. */
    for (int64_t micro_batch = 1; micro_batch < micro_batches.count; micro_batch++)
        prefetch(micro_batches.gradients + micro_batch * micro_batches.stride + vector_in_chunk());
    ThreadTotal total = total_load(before);
    for (int64_t micro_batch = 0; micro_batch < micro_batches.count; micro_batch++)
        add_micro_batch(total, micro_batches,
                        micro_batches.gradients + micro_batch * micro_batches.stride);
    return total;
}

CUDA_KERNEL(accumulate_kernel, AccumulateArguments)
{
    ThreadTotal total =
        add_micro_batches(a.parameters.overwrite ? nullptr : a.sum, a.micro_batches);
    for (int round = 0; round < ROUNDS; round++)
        store(a.sum + pair_in_chunk(round), total.pairs[round]);
}

/* Atomic, because micro-batches on other streams may be adding theirs. */
CUDA_KERNEL(add_stats_kernel, AddStatsArguments)
{
    uint32_t i = thread_index();
    if (i >= a.count)
        return;
    float stat = a.stats[i];
    exact_add_atomically(&step_stats_sums(a.step_stats)[i], stat);
    if ((__float_as_uint(stat) >> 23 & 0xff) == NOT_FINITE_EXPONENT)
        step_stats_mark(&a.step_stats->not_finite);
}

CUDA_KERNEL(overflow_check_kernel, OverflowCheckArguments)
{
    if (threadIdx.x == 0)
        step_overflow_check(a.state, a.step_stats, a.parameters);
}

CUDA_KERNEL(step_scale_kernel, DequantizeArguments)
{
    if (threadIdx.x == 0)
        *a.scale = step_scale(a.micro_batches.state, a.micro_batches.step_stats, a.parameters);
}

CUDA_KERNEL(dequantize_kernel, DequantizeArguments)
{
    ThreadTotal total = add_micro_batches(a.sum, a.micro_batches);
    double scale = *a.scale;
    double squared_norms = 0;
    for (int round = 0; round < ROUNDS; round++) {
        Vec<PAIR> gradient;
        for (int i = 0; i < PAIR; i++) {
            gradient.at[i] = (float)((double)total.pairs[round].at[i] * scale);
            squared_norms = fma((double)gradient.at[i], (double)gradient.at[i], squared_norms);
        }
        store(a.gradient + pair_in_chunk(round), gradient);
    }
    squared_norms = reduce<Sum, BLOCK_THREADS>(squared_norms);
    if (threadIdx.x == 0)
        a.squared_norms[blockIdx.x] = squared_norms;
}

/* One block. A chunk's place in the sum depends on its index alone, so the zero chunks that pad
 * the vector for more devices change no bit. */
CUDA_KERNEL(clip_kernel, ClipArguments)
{
    double total = 0;
    for (int64_t chunk = threadIdx.x; chunk < a.chunks; chunk += BLOCK_THREADS)
        total += a.squared_norms[chunk];
    total = reduce<Sum, BLOCK_THREADS>(total);
    if (threadIdx.x == 0)
        step_clip(a.state, total, a.parameters);
}

DEVICE Vec<F32_PER_VECTOR> scaled_gradient(const OptimizerTensors &tensors, float scale)
{
    Vec<F32_PER_VECTOR> gradient = load<F32_PER_VECTOR>(tensors.gradient + vector_in_chunk());
    for (int i = 0; i < F32_PER_VECTOR; i++)
        gradient.at[i] *= scale;
    return gradient;
}

DEVICE void store_weights(const OptimizerTensors &tensors, Vec<F32_PER_VECTOR> weights)
{
    store(tensors.weights + vector_in_chunk(), weights);
    if (blockIdx.x >= tensors.fp32_chunks) {
        size_t at = vector_in_chunk() - tensors.fp32_chunks * CHUNK;
        store_typed(tensors.low_precision_type, tensors.low_precision, at, weights);
    }
}

CUDA_KERNEL(sgd_kernel, SgdArguments)
{
    if (!a.tensors.state->apply)
        return;
    Vec<F32_PER_VECTOR> step =
        scaled_gradient(a.tensors, a.trust ? a.trust[blockIdx.x] : a.tensors.state->clip_factor);
    Vec<F32_PER_VECTOR> weights = load<F32_PER_VECTOR>(a.tensors.weights + vector_in_chunk());
    ChunkRates rates = a.tensors.rates[blockIdx.x];
    float rate = (float)(a.tensors.state->learning_rate * rates.lr_factor);
    float decay = (float)rates.weight_decay;
    if (decay != 0 && !a.trust)
        for (int i = 0; i < F32_PER_VECTOR; i++)
            step.at[i] = fmaf(decay, weights.at[i], step.at[i]);
    if (a.velocity) {
        float momentum = a.parameters.momentum;
        Vec<F32_PER_VECTOR> velocity = load<F32_PER_VECTOR>(a.velocity + vector_in_chunk());
        for (int i = 0; i < F32_PER_VECTOR; i++) {
            velocity.at[i] = fmaf(momentum, velocity.at[i], step.at[i]);
            step.at[i] =
                a.parameters.nesterov ? fmaf(momentum, velocity.at[i], step.at[i]) : velocity.at[i];
        }
        store(a.velocity + vector_in_chunk(), velocity);
    }
    for (int i = 0; i < F32_PER_VECTOR; i++)
        weights.at[i] = fmaf(-rate, step.at[i], weights.at[i]);
    store_weights(a.tensors, weights);
}

CUDA_KERNEL(adamw_factors_kernel, AdamWArguments)
{
    const StepState *state = a.tensors.state;
    if (threadIdx.x != 0 || !state->apply)
        return;
    AdamWParameters given = a.parameters;
    a.factors->mean_rate = (float)(1 - given.beta1);
    a.factors->square_keep = (float)given.beta2;
    a.factors->square_rate = (float)(1 - given.beta2);
    a.factors->root_correction = (float)(1 / sqrt(bias_correction(given.beta2, state->updates)));
    a.factors->epsilon = (float)given.epsilon;
    a.factors->mean_correction = (float)(1 / bias_correction(given.beta1, state->updates));
    a.factors->step_size =
        (float)(state->learning_rate / bias_correction(given.beta1, state->updates));
}

/* Moves the moments, and returns mean / (sqrt(corrected square) + epsilon). */
DEVICE Vec<F32_PER_VECTOR> adam_quotient(const AdamWArguments &a, Vec<F32_PER_VECTOR> gradient)
{
    AdamWFactors factors = *a.factors;
    Vec<F32_PER_VECTOR> mean = load<F32_PER_VECTOR>(a.mean + vector_in_chunk());
    Vec<F32_PER_VECTOR> square = load<F32_PER_VECTOR>(a.square + vector_in_chunk());
    Vec<F32_PER_VECTOR> quotient;
    for (int i = 0; i < F32_PER_VECTOR; i++) {
        float g = gradient.at[i];
        mean.at[i] = fmaf(factors.mean_rate, g - mean.at[i], mean.at[i]);
        square.at[i] = fmaf(factors.square_rate * g, g, factors.square_keep * square.at[i]);
        quotient.at[i] =
            mean.at[i] / fmaf(sqrtf(square.at[i]), factors.root_correction, factors.epsilon);
    }
    store(a.mean + vector_in_chunk(), mean);
    store(a.square + vector_in_chunk(), square);
    return quotient;
}

CUDA_KERNEL(adamw_kernel, AdamWArguments)
{
    if (!a.tensors.state->apply)
        return;
    ChunkRates rates = a.tensors.rates[blockIdx.x];
    float decay =
        (float)(1 - a.tensors.state->learning_rate * rates.lr_factor * rates.weight_decay);
    float step_size = a.factors->step_size * (float)rates.lr_factor;
    Vec<F32_PER_VECTOR> weights = load<F32_PER_VECTOR>(a.tensors.weights + vector_in_chunk());
    Vec<F32_PER_VECTOR> quotient =
        adam_quotient(a, scaled_gradient(a.tensors, a.tensors.state->clip_factor));
    for (int i = 0; i < F32_PER_VECTOR; i++)
        weights.at[i] = fmaf(-step_size, quotient.at[i], weights.at[i] * decay);
    store_weights(a.tensors, weights);
}

DEVICE double chunk_squared_norms(Vec<F32_PER_VECTOR> values)
{
    double squared_norms = 0;
    for (int i = 0; i < F32_PER_VECTOR; i++)
        squared_norms = fma((double)values.at[i], (double)values.at[i], squared_norms);
    return reduce<Sum, BLOCK_THREADS>(squared_norms);
}

CUDA_KERNEL(direction_kernel, AdamWArguments)
{
    if (!a.tensors.state->apply)
        return;
    float decay = (float)a.tensors.rates[blockIdx.x].weight_decay;
    float correction = a.mean ? a.factors->mean_correction : 1.0F;
    Vec<F32_PER_VECTOR> weights = load<F32_PER_VECTOR>(a.tensors.weights + vector_in_chunk());
    Vec<F32_PER_VECTOR> gradient = scaled_gradient(a.tensors, a.tensors.state->clip_factor);
    Vec<F32_PER_VECTOR> direction = a.mean ? adam_quotient(a, gradient) : gradient;
    for (int i = 0; i < F32_PER_VECTOR; i++)
        direction.at[i] = fmaf(decay, weights.at[i], direction.at[i] * correction);
    store(a.tensors.gradient + vector_in_chunk(), direction);
    double of_weights = chunk_squared_norms(weights);
    double of_steps = chunk_squared_norms(a.mean ? direction : gradient);
    if (threadIdx.x == 0) {
        a.squared_norms[2 * (size_t)blockIdx.x] = of_weights;
        a.squared_norms[2 * (size_t)blockIdx.x + 1] = of_steps;
    }
}

/* One block for each tensor. */
CUDA_KERNEL(trust_kernel, TrustArguments)
{
    int64_t first = a.spans[2 * blockIdx.x];
    int64_t end = first + a.spans[2 * blockIdx.x + 1];
    double of_weights = 0;
    double of_steps = 0;
    for (int64_t chunk = first + threadIdx.x; chunk < end; chunk += BLOCK_THREADS) {
        of_weights += a.squared_norms[2 * chunk];
        of_steps += a.squared_norms[2 * chunk + 1];
    }
    of_weights = reduce<Sum, BLOCK_THREADS>(of_weights);
    of_steps = reduce<Sum, BLOCK_THREADS>(of_steps);
    float ratio =
        trust_ratio(of_weights, of_steps, a.rates ? a.rates[first].weight_decay : 0, a.parameters);
    for (int64_t chunk = first + threadIdx.x; chunk < end; chunk += BLOCK_THREADS)
        a.trust[chunk] = ratio;
}

/* BatchNorm's statistics do not fill their last chunk. */
CUDA_KERNEL(ema_kernel, EmaArguments)
{
    if (!a.state->apply)
        return;
    float rate = a.state->ema_rate;
    int64_t first = (int64_t)vector_in_chunk();
    if (first + F32_PER_VECTOR > a.count) {
        for (int64_t i = first; i < a.count; i++)
            a.average[i] = fmaf(rate, a.values[i] - a.average[i], a.average[i]);
        return;
    }
    Vec<F32_PER_VECTOR> values = load<F32_PER_VECTOR>(a.values + first);
    Vec<F32_PER_VECTOR> average = load<F32_PER_VECTOR>(a.average + first);
    for (int i = 0; i < F32_PER_VECTOR; i++)
        average.at[i] = fmaf(rate, values.at[i] - average.at[i], average.at[i]);
    store(a.average + first, average);
}

CUDA_KERNEL(running_statistics_kernel, RunningStatisticsArguments)
{
    uint32_t i = thread_index();
    if (i >= a.count || !a.state->apply || a.momentum[i] == 0)
        return;
    double value = exact_value(&step_stats_sums(a.step_stats)[i]) / a.parameters.groups;
    a.running[i] = running_average(a.running[i], a.momentum[i], value);
}
