/* usage: test_cuda_graph_memory RECIPE
 *
 * The plan's count of what an old driver takes for CUDA graphs, against the nodes that the recipe's
 * graphs get on the simulator. No build for CUDA 13 loads such a driver, so its version is planted.
 */
#include "cli/recipe/recipe.h"
#include "kernels/cuda/runtime/gpu.h"
#include "train/job/memory_check.h"
#include "train/rank.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#undef fail /* cmocka has its own */
#include <cmocka.h>

enum { NODE_BYTES = 64 << 10 };

static const char *recipe;
static int version;
static int64_t nodes;

static CUresult planted_version(int *result)
{
    *result = version;
    return CUDA_SUCCESS;
}

static int count_node(void)
{
    nodes++;
    return 0;
}

static bool allocate(void **memory, Communicator *comm, size_t bytes, Error *err)
{
    return cuda_backend.allocate(memory, comm->device, bytes, err);
}

static int64_t planned_for_graphs(Job *job, int driver_cuda)
{
    Error err;
    Item *document;
    assert_true(driver_load(&err));
    version = driver_cuda;
    __typeof__(driver.cuDriverGetVersion) real = driver.cuDriverGetVersion;
    driver.cuDriverGetVersion = planted_version;
    assert_true(recipe_load(&document, &job->arena, recipe, NULL, 0, &err));
    assert_true(job_place(job, document, &err) && job_open(job, &err));
    driver.cuDriverGetVersion = real;
    return memory_device_bytes(job, true) - buffers_bytes(job, true);
}

static void a_recent_driver_adds_nothing(void **state)
{
    (void)state;
    Job job = {0};
    assert_int_equal(planned_for_graphs(&job, 12040), 0);
    job_free(&job);
}

static void an_old_drivers_graphs_are_counted(void **state)
{
    (void)state;
    Job job = {0};
    int64_t planned = planned_for_graphs(&job, 12020);
    Error err;
    Device *device;
    assert_true(cuda_backend.open(&device, 0, &err));
    /* Nothing runs, so the launches need only be counted. */
    driver.cuLaunchKernel = (void *)count_node;
    blas.cublasLtMatmul = (void *)count_node;
    dnn.cudnnBackendExecute = (void *)count_node;
    ProcessGroup group = {.size = 1};
    Communicator comm = {
        .transport = &(Transport){.allocate = allocate}, .group = &group, .device = device};
    Rank rank = {&job, &group, &cuda_backend, device, &comm, .training = true};
    job.timeline.steps = INT32_MAX; /* so that all graphs are made at once */
    assert_true(rank_prepare(&rank, &err));
    print_message("%ld nodes, and room for %ld\n", nodes, planned / NODE_BYTES);
    assert_in_range(planned, nodes * NODE_BYTES, 2 * nodes * NODE_BYTES);
    cuda_backend.close(device);
    arena_free(&rank.arena);
    job_free(&job);
}

int main(int argc, char **argv)
{
    recipe = argv[argc - 1];
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_recent_driver_adds_nothing),
        cmocka_unit_test(an_old_drivers_graphs_are_counted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
