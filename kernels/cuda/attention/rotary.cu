/* A thread rotates one vector of pairs. A token's heads of q come first, and then those of k. */
#include "kernels/cuda/attention/rotary.h"

#include "kernels/cuda/common/device.cuh"

VECTOR_KERNEL(rotary, RotaryArguments)
{
    uint32_t first = thread_index() * W;
    if (first >= a.count)
        return;
    uint32_t pair = first % a.pairs, heads = a.q_heads + a.k_heads;
    uint32_t row = first / a.pairs / heads, head = first / a.pairs % heads;
    bool is_q = head < a.q_heads;
    head = is_q ? row * a.q_heads + head : row * a.k_heads + head - a.q_heads;
    uint32_t at = head * 2 * a.pairs + pair;
    const void *from = is_q ? a.q : a.k;
    Vec<W> low = load_as<T, W>(from, at), high = load_as<T, W>(from, at + a.pairs);

    uint32_t angle = Max::combine(a.positions[row], 0) * 2 * a.pairs + pair;
    Vec<W> cosines = load<W>(a.table + angle), sines = load<W>(a.table + angle + a.pairs);
    for (int i = 0; i < W; i++) {
        float x = low.at[i], y = high.at[i], sine = sines.at[i] * a.sign;
        low.at[i] = x * cosines.at[i] - y * sine;
        high.at[i] = y * cosines.at[i] + x * sine;
    }
    void *to = is_q ? a.rotated_q : a.rotated_k;
    store_as<T>(to, at, low);
    store_as<T>(to, at + a.pairs, high);
}
