/* Linked into a copy of the binary, this counts what each training step asks of each GPU, and
 * prints it as a line of JSON. The programs are the product's own, at any size, but their
 * arithmetic is left out: the only kernel that runs is the overflow check, which tells the host
 * that a step is over.
 *
 * The linker's --wrap passes some functions of the back end through here, and the first of them
 * puts counters into the libraries' tables. */
#include "kernels/cuda/runtime/program.h"
#include "kernels/cuda/runtime/transfer.h"
#include "kernels/cuda/vendor/gemm.h"
#include "kernels/update.h"
#include "train/rank.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#define WRAP(function)                                                        \
    extern __typeof__(function) real_##function __asm__("__real_" #function); \
    extern __typeof__(function) wrap_##function __asm__("__wrap_" #function)

WRAP(gpu_start);
WRAP(gpu_compile);
WRAP(gpu_run);
WRAP(gpu_begin_readback);
WRAP(launch_call);
WRAP(gemm_queue);
WRAP(rank_open);

/* benchmarks/gpu_costs.py says what each counts. */
// clang-format off
#define COUNTERS(X) \
    X(kernels) X(cublas) X(cudnn) X(graphs) X(copies) X(uploaded) X(waits) X(stalls) X(captured) \
    X(attention_flops) X(collectives) X(sent)
// clang-format on

#define ENUMERATOR(name) COUNT_##name,
enum { COUNTERS(ENUMERATOR) COUNTER_KINDS };

typedef struct Costs {
    int64_t counts[COUNTER_KINDS];
    int64_t bytes[KERNEL_COUNT];
} Costs;

/* What is known of a program, a graph or an event. */
typedef struct Entry {
    struct Entry *next;
    const void *handle;
    Costs costs;
    bool is_recorded;
    int64_t steps; /* queued in full when the event was recorded */
    bool is_awaited;
} Entry;

static struct Driver library; /* as it was loaded */

/* Each GPU has a thread to itself. */
static _Thread_local int gpu_ordinal;
static _Thread_local Arena arena;
static _Thread_local Entry *entries;
static _Thread_local Costs step, capture, *current;
static _Thread_local int64_t steps;
static _Thread_local CUfunction overflow_check;
static _Thread_local const Job *job;
static _Thread_local Transport counting_transport;
static _Thread_local KernelId queueing; /* the kernel of the call that is being queued */

static Entry *entry_of(const void *handle)
{
    for (Entry *entry = entries; entry; entry = entry->next)
        if (entry->handle == handle)
            return entry;
    Entry entry = {.next = entries, .handle = handle};
    return entries = arena_copy(&arena, &entry, sizeof entry);
}

static void spend(const Costs *costs)
{
    for (int i = 0; i < COUNTER_KINDS; i++)
        step.counts[i] += costs->counts[i];
    for (int i = 0; i < KERNEL_COUNT; i++)
        step.bytes[i] += costs->bytes[i];
}

static CUresult get_function(CUfunction *function, CUmodule module, const char *name)
{
    CUresult status = library.cuModuleGetFunction(function, module, name);
    if (status == CUDA_SUCCESS && strcmp(name, "overflow_check_kernel") == 0)
        overflow_check = *function;
    return status;
}

static CUresult launch(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                       unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                       CUstream stream, void **parameters, void **extra)
{
    current->counts[COUNT_kernels]++;
    if (function != overflow_check)
        return CUDA_SUCCESS;
    return library.cuLaunchKernel(function, grid_x, grid_y, grid_z, block_x, block_y, block_z,
                                  shared_bytes, stream, parameters, extra);
}

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters)
static cublasStatus_t multiply(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                               const void *alpha, const void *a, cublasLtMatrixLayout_t a_layout,
                               const void *b, cublasLtMatrixLayout_t b_layout, const void *beta,
                               const void *c, cublasLtMatrixLayout_t c_layout, void *d,
                               cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t *chosen,
                               void *workspace, size_t workspace_bytes, cudaStream_t stream)
{
    current->counts[COUNT_cublas]++;
    return CUBLAS_STATUS_SUCCESS;
}

static cudnnStatus_t execute(cudnnHandle_t handle, Descriptor plan, Descriptor pack)
{
    current->counts[COUNT_cudnn]++;
    return CUDNN_STATUS_SUCCESS;
}
// NOLINTEND(misc-unused-parameters)
#pragma GCC diagnostic pop

static CUresult begin_capture(CUstream stream, CUstreamCaptureMode mode)
{
    capture = (Costs){0};
    current = &capture;
    return library.cuStreamBeginCapture(stream, mode);
}

static CUresult end_capture(CUstream stream, CUgraph *graph)
{
    current = &step;
    return library.cuStreamEndCapture(stream, graph);
}

static CUresult instantiate(CUgraphExec *executable, CUgraph graph, unsigned long long flags)
{
    CUresult status = library.cuGraphInstantiateWithFlags(executable, graph, flags);
    if (status == CUDA_SUCCESS)
        entry_of(*executable)->costs = capture;
    step.counts[COUNT_captured]++;
    return status;
}

static CUresult launch_graph(CUgraphExec executable, CUstream stream)
{
    step.counts[COUNT_graphs]++;
    spend(&entry_of(executable)->costs);
    return library.cuGraphLaunch(executable, stream);
}

static CUresult copy_up(CUdeviceptr to, const void *from, size_t bytes, CUstream stream)
{
    current->counts[COUNT_copies]++;
    current->counts[COUNT_uploaded] += (int64_t)bytes;
    return library.cuMemcpyHtoDAsync(to, from, bytes, stream);
}

static CUresult copy_down(void *to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    current->counts[COUNT_copies]++;
    return library.cuMemcpyDtoHAsync(to, from, bytes, stream);
}

static CUresult copy_across(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    current->counts[COUNT_copies]++;
    return library.cuMemcpyDtoDAsync(to, from, bytes, stream);
}

static CUresult fill(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream)
{
    current->counts[COUNT_copies]++;
    return library.cuMemsetD8Async(to, value, bytes, stream);
}

static CUresult record(CUevent event, CUstream stream)
{
    Entry *entry = entry_of(event);
    entry->is_recorded = true;
    entry->is_awaited = false;
    entry->steps = steps;
    return library.cuEventRecord(event, stream);
}

/* A wait is any number of queries. It is a stall if the newest whole step must end before it does.
 */
static CUresult query_event(CUevent event)
{
    Entry *entry = entry_of(event);
    if (entry->is_recorded && !entry->is_awaited) {
        step.counts[COUNT_waits]++;
        step.counts[COUNT_stalls] += entry->steps == steps;
    }
    entry->is_awaited = true;
    return library.cuEventQuery(event);
}

static CUresult query_stream(CUstream stream)
{
    CUresult status = library.cuStreamQuery(stream);
    step.counts[COUNT_waits] += status == CUDA_SUCCESS;
    step.counts[COUNT_stalls] += status == CUDA_SUCCESS;
    return status;
}

/* A GPU sends each of the others one slice, directly or round a ring. Nothing is moved. */
static bool send_slices(const Communicator *comm, int64_t slice_bytes)
{
    step.counts[COUNT_collectives]++;
    step.counts[COUNT_sent] += (comm->group->size - 1) * slice_bytes;
    return true;
}

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters)
static bool all_reduce(Communicator *comm, int64_t *values, int64_t count, Error *err)
{
    return send_slices(comm, 2 * divide_up(count, comm->group->size) * (int64_t)sizeof *values);
}

static bool reduce_scatter(Communicator *comm, int64_t *values, int64_t slice, Error *err)
{
    return send_slices(comm, slice * (int64_t)sizeof *values);
}

static bool all_to_all(Communicator *comm, void *received, const void *sent, int64_t slice_bytes,
                       Error *err)
{
    return send_slices(comm, slice_bytes);
}

static bool all_gather(Communicator *comm, void *data, int64_t slice_bytes, Error *err)
{
    return send_slices(comm, slice_bytes);
}
// NOLINTEND(misc-unused-parameters)
#pragma GCC diagnostic pop

bool wrap_rank_open(Rank *rank, const Job *opened, ProcessGroup *group, bool training, Error *err)
{
    job = opened;
    if (!real_rank_open(rank, job, group, training, err))
        return false;
    counting_transport = *rank->comm->transport;
    counting_transport.all_reduce = all_reduce;
    counting_transport.reduce_scatter = reduce_scatter;
    counting_transport.all_to_all = all_to_all;
    counting_transport.all_gather = all_gather;
    rank->comm->transport = &counting_transport;
    return true;
}

/* What grows with the weights, but for the optimizer's state. The gradient lies in the arena. */
static int64_t held_bytes(void)
{
    static const int buffers[] = {REGION_WEIGHTS, REGION_LOW_PRECISION, BUFFER_SUM, BUFFER_WIRE};
    int64_t bytes = job_streams(job) * buffers_chunks(job) * CHUNK * (int64_t)sizeof(float);
    for (int i = 0; i < COUNT_OF(buffers); i++)
        bytes += buffer_bytes(job, buffers[i], true);
    return bytes;
}

static void install_counters(void)
{
    library = driver;
    driver.cuModuleGetFunction = get_function;
    driver.cuLaunchKernel = launch;
    driver.cuStreamBeginCapture = begin_capture;
    driver.cuStreamEndCapture = end_capture;
    driver.cuGraphInstantiateWithFlags = instantiate;
    driver.cuGraphLaunch = launch_graph;
    driver.cuMemcpyHtoDAsync = copy_up;
    driver.cuMemcpyDtoHAsync = copy_down;
    driver.cuMemcpyDtoDAsync = copy_across;
    driver.cuMemsetD8Async = fill;
    driver.cuEventRecord = record;
    driver.cuEventQuery = query_event;
    driver.cuStreamQuery = query_stream;
    blas.cublasLtMatmul = multiply;
    dnn.cudnnBackendExecute = execute;
}

bool wrap_gpu_start(Gpu *gpu, int ordinal, Error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_counters);
    gpu_ordinal = ordinal;
    current = &step;
    return real_gpu_start(gpu, ordinal, err);
}

bool wrap_launch_call(LaunchContext *context, const Call *call, Error *err)
{
    queueing = call->kernel;
    return real_launch_call(context, call, err);
}

bool wrap_gemm_queue(LaunchContext *context, const Gemm *gemm, Error *err)
{
    bool attends = queueing == KERNEL_ATTENTION || queueing == KERNEL_ATTENTION_GRADIENT;
    if (attends && !context->dry_run)
        current->counts[COUNT_attention_flops] += 2 * gemm->batches * gemm->m * gemm->n * gemm->k;
    return real_gemm_queue(context, gemm, err);
}

bool wrap_gpu_compile(Program **program, Device *device, const Call *calls, int count, Error *err)
{
    if (!real_gpu_compile(program, device, calls, count, err))
        return false;
    Costs *costs = &entry_of(*program)->costs;
    for (int i = 0; i < count; i++)
        costs->bytes[calls[i].kernel] += call_bytes(&calls[i]);
    return true;
}

bool wrap_gpu_run(Device *device, Program *program, Error *err)
{
    spend(&entry_of(program)->costs);
    return real_gpu_run(device, program, err);
}

static void print_step(void)
{
#define NAME(name) #name,
    static const char *const names[] = {COUNTERS(NAME)};
    flockfile(stdout);
    printf("{\"gpu\": %d, ", gpu_ordinal);
    printf("\"parameters\": %" PRId64 ", ", job->model.parameters - job->model.frozen_parameters);
    printf("\"micro\": %" PRId64 ", ", job->recipe.batch.micro);
    printf("\"micro_batches\": %" PRId64 ", ", job_micro_batches(job, gpu_ordinal).count);
    printf("\"held\": %" PRId64 ", ", held_bytes());
    for (int i = 0; i < COUNTER_KINDS; i++)
        printf("\"%s\": %" PRId64 ", ", names[i], step.counts[i]);
    printf("\"bytes\": {");
    for (int i = 0; i < KERNEL_COUNT; i++)
        printf("%s\"%s\": %" PRId64, i ? ", " : "", kernel_name(i), step.bytes[i]);
    printf("}}\n");
    fflush(stdout);
    funlockfile(stdout);
}

/* Posting its result is the last that a step does. */
bool wrap_gpu_begin_readback(Device *device, int slot, const void *from, size_t bytes, Error *err)
{
    steps++;
    bool posted = real_gpu_begin_readback(device, slot, from, bytes, err);
    print_step();
    step = (Costs){0};
    return posted;
}
