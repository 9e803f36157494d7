/* The kernels of transformers. The conventions are those of kernels.h.
 *
 * A micro-batch's sequences are packed into the T rows of one matrix, a row for each token. Rows of
 * no sequence are padding: they hold finite values, and their gradients are zero. */
#pragma once

#include "base/batch.h"
#include "kernels/backend.h"

/* gather: source [V, C], rows [R] i32, base? [R, C] -> y [R, C] = base + source[rows].
 * A negative row reads as zeros. y may be base.
 *
 * scatter: dy [R, C], rows [R] i32, base? [V, C] -> dsource [V, C].
 * dsource[v] = base[v] + the sum of dy[r] wherever rows[r] is v, in an order that `rows` alone
 * decides. One v may take all R. dsource may be base, and then only those v need be touched.
 *
 * All but `rows` have one type, except that gather may widen a low-precision source to f32. */
typedef struct ScatterParameters {
    int32_t fixed_row; /* takes no gradient, as PyTorch's padding_idx; -1 for none */
} ScatterParameters;

/* residual_norm: x [R, C], bias? [C], residual [R, C], weight [C], norm_bias? [C], place,
 *     token_indices? [R] i32 -> y, z [R, C], moments [R, 2].
 * z = residual + dropout(x + bias), and y and the moments are the layer_norm of z as it is stored.
 * z may be x or the residual. Only dropout needs the token indices, and only RMSNorm has no
 * norm_bias. The residual, z and their gradients may be f32 where the rest is of low precision.
 *
 * residual_norm_gradient: dy, z, moments, weight, dz?, place, token_indices?
 *     -> dx?, dbias?, dresidual, dweight?, dnorm_bias?.
 * dresidual = dz + what dy gives z; dx = dropout(dresidual); dbias is the sum of dx's rows.
 * dresidual may be dz, and dx may be dy. */
typedef struct ResidualNormParameters {
    DropoutParameters dropout; /* with a threshold of 0, there is none and the scale is 1 */
    float epsilon;
    bool is_rms;
} ResidualNormParameters;

/* rotary: q [T, H D], k [T, G D], positions [T] i32, table [P, D] -> rotated q, rotated k.
 * Row p of the table has the cosines of position p's D / 2 angles, and then their sines. Elements
 * i and i + D / 2 of each head are a pair, as in transformers:
 *     (a, b) -> (a cos - b sin, b cos + a sin).
 * Positions are below P, and a negative one counts as 0. Each output may be its input.
 * The gradient is the inverse rotation of the outputs' gradients. */
typedef struct RotaryParameters {
    bool inverse;
} RotaryParameters;

enum { ROTARY_POSITIONS = 2, ROTARY_TABLE };

/* swiglu: gate [R, C], up [R, C] -> y = silu(gate) * up. y may be either.
 * swiglu_gradient: dy, gate, up -> dgate, dup. dgate may be the gate, and dup may be up. */

/* attention: q, k?, v?, spans [N, 2] i32, place, token_indices? [T] i32
 *     -> y [T, H D], logsumexp [T, H].
 * q is [T, H D], and k and v are [T, G D]: G divides H, and a group of H / G consecutive heads
 * shares one head of each. Or k and v are absent, and each row of q [T, 3 H D] holds all three. A
 * span is a sequence's first row and its length, which may be 0. Spans rise and do not overlap.
 * Where T is N * longest, sequence n starts at row n * longest. Only then may the token indices be
 * absent, and row t's is first_sample * longest + t.
 *
 * For each sequence and head, with s = q k' / sqrt(D), and if causal only the keys up to the query,
 *     y = dropout(softmax(s)) v,     logsumexp = log of the sum of exp(s) over the keys.
 * Both are zero in padding. A query's key j in head h is element h * MAX_SEQUENCE + j of the
 * query's token index, in dropout's terms; but a library's fused kernel may draw its own mask from
 * the seed, stream, step and first_sample. In low precision, probabilities and their gradients may
 * be rounded.
 *
 * attention_gradient: q, k?, v?, spans, place, token_indices?, y, logsumexp, dy -> dq, dk?, dv?.
 * They are laid out as q, k and v are, and are zero in padding. In low precision, each head's
 * part of dk and dv may be rounded before its group's are added. */
typedef struct AttentionParameters {
    DropoutParameters dropout; /* as above */
    int32_t heads;             /* H, below 2^15 */
    int32_t longest;           /* no sequence is longer; at most MAX_SEQUENCE */
    bool causal;
} AttentionParameters;

enum {
    ATTENTION_SPANS = 3,
    ATTENTION_PLACE,
    ATTENTION_TOKEN_INDICES,
    ATTENTION_Y,
    ATTENTION_LOGSUMEXP,
    ATTENTION_DY,
};

/* Where q, k and v lie, or their gradients. */
typedef struct AttentionOperands {
    void *part[3];
    int64_t width;      /* H D */
    int64_t stride;     /* of q: in elements, from one row to the next */
    int64_t key_stride; /* of k and v */
    int64_t group;      /* H / G */
} AttentionOperands;

static inline AttentionOperands attention_operands(const Tensor tensors[3])
{
    AttentionOperands operands;
    bool is_packed = !tensors[1].shape.rank;
    operands.stride = tensors[0].shape.dims[1];
    operands.width = is_packed ? operands.stride / 3 : operands.stride;
    operands.key_stride = is_packed ? operands.stride : tensors[1].shape.dims[1];
    operands.group = operands.stride / operands.key_stride;
    int64_t part_bytes = operands.width * type_bytes(tensors[0].shape.type);
    for (int i = 0; i < 3; i++)
        operands.part[i] = is_packed ? (char *)tensors[0].data + i * part_bytes : tensors[i].data;
    return operands;
}

/* vocabulary_loss: x [M, C], embedding [V, C], bias? [V], labels [M] i32
 *     -> metrics [METRIC_COUNT], dx? [M, C], dembedding? [V, C], dbias? [V].
 * The cross_entropy, with its LossParameters, of the logits x embedding' + bias, and the gradients
 * that its dlogits give. Each may be asked for alone. Logits exist only for a tile of rows at a
 * time. x and dx may be of low precision, and the embedding may then have their type; the rest is
 * always f32. The embedding, the logits and their gradients may be rounded to the type of x. */
