/* The table of cases. A row names a family of kernels (a forward kernel and its gradients) and
 * tests each of them, with every aliasing and every optional output that its contract allows. Where
 * the family takes bf16, the row runs in that too, and in fp16. */
#pragma once

#include "kernels/update.h"

/* What a kernel's first input holds, before the row's `scale`. */
typedef enum Fill {
    PLAIN,    /* uniform, with mean 0 and deviation 1 */
    OFFSET,   /* the same about 1000; about 100 in 16 bits, whose steps are coarse */
    NEGATIVE, /* the same about -2, so never positive */
    TIES,     /* multiples of one half, from -1.5 to 1.5 */
    WIDE,     /* plain, times 2^0 to 2^-79 */
    PEAKED,   /* plain, but the last is -1000 */
    HALFWAY,  /* plain, but midway between two 16-bit numbers or one float from there */
    ZEROS,
    MINUS_INFINITY,
} Fill;

typedef enum Precision { FP32, TF32, BF16, FP16 } Precision;

enum { MOST_SPANS = 8 };

/* A member that is left out is absent, off, or 1 where 0 would mean nothing. */
typedef struct Case {
    const char *text;
    const struct Reference *family;
    /* Of the forward kernel's first input; M, K, N for matmul; N, longest, H, D for attention and
     * rotary; and of the result for gather. */
    int64_t dims[MAX_RANK];
    int64_t other[MAX_RANK]; /* the shape of a broadcast's b */
    double scale;
    double spoil; /* NAN or an extreme, for a few elements of each kernel's first input */
    Fill fill;
    Precision precision;
    DataType type; /* of the input to normalize or cast */

    Window window;
    int32_t dilation[2];
    int32_t filters;
    int32_t groups; /* of samples in BatchNorm, of heads, and otherwise of channels */
    int32_t pool;   /* BatchNorm's, if it tiles; any other is the `window` */
    Activation activation;
    MatmulParameters matmul;
    bool residual; /* also gather's base, residual_norm's dz, and any addend */
    bool masked;   /* BatchNorm has a mask for its residual's gradient */
    bool widened;  /* f32 in any precision: from matmul, gather or general.h; residual_norm's z */
    bool fixed; /* BatchNorm's moments are not x's; scatter has a fixed row; a head's embedding has
                   the type of x */
    bool doubled;  /* add: a is b */
    bool weighted; /* classes have weights, every third of them 0 */
    bool normed;   /* norm_conv has a norm before it */
    bool measured; /* and gives the moments of its result */
    bool mixed;
    bool rms;         /* layer_norm and residual_norm */
    int16_t expanded; /* norm_conv has an expansion to so many channels */
    uint32_t threshold;
    float smoothing;
    int32_t loss_scale_exponent;
    int32_t ignore_every; /* such rows have NO_TARGET, or gather nothing */

    int32_t parts[4][3]; /* of a splice: the input's columns, `from` and the count */
    int32_t gap;         /* zeros before each of those parts, and after the last */
    bool weight_first;   /* the first input stays f32; in a splice, it has half of the rows too */
    bool weight_second;
    bool scaled; /* sum_axis has a factor */
    bool bare;   /* dropout has no x */

    int32_t vocabulary;          /* rows of the table */
    int32_t lengths[MOST_SPANS]; /* of the sequences */
    int32_t packed;              /* T, if the sequences follow each other */
    bool fused;                  /* q holds k and v */
    bool causal;
    bool unindexed; /* attention has no token_indices, and its sequences are full */
    bool seated;    /* dropout has token_indices */
    bool biased;    /* vocabulary_loss or matmul has a bias */
    bool crowded;   /* every row gathers the same one */

    bool overwrite;        /* there is no earlier sum */
    bool padded;           /* chunks have lengths, and NaN past them */
    bool skipped;          /* state.apply is false */
    bool trusted;          /* sgd has a ratio for each chunk */
    int32_t micro_batches; /* whose gradients are added; for resolve, 0 is none */
    int32_t wide;          /* chunks that have no working copy */
    int32_t fraction_bits;
    int32_t exponent; /* overflow_check: the largest, biased */
    float weight;     /* verdict: METRIC_WEIGHT */
    SgdParameters sgd;
    int64_t updates;
    double max_norm;
    double weight_decay; /* of the first chunk; the others have multiples of it */
    AdamWParameters adamw;
} Case;

// clang-format off
#define CASE(name, ...) {.text = #__VA_ARGS__, .family = name##_family, .dims = __VA_ARGS__}
#define SQUARE(size, stride, padding) .window = {{size, size}, {stride, stride}, {padding, padding}}
// clang-format on

/* The table is in four parts: cases.c, convolutions and products, kernels/general.h and
 * kernels/sequence.h. */
extern const Case general_cases[];
extern const int general_case_count;
extern const Case product_cases[];
extern const int product_case_count;
extern const Case sequence_cases[];
extern const int sequence_case_count;

int case_count(void);
const Case *case_at(int index);
