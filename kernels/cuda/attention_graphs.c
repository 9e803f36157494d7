/* cuDNN recognizes attention by the pattern of its operations, so even their order matters. The
 * patterns are those of its own front end. */
#include "kernels/cuda/attention_graphs.h"

#include <math.h>

/* The deterministic gradient stores that of the scores: bf16 in whole tiles, once for
 * all layers. */
#define SCORES_LIMIT (INT64_C(8) << 30)
#define WORKSPACE_LIMIT (2 * SCORES_LIMIT)

enum { QUERY_AXIS = 2, KEY_AXIS = 3, KEY_TILE = 128, DROPOUT_LEVELS = 65536 };

/* Causal queries never see the padding after them. Lengths then serve only to save work on packed
 * sequences, and to avoid cuDNN's faults in a last tile that is not full. */
AttentionForm attention_form(const Call *call)
{
    const AttentionParameters *parameters = call->parameters;
    AttentionOperands operands = attention_operands(call->in);
    int64_t sequences = call->in[ATTENTION_SPANS].shape.dims[0];
    bool is_packed = call->in[0].shape.dims[0] != sequences * parameters->longest;
    return (AttentionForm){
        .sequences = (int32_t)sequences,
        .heads = parameters->heads,
        .length = parameters->longest,
        .head_size = (int32_t)(operands.width / parameters->heads),
        .stride = (int32_t)operands.stride,
        .dropout_threshold = parameters->dropout.threshold,
        .dropout_scale = parameters->dropout.scale,
        .is_causal = parameters->causal,
        .has_lengths = !parameters->causal || is_packed || parameters->longest % KEY_TILE != 0,
    };
}

/* Before 9.10 masks need another pattern, and the gradient has faults until 9.10.2. On Blackwell it
 * can be deterministic from 9.18.1 on. From 9.11 to 9.13, the heuristics refuse dropout. */
static const char *version_obstacle(const AttentionForm *form, int capability, size_t version)
{
    if (capability >= 100 && version < 91801)
        return "on this GPU that needs cuDNN 9.18.1";
    if (version < 91002)
        return "that needs cuDNN 9.10.2";
    if (form->dropout_threshold && version >= 91100 && version < 91400)
        return "with dropout that needs cuDNN 9.14";
    return NULL;
}

/* cuDNN builds plans past many of these limits, and no note tells which of them are deterministic.
 * They are those that its front end, Transformer Engine and PyTorch keep to. */
const char *attention_obstacle(const AttentionForm *form, int capability, size_t version)
{
    if (capability < 80 || capability >= 110)
        return "cuDNN has no deterministic gradient for this GPU";
    if (capability >= 100 && form->dropout_threshold)
        return "cuDNN has no deterministic gradient with dropout for this GPU";
    if (form->head_size % 8 != 0 || form->head_size > (capability == 90 ? 256 : 128))
        return "a head's size must be a multiple of 8 up to 128, or 256 on Hopper";
    if (form->length == 1 || form->dropout_threshold >= DROPOUT_LEVELS)
        return "there is one key, or all are dropped";
    double side = (double)round_up(form->length, KEY_TILE);
    if (form->sequences > UINT16_MAX || form->heads > UINT16_MAX ||
        2 * side * side * form->sequences * form->heads > (double)SCORES_LIMIT)
        return "a shard has too many scores; a smaller batch.micro has fewer";
    return version_obstacle(form, capability, version);
}

/* What both graphs start from. */
typedef struct Common {
    Formula *formula;
    const AttentionForm *form;
    Layout operand;
    Layout result;
    Layout per_query;
    const Term *q;
    const Term *kt;
    const Term *scale;
    const Term *queries; /* the lengths, or NULL */
    const Term *keys;
} Common;

static Layout heads_of_rows(const AttentionForm *form, int64_t stride)
{
    return (Layout){CUDNN_DATA_BFLOAT16,
                    {form->sequences, form->heads, form->length, form->head_size},
                    {form->length * stride, form->head_size, stride, 1}};
}

static Common common_start(Formula *f, const AttentionForm *form)
{
    Common c = {
        .formula = f,
        .form = form,
        .operand = heads_of_rows(form, form->stride),
        .result = heads_of_rows(form, (int64_t)form->heads * form->head_size),
        .per_query = layout_dense(CUDNN_DATA_FLOAT, form->sequences, form->heads, form->length, 1),
    };
    c.q = formula_input(f, SLOT_Q, c.operand);
    c.kt = formula_input(f, SLOT_K, layout_transposed(c.operand));
    c.scale = formula_scalar(f, 1 / sqrtf((float)form->head_size));
    if (form->has_lengths) {
        Layout lengths = layout_dense(CUDNN_DATA_INT32, form->sequences, 1, 1, 1);
        c.queries = formula_input(f, SLOT_LENGTHS, lengths);
        c.keys = formula_input(f, SLOT_LENGTHS, lengths);
    }
    return c;
}

/* An absent factor is 1. */
static Term *times(Formula *f, Term *x, const Term *factor)
{
    return factor ? formula_map(f, CUDNN_POINTWISE_MUL, x, factor) : x;
}

static Term *minus(Formula *f, const Term *x, const Term *b)
{
    return formula_map(f, CUDNN_POINTWISE_SUB, x, b);
}

/* q k' / sqrt(D), without the padding. */
static Term *scores(const Common *c)
{
    Formula *f = c->formula;
    Term *s = times(f, formula_product(f, c->q, c->kt, c->queries, c->keys, NULL), c->scale);
    if (!c->form->has_lengths)
        return s;
    Term *query = formula_index(f, s, QUERY_AXIS);
    Term *key = formula_index(f, s, KEY_AXIS);
    Term *is_query = formula_test(f, CUDNN_POINTWISE_CMP_LT, query, c->queries);
    Term *is_key = formula_test(f, CUDNN_POINTWISE_CMP_LT, key, c->keys);
    Term *is_pair = formula_test(f, CUDNN_POINTWISE_LOGICAL_AND, is_query, is_key);
    return formula_select(f, is_pair, s, formula_scalar(f, -INFINITY));
}

static Term *without_future(const Common *c, Term *s)
{
    Formula *f = c->formula;
    if (!c->form->is_causal)
        return s;
    Term *query = formula_index(f, s, QUERY_AXIS);
    Term *key = formula_index(f, s, KEY_AXIS);
    Term *is_seen = formula_test(f, CUDNN_POINTWISE_CMP_GE, query, key);
    return formula_select(f, is_seen, s, formula_scalar(f, -INFINITY));
}

/* Both are NULL without dropout. */
typedef struct Dropout {
    const Term *mask;
    const Term *scale;
} Dropout;

static Dropout draw_dropout(Formula *f, const AttentionForm *form)
{
    if (!form->dropout_threshold)
        return (Dropout){0};
    Layout number = layout_dense(CUDNN_DATA_INT64, 1, 1, 1, 1);
    Layout pairs =
        layout_dense(CUDNN_DATA_FLOAT, form->sequences, form->heads, form->length, form->length);
    Term *seed = formula_input(f, SLOT_SEED, number);
    Term *offset = formula_input(f, SLOT_OFFSET, number);
    double kept = 1 - (double)form->dropout_threshold / DROPOUT_LEVELS;
    Term *mask = formula_bernoulli(f, pairs, kept, seed, offset);
    return (Dropout){mask, formula_scalar(f, form->dropout_scale)};
}

bool attention_plan(Formula *f, const AttentionForm *form, const EngineTarget *target, Error *err)
{
    Common c = common_start(f, form);
    Term *v = formula_input(f, SLOT_V, c.operand);

    Term *s = without_future(&c, scores(&c));
    Term *largest = formula_reduce(f, CUDNN_REDUCE_TENSOR_MAX, s);
    Term *e = formula_map(f, CUDNN_POINTWISE_EXP, minus(f, s, largest), NULL);
    Term *sum = formula_reduce(f, CUDNN_REDUCE_TENSOR_ADD, e);
    Term *log = formula_map(f, CUDNN_POINTWISE_LOG, sum, NULL);
    formula_output(formula_map(f, CUDNN_POINTWISE_ADD, largest, log), SLOT_LOG_SUMS, c.per_query);
    Term *p = formula_map(f, CUDNN_POINTWISE_DIV, e, sum);

    Dropout dropout = draw_dropout(f, form);
    Term *kept = times(f, times(f, p, dropout.mask), dropout.scale);
    kept->layout.type = CUDNN_DATA_BFLOAT16;
    formula_output(formula_product(f, kept, v, c.queries, NULL, c.keys), SLOT_Y, c.result);
    return formula_plan(f, WORKSPACE_LIMIT, target, err);
}

/* x' b, as the gradient of the keys or the values. */
static void output_per_key(const Common *c, AttentionSlot slot, const Term *x, const Term *b)
{
    Term *xt = formula_transpose(c->formula, x);
    formula_output(formula_product(c->formula, xt, b, c->keys, NULL, c->queries), slot, c->operand);
}

bool attention_gradient_plan(Formula *f, const AttentionForm *form, const EngineTarget *target,
                             Error *err)
{
    Common c = common_start(f, form);
    Term *vt = formula_input(f, SLOT_V, layout_transposed(c.operand));
    Term *y = formula_input(f, SLOT_Y, c.result);
    Term *dy = formula_input(f, SLOT_DY, c.result);
    Term *log_sums = formula_input(f, SLOT_LOG_SUMS, c.per_query);
    Dropout dropout = draw_dropout(f, form);

    Term *dots = formula_reduce(f, CUDNN_REDUCE_TENSOR_ADD, times(f, dy, y));
    dots = times(f, dots, formula_scalar(f, 1 / form->dropout_scale));
    formula_output(dots, SLOT_DOTS, c.per_query);

    Term *s = without_future(&c, minus(f, scores(&c), log_sums));
    Term *p = formula_map(f, CUDNN_POINTWISE_EXP, s, NULL);
    output_per_key(&c, SLOT_DV, times(f, times(f, p, dropout.mask), dropout.scale), dy);

    Term *dp = times(f, formula_product(f, dy, vt, c.queries, c.keys, NULL), dropout.mask);
    Term *ds = times(f, times(f, times(f, minus(f, dp, dots), p), dropout.scale), c.scale);
    output_per_key(&c, SLOT_DK, ds, c.q);

    /* Straight into bf16. By way of an fp32 tensor, dq would be summed with atomics. */
    Term *k = formula_transpose(f, c.kt);
    formula_output(formula_product(f, ds, k, c.queries, NULL, c.keys), SLOT_DQ, c.operand);
    return formula_plan(f, WORKSPACE_LIMIT, target, err);
}
