/* The table of cases. A row names a family of kernels (a forward kernel and its gradients) and
 * tests each of them, with every aliasing and every optional output that its contract allows. */
#pragma once

#include "kernels/update.h"

/* What a kernel's first input holds, before the row's `scale`. */
typedef enum Fill {
    PLAIN,    /* uniform, with mean 0 and deviation 1 */
    OFFSET,   /* the same about 1000 */
    NEGATIVE, /* the same about -2, so never positive */
    TIES,     /* multiples of one half, from -1.5 to 1.5 */
    WIDE,     /* plain, times 2^0 to 2^-79 */
    PEAKED,   /* plain, but the last is -1000 */
    ZEROS,
    MINUS_INFINITY,
} Fill;

/* A member that is left out is absent, off, or 1 where 0 would mean nothing. */
typedef struct Case {
    const char *text;
    const struct Reference *family;
    int64_t dims[MAX_RANK]; /* of the forward kernel's first input; M, K, N for matmul */
    double scale;
    double spoil; /* NAN or an infinity, for a few elements of each kernel's first input */
    Fill fill;
    DataType type;

    Window window;
    int32_t filters;
    int32_t groups; /* of channels in a convolution, of samples in a norm */
    int32_t pool;
    Activation activation;
    MatmulParameters matmul;
    bool residual;
    bool doubled; /* add: a is b */
    uint32_t threshold;
    float smoothing;
    int32_t ignore_every; /* such rows have NO_TARGET and hold NaN */

    int32_t fraction_bits;
    int32_t exponent; /* verdict: the largest, biased */
    int32_t targets;
    bool overwrite;
    bool skipped; /* state.apply is false */
    bool trusted; /* sgd has a ratio for each chunk */
    int64_t updates;
    double max_norm;
    SgdParameters sgd;
    AdamWParameters adamw;
} Case;

extern const Case cases[];
extern const int case_count;
