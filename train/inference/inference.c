#include "train/inference/inference.h"

#include "data/text/prompt.h"
#include "model/builder.h"
#include "model/graph/decode.h"
#include "model/graph/passes.h"
#include "train/inference/held_weights.h"
#include "train/tasks/loss.h"

#include <assert.h>

/* The model, compiled for one sample of up to so many tokens. */
typedef struct ForwardPass {
    SampleFormat format;
    BatchLayout layout;
    void *batch; /* on the host */
    void *device_batch;
    Program *program;
} ForwardPass;

struct Inference {
    Arena arena;
    Device *device;
    Model model;
    HeldWeights weights;
    int64_t cache_length;
    int64_t position; /* of the next token */
    void *regions[REGION_COUNT];
    int64_t region_bytes[REGION_COUNT];
    LengthBuckets buckets;
    ForwardPass *prefills[MAX_LENGTH_BUCKETS]; /* compiled when first needed */
    ForwardPass *step;
};

/* Earlier programs keep the memory that they were compiled for. */
static bool provide(Inference *inference, Region region, int64_t bytes, Error *err)
{
    if (bytes <= inference->region_bytes[region])
        return true;
    inference->region_bytes[region] = bytes;
    Device *device = inference->device;
    return device->backend->allocate(&inference->regions[region], device, bytes, err);
}

static bool provide_floats(Inference *inference, Region region, const float *values, int64_t count,
                           Error *err)
{
    Device *device = inference->device;
    int64_t bytes = count * (int64_t)sizeof *values;
    return !count ||
           (provide(inference, region, bytes, err) &&
            device->backend->upload(device, inference->regions[region], values, bytes, err));
}

static bool build_graph(Graph *graph, Inference *inference, const ForwardPass *pass, Error *err)
{
    ModelRequest request = *inference->model.request;
    request.build_loss = outputs_build;
    request.micro_batch_size = 1;
    int64_t tokens = pass->format.text.length;
    Builder builder = {&request, &inference->model, graph, .batch = pass->layout,
                       .capacity = {tokens, 1, tokens}};
    if (!builder_build_forward(&builder, err))
        return false;
    pass_fuse(graph);
    int64_t cache_bytes = 0;
    if (inference->cache_length)
        cache_bytes = pass_cache_attention(graph, builder_batch_input(&builder, "positions"),
                                           inference->cache_length);
    if (graph->failed)
        return refuse(err, "the key-value cache is too large; lower --tokens");
    pass_matvec(graph);
    held_weights_place(&inference->weights, graph);
    pass_widen_weights(graph);
    pass_prune(graph);
    pass_plan_memory(graph);
    return provide(inference, REGION_CACHE, cache_bytes, err);
}

static bool compile(ForwardPass **compiled, Inference *inference, int64_t tokens, Error *err)
{
    Arena *arena = &inference->arena;
    const Model *model = &inference->model;
    ForwardPass *pass = *compiled = ARENA_NEW(arena, ForwardPass, 1);
    TextFormat text = model->format.text;
    text.length = tokens;
    pass->format = prompt_format(text);
    pass->format.text.is_ragged = false;
    pass->layout = batch_layout(&pass->format, 1);
    pass->batch = arena_allocate(arena, pass->layout.bytes);

    Graph *graph = graph_new(arena);
    if (!build_graph(graph, inference, pass, err))
        return false;
    if (!provide(inference, REGION_ARENA, graph->arena_bytes, err) ||
        !provide(inference, REGION_BATCH, pass->layout.bytes, err) ||
        !provide_floats(inference, REGION_CONSTANTS, model->constants, model->constant_count, err))
        return false;
    pass->device_batch = inference->regions[REGION_BATCH];
    ScratchArena scratch = {0};
    Call *calls = ARENA_NEW(&scratch, Call, graph->node_count);
    int count = graph_calls(calls, graph, (Range){0, graph->node_count}, inference->regions);
    return inference->device->backend->compile(&pass->program, inference->device, calls, count,
                                               err);
}

static bool find_prefill(ForwardPass **pass, Inference *inference, int64_t tokens, Error *err)
{
    int bucket = length_bucket_of(&inference->buckets, tokens, tokens);
    if (!inference->prefills[bucket] && !compile(&inference->prefills[bucket], inference,
                                                 inference->buckets.capacities[bucket].tokens, err))
        return false;
    *pass = inference->prefills[bucket];
    return true;
}

bool inference_open(Inference **opened, const Job *job, Snapshot *snapshot, InferenceLimits limits,
                    Error *err)
{
    Arena arena = {0};
    Inference *inference = *opened = ARENA_NEW(&arena, Inference, 1);
    *inference = (Inference){arena, .model = job->model, .cache_length = limits.cache};
    const Model *model = &inference->model;
    SampleFormat format = prompt_format(model->format.text);
    format.text.by_longest = false;
    inference->buckets = batch_length_buckets(&format, 1);

    Device *device;
    if (!placement_open_device(&device, &job->placement, &(ProcessGroup){.size = 1}, err))
        return false;
    inference->device = device;
    device->warn = job->warn;
    if (!held_weights_take(&inference->weights, &inference->arena, device, model, snapshot, err))
        return false;
    inference->regions[REGION_WEIGHTS] = inference->weights.trained;
    inference->regions[REGION_FROZEN] = inference->weights.frozen;
    if (!provide_floats(inference, REGION_RUNNING, snapshot->running, model->stat_count, err) ||
        !provide(inference, REGION_STATS, model->meta.outputs * (int64_t)sizeof(float), err))
        return false;
    /* The longest comes first, so that its memory serves the others. */
    ForwardPass *longest;
    return find_prefill(&longest, inference, limits.prefill, err) &&
           (!limits.cache || compile(&inference->step, inference, 1, err));
}

void inference_close(Inference *inference)
{
    if (!inference)
        return;
    if (inference->device)
        inference->device->backend->close(inference->device);
    Arena arena = inference->arena; /* holds the struct itself */
    arena_free(&arena);
}

static bool run(float *logits, const Inference *inference, const ForwardPass *pass, Error *err)
{
    Device *device = inference->device;
    const Backend *backend = device->backend;
    return backend->upload(device, pass->device_batch, pass->batch, pass->layout.bytes, err) &&
           backend->run(device, pass->program, err) &&
           backend->download(device, logits, inference->regions[REGION_STATS],
                             inference->region_bytes[REGION_STATS], err);
}

bool inference_prefill(float *logits, Inference *inference, Tokens tokens, int64_t row, Error *err)
{
    ForwardPass *pass;
    if (!find_prefill(&pass, inference, tokens.count, err))
        return false;
    prompt_fill(pass->batch, &pass->format, tokens, row);
    inference->position = tokens.count;
    return run(logits, inference, pass, err);
}

bool inference_decode(float *logits, Inference *inference, int32_t id, Error *err)
{
    assert(inference->position < inference->cache_length);
    const ForwardPass *pass = inference->step;
    prompt_fill(pass->batch, &pass->format, (Tokens){&id, 1}, 0);
    int32_t *positions = batch_field_data(&pass->layout, pass->batch, "positions");
    positions[0] = (int32_t)inference->position++;
    return run(logits, inference, pass, err);
}
