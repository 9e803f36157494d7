/* cuDNN recognizes attention by the pattern of its operations, so even their order matters. The
 * patterns are those of its own front end. */
#include "kernels/cuda/attention/graphs.h"

#include <math.h>

/* The deterministic backward pass stores the scores' gradient: 16 bits each in whole tiles, in one
 * workspace for all layers. */
#define SCORES_LIMIT (INT64_C(8) << 30)
#define WORKSPACE_LIMIT (2 * SCORES_LIMIT)

enum { QUERY_AXIS = 2, KEY_AXIS = 3, KEY_TILE = 128, DROPOUT_LEVELS = 65536 };

/* Causal queries never see the padding after them. Lengths then serve only to save work on packed
 * sequences, and to avoid cuDNN's faults in a last tile that is not full. */
AttentionConfig attention_config(const Call *call)
{
    const AttentionParameters *parameters = call->parameters;
    AttentionOperands operands = attention_operands(call->in);
    int64_t sequences = call->in[ATTENTION_SPANS].shape.dims[0];
    bool is_packed = call->in[0].shape.dims[0] != sequences * parameters->longest;
    return (AttentionConfig){
        .sequences = (int32_t)sequences,
        .heads = parameters->heads,
        .length = parameters->longest,
        .head_size = (int32_t)(operands.width / parameters->heads),
        .stride = (int32_t)operands.stride,
        .group = (int32_t)operands.group,
        .dropout_threshold = parameters->dropout.threshold,
        .dropout_scale = parameters->dropout.scale,
        .is_causal = parameters->causal,
        .has_lengths = !parameters->causal || is_packed || parameters->longest % KEY_TILE != 0,
        .type = call->in[0].shape.type,
    };
}

/* Before 9.10 masks need another pattern, and the gradient has faults until 9.10.2. On Blackwell it
 * can be deterministic from 9.18.1 on. From 9.11 to 9.13, the heuristics refuse dropout. */
static const char *version_unsupported_reason(const AttentionConfig *config, int capability,
                                              size_t version)
{
    if (capability >= 100 && version < 91801)
        return "on this GPU that needs cuDNN 9.18.1";
    if (version < 91002)
        return "that needs cuDNN 9.10.2";
    if (config->dropout_threshold && version >= 91100 && version < 91400)
        return "with dropout that needs cuDNN 9.14";
    return NULL;
}

/* cuDNN builds plans past many of these limits, and no note tells which of them are deterministic.
 * They are those that its front end, Transformer Engine and PyTorch keep to. */
const char *attention_unsupported_reason(const AttentionConfig *config, int capability,
                                         size_t version)
{
    if (capability < 80)
        return "that needs compute capability 8.0";
    /* cuDNN plans one for 12.x, but NVIDIA's Transformer Engine rules it out as not deterministic.
     */
    int major = capability / 10;
    if (major > 10)
        return "cuDNN has no deterministic gradient for this GPU";
    if (major == 10 && config->dropout_threshold)
        return "cuDNN has no deterministic gradient with dropout for this GPU";
    if (config->head_size % 8 != 0 || config->head_size > (capability == 90 ? 256 : 128))
        return "a head's size must be a multiple of 8 up to 128, or 256 on Hopper";
    if (config->length == 1 || config->dropout_threshold >= DROPOUT_LEVELS)
        return "there is one key, or all are dropped";
    double side = (double)round_up(config->length, KEY_TILE);
    if (config->sequences > UINT16_MAX || config->heads > UINT16_MAX ||
        2 * side * side * config->sequences * config->heads > (double)SCORES_LIMIT)
        return "a micro-batch has too many scores; a smaller batch.micro has fewer";
    return version_unsupported_reason(config, capability, version);
}

/* The tensors that the forward and the backward graph share. */
typedef struct AttentionGraph {
    CudnnGraph *graph;
    const AttentionConfig *config;
    Layout operand;
    Layout shared; /* of k and v */
    Layout result;
    Layout per_query;
    const CudnnTensor *q;
    const CudnnTensor *kt;
    const CudnnTensor *scale;
    const CudnnTensor *queries; /* the lengths, or NULL */
    const CudnnTensor *keys;
} AttentionGraph;

static Layout heads_of_rows(const AttentionConfig *config, int64_t heads, int64_t stride)
{
    return (Layout){dnn_type(config->type),
                    {config->sequences, heads, config->length, config->head_size},
                    {config->length * stride, config->head_size, stride, 1}};
}

static AttentionGraph graph_start(CudnnGraph *f, const AttentionConfig *config)
{
    f->operand_type = config->type;
    AttentionGraph c = {
        .graph = f,
        .config = config,
        .operand = heads_of_rows(config, config->heads, config->stride),
        .shared =
            heads_of_rows(config, config->heads / config->group, config->stride / config->group),
        .result = heads_of_rows(config, config->heads, (int64_t)config->heads * config->head_size),
        .per_query =
            layout_dense(CUDNN_DATA_FLOAT, config->sequences, config->heads, config->length, 1),
    };
    c.q = cudnn_graph_input(f, SLOT_Q, c.operand);
    c.kt = cudnn_graph_input(f, SLOT_K, layout_transposed(c.shared));
    c.scale = cudnn_graph_scalar(f, 1 / sqrtf((float)config->head_size));
    if (config->has_lengths) {
        Layout lengths = layout_dense(CUDNN_DATA_INT32, config->sequences, 1, 1, 1);
        c.queries = cudnn_graph_input(f, SLOT_LENGTHS, lengths);
        c.keys = cudnn_graph_input(f, SLOT_LENGTHS, lengths);
    }
    return c;
}

/* An absent factor is 1. */
static CudnnTensor *times(CudnnGraph *f, CudnnTensor *x, const CudnnTensor *factor)
{
    return factor ? cudnn_graph_pointwise(f, CUDNN_POINTWISE_MUL, x, factor) : x;
}

static CudnnTensor *minus(CudnnGraph *f, const CudnnTensor *x, const CudnnTensor *b)
{
    return cudnn_graph_pointwise(f, CUDNN_POINTWISE_SUB, x, b);
}

/* q k' / sqrt(D), without the padding. */
static CudnnTensor *scores(const AttentionGraph *c)
{
    CudnnGraph *f = c->graph;
    CudnnTensor *s =
        times(f, cudnn_graph_matmul(f, c->q, c->kt, c->queries, c->keys, NULL), c->scale);
    if (!c->config->has_lengths)
        return s;
    CudnnTensor *query = cudnn_graph_index(f, s, QUERY_AXIS);
    CudnnTensor *key = cudnn_graph_index(f, s, KEY_AXIS);
    CudnnTensor *is_query = cudnn_graph_predicate(f, CUDNN_POINTWISE_CMP_LT, query, c->queries);
    CudnnTensor *is_key = cudnn_graph_predicate(f, CUDNN_POINTWISE_CMP_LT, key, c->keys);
    CudnnTensor *is_pair = cudnn_graph_predicate(f, CUDNN_POINTWISE_LOGICAL_AND, is_query, is_key);
    return cudnn_graph_select(f, is_pair, s, cudnn_graph_scalar(f, -INFINITY));
}

static CudnnTensor *causal_mask(const AttentionGraph *c, CudnnTensor *s)
{
    CudnnGraph *f = c->graph;
    if (!c->config->is_causal)
        return s;
    CudnnTensor *query = cudnn_graph_index(f, s, QUERY_AXIS);
    CudnnTensor *key = cudnn_graph_index(f, s, KEY_AXIS);
    CudnnTensor *is_seen = cudnn_graph_predicate(f, CUDNN_POINTWISE_CMP_GE, query, key);
    return cudnn_graph_select(f, is_seen, s, cudnn_graph_scalar(f, -INFINITY));
}

/* Both are NULL without dropout. */
typedef struct AttentionDropout {
    const CudnnTensor *mask;
    const CudnnTensor *scale;
} AttentionDropout;

static AttentionDropout draw_dropout(CudnnGraph *f, const AttentionConfig *config)
{
    if (!config->dropout_threshold)
        return (AttentionDropout){0};
    Layout number = layout_dense(CUDNN_DATA_INT64, 1, 1, 1, 1);
    Layout pairs = layout_dense(CUDNN_DATA_FLOAT, config->sequences, config->heads, config->length,
                                config->length);
    CudnnTensor *seed = cudnn_graph_input(f, SLOT_SEED, number);
    CudnnTensor *offset = cudnn_graph_input(f, SLOT_OFFSET, number);
    double kept = 1 - (double)config->dropout_threshold / DROPOUT_LEVELS;
    CudnnTensor *mask = cudnn_graph_bernoulli(f, pairs, kept, seed, offset);
    return (AttentionDropout){mask, cudnn_graph_scalar(f, config->dropout_scale)};
}

bool attention_plan(CudnnGraph *f, const AttentionConfig *config, const EngineTarget *target,
                    Error *err)
{
    AttentionGraph c = graph_start(f, config);
    CudnnTensor *v = cudnn_graph_input(f, SLOT_V, c.shared);

    CudnnTensor *s = causal_mask(&c, scores(&c));
    CudnnTensor *largest = cudnn_graph_reduce(f, CUDNN_REDUCE_TENSOR_MAX, s);
    CudnnTensor *e = cudnn_graph_pointwise(f, CUDNN_POINTWISE_EXP, minus(f, s, largest), NULL);
    CudnnTensor *sum = cudnn_graph_reduce(f, CUDNN_REDUCE_TENSOR_ADD, e);
    CudnnTensor *log = cudnn_graph_pointwise(f, CUDNN_POINTWISE_LOG, sum, NULL);
    cudnn_graph_output(cudnn_graph_pointwise(f, CUDNN_POINTWISE_ADD, largest, log), SLOT_LOGSUMEXP,
                       c.per_query);
    CudnnTensor *p = cudnn_graph_pointwise(f, CUDNN_POINTWISE_DIV, e, sum);

    AttentionDropout dropout = draw_dropout(f, config);
    CudnnTensor *kept = times(f, times(f, p, dropout.mask), dropout.scale);
    kept->layout.type = c.operand.type;
    cudnn_graph_output(cudnn_graph_matmul(f, kept, v, c.queries, NULL, c.keys), SLOT_Y, c.result);
    return cudnn_graph_plan(f, WORKSPACE_LIMIT, target, err);
}

/* x' b, as the gradient of the keys or the values. */
static void output_per_key(const AttentionGraph *c, AttentionSlot slot, const CudnnTensor *x,
                           const CudnnTensor *b)
{
    CudnnTensor *xt = cudnn_graph_transpose(c->graph, x);
    cudnn_graph_output(cudnn_graph_matmul(c->graph, xt, b, c->keys, NULL, c->queries), slot,
                       c->operand);
}

bool attention_gradient_plan(CudnnGraph *f, const AttentionConfig *config,
                             const EngineTarget *target, Error *err)
{
    AttentionGraph c = graph_start(f, config);
    CudnnTensor *vt = cudnn_graph_input(f, SLOT_V, layout_transposed(c.shared));
    CudnnTensor *y = cudnn_graph_input(f, SLOT_Y, c.result);
    CudnnTensor *dy = cudnn_graph_input(f, SLOT_DY, c.result);
    CudnnTensor *logsumexp = cudnn_graph_input(f, SLOT_LOGSUMEXP, c.per_query);
    AttentionDropout dropout = draw_dropout(f, config);

    CudnnTensor *dots = cudnn_graph_reduce(f, CUDNN_REDUCE_TENSOR_ADD, times(f, dy, y));
    dots = times(f, dots, cudnn_graph_scalar(f, 1 / config->dropout_scale));
    cudnn_graph_output(dots, SLOT_DOTS, c.per_query);

    CudnnTensor *s = causal_mask(&c, minus(f, scores(&c), logsumexp));
    CudnnTensor *p = cudnn_graph_pointwise(f, CUDNN_POINTWISE_EXP, s, NULL);
    output_per_key(&c, SLOT_DV, times(f, times(f, p, dropout.mask), dropout.scale), dy);

    CudnnTensor *dp =
        times(f, cudnn_graph_matmul(f, dy, vt, c.queries, c.keys, NULL), dropout.mask);
    CudnnTensor *ds = times(f, times(f, times(f, minus(f, dp, dots), p), dropout.scale), c.scale);
    output_per_key(&c, SLOT_DK, ds, c.q);

    /* Straight into 16 bits. By way of an fp32 tensor, dq would be summed with atomics. */
    CudnnTensor *k = cudnn_graph_transpose(f, c.kt);
    cudnn_graph_output(cudnn_graph_matmul(f, ds, k, c.queries, NULL, c.keys), SLOT_DQ, c.operand);
    return cudnn_graph_plan(f, WORKSPACE_LIMIT, target, err);
}
