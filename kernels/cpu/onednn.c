#include "kernels/cpu/onednn.h"

#include "kernels/cpu/convolution.h"
#include "kernels/cpu/onednn_versions.h"

#include <dlfcn.h>
#include <oneapi/dnnl/dnnl_debug.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#if DNNL_CPU_THREADING_RUNTIME != DNNL_RUNTIME_OMP && DNNL_CPU_THREADING_RUNTIME != DNNL_RUNTIME_SEQ
#error "Lockstep needs a oneDNN built for OpenMP or for no threads, to hold it to one thread."
#endif

/* A primitive's arguments, with the names that they have in a forward call. */
enum { SOURCE, WEIGHTS, DESTINATION, TENSORS, SCRATCHPAD = TENSORS, BIAS, ARGUMENTS };

struct Onednn {
    Arena *arena;
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    dnnl_primitive_attr_t attributes;
    dnnl_primitive_attr_t adding; /* the same, but the result adds to what is there */
    Primitive *newest;
};

struct Primitive {
    Primitive *older;
    dnnl_data_type_t type;
    MemoryDesc layouts[TENSORS]; /* of our tensors */
    MemoryDesc any_weights;
    MemoryDesc bias;
    dnnl_primitive_desc_t forward; /* which oneDNN wants to see before it plans a gradient */
    dnnl_primitive_desc_t plan;
    dnnl_primitive_t compute;
    dnnl_exec_arg_t arguments[ARGUMENTS];
    int argument_count;
    int64_t scratchpad_bytes;

    /* Where oneDNN wants another layout, the weights argument lies after the scratchpad, and
     * `reorder` copies from `our_weights` to it, or back if it is the result. */
    dnnl_primitive_t reorder;
    dnnl_memory_t our_weights;
    int64_t reordered_bytes;
};

static bool check(dnnl_status_t status, Error *err)
{
    if (status == dnnl_out_of_memory)
        return fail_memory(err, "oneDNN is out of memory");
    return status == dnnl_success || fail(err, "oneDNN failed: %s", dnnl_status2str(status));
}

/* oneDNN takes a cap only before its first use, so later ones fail and change nothing. Either way,
 * onednn_version reports the set in effect. */
static void cap_instruction_set(IsaLevel level)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static const dnnl_cpu_isa_t caps[] = {
        [ISA_PORTABLE] = dnnl_cpu_isa_sse41,
        [ISA_AVX2] = dnnl_cpu_isa_avx2,
        [ISA_AVX512] = dnnl_cpu_isa_avx512_core,
    };
    pthread_mutex_lock(&lock);
    if ((int)level < COUNT_OF(caps))
        dnnl_set_max_cpu_isa(caps[level]);
    pthread_mutex_unlock(&lock);
}

/* With more threads, oneDNN splits its sums by their number and the bits change. The function is
 * looked up because it must be that of oneDNN's OpenMP runtime, not of our compiler's. */
static bool limit_to_one_thread(Error *err)
{
    if (DNNL_CPU_THREADING_RUNTIME == DNNL_RUNTIME_SEQ)
        return true;
    void (*set_threads)(int) = (void (*)(int))dlsym(RTLD_DEFAULT, "omp_set_num_threads");
    if (!set_threads)
        return fail(err, "cannot hold oneDNN to one thread: its OpenMP runtime is not loaded");
    set_threads(1);
    return true;
}

static bool attributes_new(dnnl_primitive_attr_t *attributes, Error *err)
{
    return check(dnnl_primitive_attr_create(attributes), err) &&
           check(dnnl_primitive_attr_set_fpmath_mode(*attributes, dnnl_fpmath_mode_strict), err) &&
           check(dnnl_primitive_attr_set_scratchpad_mode(*attributes, dnnl_scratchpad_mode_user),
                 err);
}

static bool add_to_result(dnnl_primitive_attr_t attributes, Error *err)
{
    dnnl_post_ops_t sum = NULL;
    bool ok = check(dnnl_post_ops_create(&sum), err) &&
              check(dnnl_post_ops_append_sum(sum, 1, 0, dnnl_data_type_undef), err) &&
              check(dnnl_primitive_attr_set_post_ops(attributes, sum), err);
    dnnl_post_ops_destroy(sum);
    return ok;
}

bool onednn_open(Onednn **onednn, Arena *arena, IsaLevel level, Error *err)
{
    Onednn *made = *onednn = ARENA_NEW(arena, Onednn, 1);
    made->arena = arena;
    cap_instruction_set(level);
    if (!limit_to_one_thread(err))
        return false;
    if (!check(dnnl_engine_create(&made->engine, dnnl_cpu, 0), err))
        return false;
    if (!check(dnnl_stream_create(&made->stream, made->engine, dnnl_stream_in_order), err))
        return false;
    if (!attributes_new(&made->attributes, err))
        return false;
    if (!attributes_new(&made->adding, err))
        return false;
    return add_to_result(made->adding, err);
}

static void primitive_free(Primitive *primitive)
{
    dnnl_primitive_destroy(primitive->reorder);
    dnnl_primitive_destroy(primitive->compute);
    dnnl_primitive_desc_destroy(primitive->plan);
    dnnl_primitive_desc_destroy(primitive->forward);
    dnnl_memory_destroy(primitive->our_weights);
    for (int i = 0; i < ARGUMENTS; i++)
        dnnl_memory_destroy(primitive->arguments[i].memory);
    dnnl_memory_desc_destroy(primitive->any_weights);
    dnnl_memory_desc_destroy(primitive->bias);
    for (int i = 0; i < TENSORS; i++)
        dnnl_memory_desc_destroy(primitive->layouts[i]);
}

void onednn_close(Onednn *onednn)
{
    for (Primitive *primitive = onednn->newest; primitive; primitive = primitive->older)
        primitive_free(primitive);
    dnnl_primitive_attr_destroy(onednn->attributes);
    dnnl_primitive_attr_destroy(onednn->adding);
    dnnl_stream_destroy(onednn->stream);
    if (onednn->engine)
        dnnl_engine_destroy(onednn->engine);
}

ShortText onednn_version(void)
{
    const dnnl_version_t *version = dnnl_version();
    const char *isa = dnnl_cpu_isa2str(dnnl_get_effective_cpu_isa());
    ShortText result;
    snprintf(result.text, sizeof result.text, "oneDNN %d.%d.%d (%s)", version->major,
             version->minor, version->patch, isa);
    return result;
}

/* Each of oneDNN's sets has the bits of those that it includes. */
bool onednn_has_amx(void)
{
    const unsigned needed = dnnl_cpu_isa_avx512_core_amx;
    return (dnnl_get_effective_cpu_isa() & needed) == needed;
}

static bool describe(MemoryDesc *layout, dnnl_data_type_t type, int rank, const dnnl_dims_t dims,
                     dnnl_format_tag_t tag, Error *err)
{
    return check(dnnl_memory_desc_create_with_tag(layout, rank, dims, type, tag), err);
}

static bool describe_matrix(MemoryDesc *layout, dnnl_data_type_t type, Shape stored,
                            bool transposed, Error *err)
{
    dnnl_dims_t dims = {shape_rows(stored), shape_columns(stored)};
    dnnl_dims_t swapped = {dims[1], dims[0]};
    return describe(layout, type, 2, transposed ? swapped : dims, transposed ? dnnl_ba : dnnl_ab,
                    err);
}

/* Leaves a bf16 call without a plan where oneDNN has none. */
static bool check_plan(const Primitive *primitive, dnnl_status_t status, Error *err)
{
    return (status == dnnl_unimplemented && primitive->type == dnnl_bf16) || check(status, err);
}

static dnnl_data_type_t type_of(Tensor tensor)
{
    return tensor.shape.type == TYPE_BF16 ? dnnl_bf16 : dnnl_f32;
}

static bool adds_matrix(const Call *call)
{
    return call->in[2].shape.rank > 1;
}

static bool plan_matmul(Primitive *primitive, Onednn *onednn, const Call *call, Error *err)
{
    const MatmulParameters *parameters = call->parameters;
    MemoryDesc *layouts = primitive->layouts;
    Shape addend = call->in[2].shape;
    if (!describe_matrix(&layouts[SOURCE], primitive->type, call->in[0].shape,
                         parameters->transpose_a, err))
        return false;
    if (!describe_matrix(&layouts[WEIGHTS], primitive->type, call->in[1].shape,
                         parameters->transpose_b, err))
        return false;
    if (!describe_matrix(&layouts[DESTINATION], type_of(call->out[0]), call->out[0].shape, false,
                         err))
        return false;
    if (addend.rank == 1 && !describe_matrix(&primitive->bias, dnnl_f32, addend, false, err))
        return false;
    return check_plan(
        primitive,
        dnnl_matmul_primitive_desc_create(&primitive->plan, onednn->engine, layouts[SOURCE],
                                          layouts[WEIGHTS], primitive->bias, layouts[DESTINATION],
                                          adds_matrix(call) ? onednn->adding : onednn->attributes),
        err);
}

static bool describe_image(MemoryDesc *layout, dnnl_data_type_t type, Image image, Error *err)
{
    dnnl_dims_t dims = {image.samples, image.channels, image.height, image.width};
    return describe(layout, type, 4, dims, dnnl_nhwc, err);
}

static bool describe_weight(Primitive *primitive, const Convolution *conv, Error *err)
{
    bool grouped = conv->groups > 1;
    dnnl_dims_t dims = {conv->y.channels, conv->x.channels, conv->window.size[0],
                        conv->window.size[1]};
    dnnl_dims_t by_group = {conv->groups, dims[0] / conv->groups, dims[1] / conv->groups, dims[2],
                            dims[3]};
    const dnnl_dim_t *chosen = grouped ? by_group : dims;
    return describe(&primitive->layouts[WEIGHTS], primitive->type, 4 + grouped, chosen,
                    grouped ? dnnl_gohwi : dnnl_ohwi, err) &&
           describe(&primitive->any_weights, primitive->type, 4 + grouped, chosen,
                    dnnl_format_tag_any, err);
}

static bool plan_convolution(Primitive *primitive, Onednn *onednn, const Call *call, Error *err)
{
    Convolution conv = convolution_of(call);
    if (!describe_image(&primitive->layouts[SOURCE], primitive->type, conv.x, err) ||
        !describe_image(&primitive->layouts[DESTINATION], primitive->type, conv.y, err) ||
        !describe_weight(primitive, &conv, err))
        return false;
    MemoryDesc x = primitive->layouts[SOURCE];
    MemoryDesc w = primitive->any_weights;
    MemoryDesc y = primitive->layouts[DESTINATION];
    dnnl_dims_t stride = {conv.window.stride[0], conv.window.stride[1]};
    dnnl_dims_t padding = {conv.window.padding[0], conv.window.padding[1]};
    dnnl_dims_t dilation = {0};

    dnnl_status_t status = dnnl_convolution_forward_primitive_desc_create(
        call->kernel == KERNEL_CONV ? &primitive->plan : &primitive->forward, onednn->engine,
        dnnl_forward_training, dnnl_convolution_direct, x, w, NULL, y, stride, dilation, padding,
        padding, onednn->attributes);
    if (status == dnnl_success && call->kernel == KERNEL_CONV_INPUT_GRADIENT)
        status = dnnl_convolution_backward_data_primitive_desc_create(
            &primitive->plan, onednn->engine, dnnl_convolution_direct, x, w, y, stride, dilation,
            padding, padding, primitive->forward, onednn->attributes);
    if (status == dnnl_success && call->kernel == KERNEL_CONV_WEIGHT_GRADIENT)
        status = dnnl_convolution_backward_weights_primitive_desc_create(
            &primitive->plan, onednn->engine, dnnl_convolution_direct, x, w, NULL, y, stride,
            dilation, padding, padding, primitive->forward, onednn->attributes);
    return check_plan(primitive, status, err);
}

static bool bind_argument(Primitive *primitive, Onednn *onednn, int index, int role, Error *err)
{
    MemoryDesc layout =
        (MemoryDesc)dnnl_primitive_desc_query_md(primitive->plan, dnnl_query_exec_arg_md, role);
    primitive->arguments[index].arg = role;
    if (index == SCRATCHPAD)
        primitive->scratchpad_bytes =
            round_up((int64_t)dnnl_memory_desc_get_size(layout), TENSOR_ALIGNMENT);
    return check(dnnl_memory_create(&primitive->arguments[index].memory, layout, onednn->engine,
                                    DNNL_MEMORY_NONE),
                 err);
}

static bool bind_arguments(Primitive *primitive, Onednn *onednn, const Call *call, Error *err)
{
    int roles[ARGUMENTS] = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST, DNNL_ARG_SCRATCHPAD,
                            DNNL_ARG_BIAS};
    if (call->kernel != KERNEL_MATMUL && call->kernel != KERNEL_CONV)
        roles[DESTINATION] = DNNL_ARG_DIFF_DST;
    if (call->kernel == KERNEL_CONV_INPUT_GRADIENT)
        roles[SOURCE] = DNNL_ARG_DIFF_SRC;
    if (call->kernel == KERNEL_CONV_WEIGHT_GRADIENT)
        roles[WEIGHTS] = DNNL_ARG_DIFF_WEIGHTS;
    primitive->argument_count = primitive->bias ? ARGUMENTS : BIAS;
    for (int i = 0; i < primitive->argument_count; i++)
        if (!bind_argument(primitive, onednn, i, roles[i], err))
            return false;
    return true;
}

static bool writes_weights(const Primitive *primitive)
{
    return primitive->arguments[WEIGHTS].arg == DNNL_ARG_DIFF_WEIGHTS;
}

static bool plan_reorder(Primitive *primitive, Onednn *onednn, Error *err)
{
    dnnl_exec_arg_t weights = primitive->arguments[WEIGHTS];
    MemoryDesc ours = primitive->layouts[WEIGHTS];
    MemoryDesc theirs = (MemoryDesc)dnnl_primitive_desc_query_md(
        primitive->plan, dnnl_query_exec_arg_md, weights.arg);
    if (dnnl_memory_desc_equal(ours, theirs))
        return true;
    primitive->reordered_bytes = (int64_t)dnnl_memory_desc_get_size(theirs);
    bool back = writes_weights(primitive);
    dnnl_primitive_desc_t plan = NULL;
    bool ok =
        check(dnnl_memory_create(&primitive->our_weights, ours, onednn->engine, DNNL_MEMORY_NONE),
              err) &&
        check(dnnl_reorder_primitive_desc_create(&plan, back ? theirs : ours, onednn->engine,
                                                 back ? ours : theirs, onednn->engine, NULL),
              err) &&
        check(dnnl_primitive_create(&primitive->reorder, plan), err);
    dnnl_primitive_desc_destroy(plan);
    return ok;
}

/* Its reference code, far slower than f32 on widened operands, has names such as "ref:any". */
static bool is_optimised(const_dnnl_primitive_desc_t plan)
{
    const char *name = NULL;
    return plan &&
           dnnl_primitive_desc_query(plan, dnnl_query_impl_info_str, 0, (void *)&name) ==
               dnnl_success &&
           !strstr(name, "ref");
}

/* In bf16, oneDNN 2.6 leaves results unwritten where a tap or an output meets only padding, and
 * sums past the last of an odd number of channels. */
static bool is_unsafe(const Call *call)
{
    if (call->kernel == KERNEL_MATMUL || call->in[0].shape.type != TYPE_BF16)
        return false;
    Convolution conv = convolution_of(call);
    const int64_t lengths[] = {conv.x.height, conv.x.width};
    const Window *window = &conv.window;
    for (int i = 0; i < 2; i++)
        if ((int64_t)window->size[i] + window->stride[i] > lengths[i] ||
            window->padding[i] > window->size[i] / 2)
            return true;
    return conv.x.channels / conv.groups % 2 || conv.y.channels / conv.groups % 2;
}

bool primitive_new(Primitive **primitive, Onednn *onednn, const Call *call, Error *err)
{
    *primitive = NULL;
    if (is_unsafe(call))
        return true;
    Primitive *made = *primitive = ARENA_NEW(onednn->arena, Primitive, 1);
    made->older = onednn->newest;
    onednn->newest = made;
    made->type = type_of(call->in[0]);
    bool planned = call->kernel == KERNEL_MATMUL ? plan_matmul(made, onednn, call, err)
                                                 : plan_convolution(made, onednn, call, err);
    if (planned && made->type == dnnl_bf16 && !is_optimised(made->plan)) {
        *primitive = NULL;
        return true;
    }
    return planned && check(dnnl_primitive_create(&made->compute, made->plan), err) &&
           bind_arguments(made, onednn, call, err) && plan_reorder(made, onednn, err);
}

int64_t primitive_scratch_bytes(const Primitive *primitive)
{
    return primitive->scratchpad_bytes + primitive->reordered_bytes;
}

static bool reorder(const Primitive *primitive, Onednn *onednn, dnnl_memory_t to,
                    dnnl_memory_t from, Error *err)
{
    dnnl_exec_arg_t arguments[] = {{DNNL_ARG_TO, to}, {DNNL_ARG_FROM, from}};
    return check(dnnl_primitive_execute(primitive->reorder, onednn->stream, 2, arguments), err);
}

static bool compute(const Primitive *primitive, Onednn *onednn, Error *err)
{
    return check(dnnl_primitive_execute(primitive->compute, onednn->stream,
                                        primitive->argument_count, primitive->arguments),
                 err);
}

static bool point_at_tensors(const Primitive *primitive, const Call *call, void *scratch,
                             Error *err)
{
    void *data[ARGUMENTS] = {call->in[0].data, call->in[1].data, call->out[0].data, scratch,
                             call->in[2].data};
    if (call->kernel != KERNEL_MATMUL) {
        Convolution conv = convolution_of(call);
        data[SOURCE] = conv.x.data;
        data[WEIGHTS] = conv.w;
        data[DESTINATION] = conv.y.data;
    }
    for (int i = 0; i < primitive->argument_count; i++) {
        dnnl_memory_t memory = i == WEIGHTS && primitive->reorder ? primitive->our_weights
                                                                  : primitive->arguments[i].memory;
        if (!check(dnnl_memory_set_data_handle(memory, data[i]), err))
            return false;
    }
    return true;
}

/* A CPU stream finishes a primitive before it returns, so there is nothing to wait for. */
bool primitive_run(const Primitive *primitive, Onednn *onednn, const Call *call, void *scratch,
                   Error *err)
{
    if (!point_at_tensors(primitive, call, scratch, err))
        return false;
    if (adds_matrix(call) && call->in[2].data != call->out[0].data)
        memcpy(call->out[0].data, call->in[2].data, shape_bytes(call->out[0].shape));
    if (!primitive->reorder)
        return compute(primitive, onednn, err);
    dnnl_memory_t ours = primitive->our_weights;
    dnnl_memory_t theirs = primitive->arguments[WEIGHTS].memory;
    if (!check(dnnl_memory_set_data_handle(theirs, (char *)scratch + primitive->scratchpad_bytes),
               err))
        return false;
    if (writes_weights(primitive))
        return compute(primitive, onednn, err) && reorder(primitive, onednn, ours, theirs, err);
    return reorder(primitive, onednn, theirs, ours, err) && compute(primitive, onednn, err);
}
