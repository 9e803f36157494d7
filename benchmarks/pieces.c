/* Stands between the CPU's kernels and their thread pool, to project a run onto more cores than the
 * machine has. Kernels cut their work for parallel.threads, but one thread takes all the pieces. At
 * the end it prints the seconds that the loops took, and those that they would have taken if their
 * pieces were equal and each thread had a core. See docs/performance.md. */
#include "base/os/system.h"
#include "base/os/thread_pool.h"

#include <stdio.h>

static int projected_threads;
static double measured_seconds, projected_seconds;

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names
bool __real_thread_pool_new(ThreadPool **pool, int threads, Error *err);
void __real_thread_pool_run(ThreadPool *pool, int64_t pieces, PoolWork *work, void *context);

bool __wrap_thread_pool_new(ThreadPool **pool, int threads, Error *err)
{
    projected_threads = threads;
    return __real_thread_pool_new(pool, 1, err);
}

void __wrap_thread_pool_run(ThreadPool *pool, int64_t pieces, PoolWork *work, void *context)
{
    double start = system_seconds();
    __real_thread_pool_run(pool, pieces, work, context);
    double seconds = system_seconds() - start;
    measured_seconds += seconds;
    projected_seconds += seconds * (double)divide_up(pieces, projected_threads) / (double)pieces;
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

__attribute__((destructor)) static void print_seconds(void)
{
    printf("%f %f\n", measured_seconds, projected_seconds);
}
