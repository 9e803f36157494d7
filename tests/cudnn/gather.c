#include "tests/cudnn/gather.h"

#include "cli/recipe/recipe.h"
#include "kernels/cuda/conv/conv.h"
#include "train/job/job.h"

#include <string.h>

static bool same_convolution(const Call *a, const Call *b)
{
    return a->kernel == b->kernel && a->tf32 == b->tf32 &&
           memcmp(a->parameters, b->parameters, sizeof(ConvParameters)) == 0 &&
           shape_equal(a->in[0].shape, b->in[0].shape) &&
           shape_equal(a->in[1].shape, b->in[1].shape) &&
           a->in[2].shape.rank == b->in[2].shape.rank &&
           shape_equal(a->out[0].shape, b->out[0].shape);
}

static void add_convolution(Demands *demands, const char *recipe, Call call)
{
    ConvParameters rest;
    if (conv_method(&call) == CONV_IM2COL)
        call = im2col_remainder(&rest, &call);
    if (conv_method(&call) != CONV_CUDNN)
        return;
    for (int i = 0; i < demands->convolution_count; i++)
        if (same_convolution(&demands->convolutions[i].call, &call))
            return;
    call.parameters = arena_copy(&demands->arena, call.parameters, sizeof(ConvParameters));
    Convolution convolution = {recipe, call};
    ARENA_APPEND(&demands->arena, demands->convolutions, demands->convolution_count, convolution);
}

static void add_attention(Demands *demands, const char *recipe, const Call *call)
{
    Attention attention = {recipe, call->kernel, attention_config(call)};
    for (int i = 0; i < demands->attention_count; i++) {
        const Attention *known = &demands->attentions[i];
        // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): as the product compares them
        bool has_form = memcmp(&known->form, &attention.form, sizeof known->form) == 0;
        if (has_form && known->kernel == call->kernel)
            return;
    }
    ARENA_APPEND(&demands->arena, demands->attentions, demands->attention_count, attention);
}

static void add_graph(Demands *demands, const char *recipe, const Graph *graph)
{
    static char nowhere; /* a tensor without an address counts as absent */
    void *regions[REGION_COUNT];
    for (int i = 0; i < REGION_COUNT; i++)
        regions[i] = &nowhere;
    for (int node = 0; node < graph->node_count; node++) {
        Call call;
        if (!graph_calls(&call, graph, (Range){node, 1}, regions))
            continue;
        bool attends = call.kernel == KERNEL_ATTENTION || call.kernel == KERNEL_ATTENTION_GRADIENT;
        if (attends && type_is_low_precision(call.in[0].shape.type))
            add_attention(demands, recipe, &call);
        if (call.kernel == KERNEL_CONV || call.kernel == KERNEL_CONV_INPUT_GRADIENT ||
            call.kernel == KERNEL_CONV_WEIGHT_GRADIENT)
            add_convolution(demands, recipe, call);
    }
}

/* On the CPU, so that nothing looks for a driver. With a GPU's facts, it has a GPU's graphs. */
static bool add_job(Demands *demands, const char *recipe, Precision precision, Error *err)
{
    Job job = {.planning = true};
    const char *override = "parallel.backend=cpu";
    Item *document;
    bool opened = recipe_load(&document, &job.arena, recipe, &override, 1, err) &&
                  job_place(&job, document, err);
    Backend backend = cpu_backend;
    backend.fuses_norms = cuda_backend.fuses_norms;
    backend.saves_traffic = cuda_backend.saves_traffic;
    backend.pads_attention = cuda_backend.pads_attention;
    job.placement.backend = &backend;
    job.recipe.train.precision = precision;
    opened = opened && job_open(&job, err);
    for (int length_bucket = 0; opened && length_bucket < job.model.length_buckets.count;
         length_bucket++) {
        add_graph(demands, recipe, job.model.training[length_bucket]);
        add_graph(demands, recipe, job.model.evaluation[length_bucket]);
    }
    job_free(&job);
    return opened;
}

bool demands_gather(Demands *demands, const char *recipe, Error *err)
{
    for (Precision precision = PRECISION_FP32; precision <= PRECISION_FP16; precision++)
        if (!add_job(demands, recipe, precision, err))
            return false;
    return true;
}
