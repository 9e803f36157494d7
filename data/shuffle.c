#include "data/shuffle.h"

/* Four rounds mix a large range, but halves of a few bits repeat their inputs so often that they
 * need many more. Tiny sets are therefore cut from a range of 64. */
enum { ROUNDS = 12, FEWEST_BITS = 6 };

/* A Feistel network over numbers of `bits` bits. It adds where most use exclusive or, which would
 * give even permutations only. */
static uint32_t permute(Shuffle shuffle, int bits, uint32_t value, bool backwards)
{
    int low_bits = bits / 2;
    uint32_t mask[2] = {(1U << low_bits) - 1, (1U << (bits - low_bits)) - 1};
    uint32_t half[2] = {value & mask[0], value >> low_bits};
    uint32_t stream = random_stream(shuffle.purpose, 0);
    for (uint32_t done = 0; done < ROUNDS; done++) {
        uint32_t round = backwards ? ROUNDS - 1 - done : done;
        uint32_t side = round % 2;
        RandomWords drawn = random_words(shuffle.seed, stream, shuffle.epoch, half[!side], round);
        half[side] = (half[side] + (backwards ? -drawn.word[0] : drawn.word[0])) & mask[side];
    }
    return half[1] << low_bits | half[0];
}

static int64_t follow(Shuffle shuffle, int64_t start, bool backwards)
{
    int bits = FEWEST_BITS;
    while ((int64_t)1 << bits < shuffle.count)
        bits++;
    /* Following a cycle of the larger permutation until it returns to the set permutes the set. */
    uint32_t value = (uint32_t)start;
    do
        value = permute(shuffle, bits, value, backwards);
    while (value >= shuffle.count);
    return value;
}

int64_t shuffle_at(Shuffle shuffle, int64_t position)
{
    return follow(shuffle, position, false);
}

int64_t shuffle_position_of(Shuffle shuffle, int64_t thing)
{
    return follow(shuffle, thing, true);
}
