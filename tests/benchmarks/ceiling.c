/* Prints the fp32 FLOP/s of one core on nothing but fused multiply-adds, which no training step
 * can exceed. Build with -O2 -march=native -ffp-contract=fast. */
#include <stdio.h>
#include <time.h>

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

static void multiply_add(void)
{
    Vector factor = source + 0.5f, sums[CHAINS];
#pragma GCC unroll 32
    for (int i = 0; i < CHAINS; i++)
        sums[i] = source;
    for (int round = 0; round < ROUNDS; round++) {
#pragma GCC unroll 32
        for (int i = 0; i < CHAINS; i++)
            sums[i] = sums[i] * factor + factor;
    }
#pragma GCC unroll 32
    for (int i = 0; i < CHAINS; i++)
        sink = sums[i];
}

int main(void)
{
    double start = seconds(), elapsed, operations = 0;
    do {
        multiply_add();
        operations += 2.0 * LANES * CHAINS * ROUNDS;
        elapsed = seconds() - start;
    } while (elapsed < 1);
    printf("%.0f\n", operations / elapsed);
    return 0;
}
