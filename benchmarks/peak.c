/* Prints the FLOP/s of one core on nothing but multiply-adds, in the precision that its argument
 * names. Without instructions for bf16, that is fp32's. AMX can exceed it.
 * Build with -O2 -march=native -ffp-contract=fast. */
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#ifdef __AVX512BF16__
#include <immintrin.h>
#define HAS_PAIRS true
#define ADD_PAIRS(sum, factor) \
    (Vector) _mm512_dpbf16_ps(sum, (__m512bh)(factor), (__m512bh)(factor))
#else
#define HAS_PAIRS false
#define ADD_PAIRS(sum, factor) (sum)
#endif

/* CHAINS sums are in flight: enough to hide the latency, and few enough to stay in registers. */
#if defined(__AVX512F__)
enum { LANES = 16, CHAINS = 24 };
#elif defined(__AVX__)
enum { LANES = 8, CHAINS = 12 };
#elif defined(__aarch64__)
enum { LANES = 4, CHAINS = 24 };
#else
enum { LANES = 4, CHAINS = 12 };
#endif
enum { ROUNDS = 1 << 20 };

typedef float Vector __attribute__((vector_size(LANES * sizeof(float))));

/* Volatile, so that the compiler can neither work the sums out nor drop them. */
static volatile Vector source, sink;

static double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* Gives the operations that it did. Inlined, so that `pairs` is a constant. */
static inline __attribute__((always_inline)) double multiply_add(bool pairs)
{
    Vector factor = source + 0.5f, sums[CHAINS];
#pragma GCC unroll 32
    for (int i = 0; i < CHAINS; i++)
        sums[i] = source;
    for (int round = 0; round < ROUNDS; round++) {
#pragma GCC unroll 32
        for (int i = 0; i < CHAINS; i++)
            sums[i] = pairs ? ADD_PAIRS(sums[i], factor) : sums[i] * factor + factor;
    }
#pragma GCC unroll 32
    for (int i = 0; i < CHAINS; i++)
        sink = sums[i];
    return (pairs ? 4.0 : 2.0) * LANES * CHAINS * ROUNDS;
}

int main(int count, char **words)
{
    bool pairs = HAS_PAIRS && count > 1 && strcmp(words[1], "bf16") == 0;
    double start = seconds(), elapsed, operations = 0;
    do {
        operations += pairs ? multiply_add(true) : multiply_add(false);
        elapsed = seconds() - start;
    } while (elapsed < 0.5);
    printf("%.0f\n", operations / elapsed);
    return 0;
}
