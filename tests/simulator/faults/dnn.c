/* Faults in the use of cuDNN's fused graphs. Each is planted in one attention, forward and back. */
#include "tests/simulator/faults/attention.h"
#include "tests/simulator/faults/sketch.h"

#include <math.h>
#include <string.h>

#define FAULTS(FAULT)                                                     \
    FAULT(scale_left_out, "wrong statistics")                             \
    FAULT(another_offset_in_the_gradient, "wrong gradient")               \
    FAULT(another_seed_in_the_gradient, "wrong gradient")                 \
    FAULT(depth_left_out, "wrong gradient")                               \
    FAULT(nan_in_the_padding, "wrong y")                                  \
    FAULT(length_too_large, "has the length 12, but its tensors hold 11") \
    FAULT(length_zero, "has the length 0")                                \
    FAULT(repeated_uid, "two different tensors have the UID 1")           \
    FAULT(unread_tensor, "no operation reads virtual tensor")             \
    FAULT(unwritten_tensor, "no operation writes virtual tensor")         \
    FAULT(tensor_written_twice, "two operations write tensor")            \
    FAULT(cycle, "has a cycle")                                           \
    FAULT(operand_left_out, "takes 3 inputs")                             \
    FAULT(seed_left_out, "OPERATION_RNG_SEED has not been set")           \
    FAULT(unbound_tensor, "has no pointer for tensor")                    \
    FAULT(virtual_tensor_bound, "repeated, virtual or not in the graph")  \
    FAULT(misaligned_tensor, "not aligned to 16 bytes")                   \
    FAULT(tensor_past_the_end, "leaves its allocation")                   \
    FAULT(outputs_overlap, "overlaps tensor")                             \
    FAULT(workspace_too_small, "the workspace")                           \
    FAULT(fp32_heads, "must be bf16")                                     \
    FAULT(heads_of_12, "not a multiple of 8")                             \
    FAULT(heads_of_264, "head size is too large")                         \
    FAULT(attention_on_turing, "need compute capability 8.0")             \
    FAULT(dropout_on_blackwell, "do not repeat")

#define ENUMERATOR(name, symptom) name,
typedef enum Fault { no_fault, FAULTS(ENUMERATOR) } Fault;

#define MAP(mode, x, b) sketch_map(&pass->sketch, CUDNN_POINTWISE_##mode, x, b)

/* One graph, with the tensors that both kinds have. */
typedef struct Pass {
    Sketch sketch;
    Fault fault;
    Attention *device;
    int q, kt, lengths, statistics, scores, mask;
} Pass;

static Tensor heads_in(const Pass *pass, void *data, int64_t parts)
{
    int64_t size = pass->fault == heads_of_12 ? 12 : pass->fault == heads_of_264 ? 264 : HEAD_SIZE;
    int64_t row = parts * HEADS * size;
    return (Tensor){pass->fault == fp32_heads ? CUDNN_DATA_FLOAT : CUDNN_DATA_BFLOAT16,
                    {SEQUENCES, HEADS, LENGTH, size},
                    {LENGTH * row, size, row, 1},
                    .data = data};
}

static int add_heads(Pass *pass, void *data, int64_t parts)
{
    return sketch_tensor(&pass->sketch, heads_in(pass, data, parts));
}

static int add_floats(Pass *pass, int64_t columns, void *data)
{
    int64_t sizes[] = {SEQUENCES, HEADS, LENGTH, columns};
    return sketch_tensor(&pass->sketch, tensor_dense(CUDNN_DATA_FLOAT, sizes, data));
}

static int add_integers(Pass *pass, cudnnDataType_t type, int64_t count, void *data)
{
    return sketch_tensor(&pass->sketch, tensor_dense(type, (int64_t[]){count, 1, 1, 1}, data));
}

static int times(Pass *pass, int x, float factor)
{
    return MAP(MUL, x, sketch_scalar(&pass->sketch, factor));
}

/* Up to the masked scores and the dropout mask, which goes to `mask` unless that is NULL. */
static void start_pass(Pass *pass, void *mask)
{
    Sketch *s = &pass->sketch;
    Attention *device = pass->device;
    pass->q = add_heads(pass, device->qkv[0][0][Q], PARTS);
    Tensor kt = tensor_transposed(heads_in(pass, device->qkv[0][0][K], PARTS));
    kt.uid = pass->fault == repeated_uid ? pass->q : 0;
    pass->kt = sketch_tensor(s, kt);
    int lengths = pass->lengths = add_integers(pass, CUDNN_DATA_INT32, SEQUENCES, device->lengths);
    pass->statistics = add_floats(pass, 1, device->statistics);

    int x =
        sketch_product(s, add_floats(pass, LENGTH, NULL), pass->q, pass->kt, lengths, lengths, 0);
    x = pass->fault == scale_left_out ? x : times(pass, x, SCALE);
    int query = sketch_index(s, x, 2);
    int is_past = MAP(CMP_GE, query, sketch_index(s, x, 3));
    int is_seen = MAP(LOGICAL_AND, is_past, MAP(CMP_LT, query, lengths));
    int lowest = sketch_scalar(s, -INFINITY);
    pass->scores =
        sketch_pointwise(s, add_floats(pass, LENGTH, NULL), CUDNN_POINTWISE_BINARY_SELECT, x,
                         lowest, pass->fault == operand_left_out ? 0 : is_seen);

    int seed = add_integers(pass, CUDNN_DATA_INT64, 1, &device->seed);
    int offset = add_integers(pass, CUDNN_DATA_INT64, 1, &device->offset);
    pass->mask = sketch_bernoulli(s, add_floats(pass, LENGTH, mask), KEEP,
                                  pass->fault == seed_left_out ? 0 : seed, offset);
}

static void spoil_graph(Pass *pass)
{
    Sketch *s = &pass->sketch;
    Fault fault = pass->fault;
    int loose = add_floats(pass, LENGTH, NULL);
    if (fault == unread_tensor)
        MAP(EXP, pass->scores, 0);
    if (fault == unwritten_tensor)
        sketch_pointwise(s, add_floats(pass, LENGTH, pass->device->gradients), CUDNN_POINTWISE_EXP,
                         loose, 0, 0);
    if (fault == tensor_written_twice)
        sketch_pointwise(s, pass->scores, CUDNN_POINTWISE_EXP, pass->mask, 0, 0);
    if (fault == cycle)
        sketch_pointwise(s, loose, CUDNN_POINTWISE_EXP, MAP(LOG, loose, 0), 0, 0);
    if (fault == unbound_tensor)
        s->bound_count--;
    if (fault == virtual_tensor_bound)
        s->uids[s->bound_count++] = pass->scores;
    if (fault == misaligned_tensor)
        s->pointers[0] = &pass->device->qkv[0][0][Q][0][4];
    if (fault == tensor_past_the_end)
        s->pointers[0] = pass->device->gradients[1];
    s->workspace_shortage = fault == workspace_too_small ? 256 : 0;
}

static void run_forward(Pass *pass, CUstream stream)
{
    Sketch *s = &pass->sketch;
    start_pass(pass, pass->device->mask);
    int most = sketch_reduce(s, add_floats(pass, 1, NULL), CUDNN_REDUCE_TENSOR_MAX, pass->scores);
    int e = MAP(EXP, MAP(SUB, pass->scores, most), 0);
    int sum = sketch_reduce(s, add_floats(pass, 1, NULL), CUDNN_REDUCE_TENSOR_ADD, e);
    sketch_pointwise(s, pass->statistics, CUDNN_POINTWISE_ADD, most, MAP(LOG, sum, 0), 0);
    int p = times(pass, MAP(MUL, MAP(DIV, e, sum), pass->mask), 1 / KEEP);
    p = sketch_pointwise(s, sketch_like(s, p, CUDNN_DATA_BFLOAT16), CUDNN_POINTWISE_IDENTITY, p, 0,
                         0);
    int v = add_heads(pass, pass->device->qkv[0][0][V], PARTS);
    sketch_product(s, add_heads(pass, pass->device->y, 1), p, v, pass->lengths, 0, pass->lengths);
    spoil_graph(pass);
    sketch_run(s, stream);
}

static void write_gradient(Pass *pass, int part, int a, int b)
{
    int c = add_heads(pass, pass->device->gradients[0][0][part], PARTS);
    sketch_product(&pass->sketch, c, a, b, pass->lengths, 0,
                   pass->fault == depth_left_out ? 0 : pass->lengths);
}

static void run_backward(Pass *pass, CUstream stream)
{
    Sketch *s = &pass->sketch;
    start_pass(pass, NULL);
    int vt = sketch_tensor(s, tensor_transposed(heads_in(pass, pass->device->qkv[0][0][V], PARTS)));
    int dy = add_heads(pass, pass->device->dy, 1);
    int products = MAP(MUL, dy, add_heads(pass, pass->device->y, 1));
    int mean = sketch_reduce(s, add_floats(pass, 1, NULL), CUDNN_REDUCE_TENSOR_ADD, products);
    int p = MAP(EXP, MAP(SUB, pass->scores, pass->statistics), 0);
    int kept = MAP(MUL, pass->mask, MAP(RECIPROCAL, sketch_scalar(s, KEEP), 0));
    int dp =
        sketch_product(s, add_floats(pass, LENGTH, NULL), dy, vt, pass->lengths, pass->lengths, 0);
    int ds = times(pass, MAP(MUL, MAP(SUB, MAP(MUL, dp, kept), mean), p), SCALE);
    write_gradient(pass, V, sketch_transpose(s, MAP(MUL, p, kept)), dy);
    write_gradient(pass, K, sketch_transpose(s, ds), pass->q);
    write_gradient(pass, pass->fault == outputs_overlap ? K : Q, ds, sketch_transpose(s, pass->kt));
    sketch_run(s, stream);
}

static void draw_inputs(Attention *host, Fault fault)
{
    attention_draw(host);
    if (fault == length_too_large || fault == length_zero)
        host->lengths[1] = fault == length_zero ? 0 : LENGTH + 1;
    if (fault == nan_in_the_padding)
        host->qkv[1][LENGTH - 1][V][0][0] = UINT16_MAX;
}

static void run_attention(Fault fault)
{
    setenv("LOCKSTEP_SIM_CAPABILITY",
           fault == attention_on_turing    ? "75"
           : fault == dropout_on_blackwell ? "100"
                                           : "90",
           1);
    Rig rig = rig_open(0);
    Attention *device = rig_allocate(sizeof *device);
    Attention *host;
    MUST(cuMemHostAlloc((void **)&host, 3 * sizeof *host, 0));
    draw_inputs(host, fault);
    MUST(cuMemcpyHtoDAsync((CUdeviceptr)device, host, sizeof *host, rig.stream));
    run_forward(&(Pass){.fault = fault, .device = device}, rig.stream);
    if (fault == another_offset_in_the_gradient)
        MUST(cuMemsetD8Async((CUdeviceptr)&device->offset, 2, 1, rig.stream));
    if (fault == another_seed_in_the_gradient)
        MUST(cuMemsetD8Async((CUdeviceptr)&device->seed, 1, 1, rig.stream));
    for (int round = 1; round <= 2; round++) {
        run_backward(&(Pass){.fault = fault, .device = device}, rig.stream);
        MUST(cuMemcpyDtoHAsync(&host[round], (CUdeviceptr)device, sizeof *host, rig.stream));
    }
    MUST(cuStreamSynchronize(rig.stream));
    EXPECT(!memcmp(host[1].gradients, host[2].gradients, sizeof host->gradients),
           "the gradients do not repeat\n");
    attention_expect(&host[1]);
}

#define DEFINE(name, symptom)                      \
    static void run_##name(bool faulty)            \
    {                                              \
        run_attention(faulty ? (name) : no_fault); \
    }
FAULTS(DEFINE)

#define ENTRY(name, symptom) {#name, run_##name, symptom},
const Scenario dnn_scenarios[] = {FAULTS(ENTRY){0}};
