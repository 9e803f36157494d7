/* A problem is one kernel call on the host: its inputs, and what its outputs should be. */
#pragma once

#include "base/arena.h"
#include "kernels/backend.h"
#include "tests/kernels/cases.h"
#include "tests/kernels/testing.h"

#include <float.h>

/* An input, or an output as expected. A rank of 0 means that it is absent. */
typedef struct Operand {
    Shape shape;
    int64_t count;
    double *values;
    double *slack; /* how far each result may be from its value; 0 for exact */
    void *record;  /* in place of values, for what a double cannot hold: i64 and structs */
    /* Judges a record whose contract leaves freedom. Without it, the bytes must be equal. */
    void (*judge)(const struct Operand *expected, const void *actual);
    const struct Operand *before; /* what an output holds first, if the kernel reads it */
    bool unaligned;               /* lies one element past an aligned address */
} Operand;

void judge_anything(const Operand *expected, const void *actual);

typedef struct Problem {
    Arena *arena;
    const Case *row;
    const struct Reference *reference;
    const void *parameters;
    Operand in[MAX_INPUTS];
    Operand out[MAX_OUTPUTS];
    struct Problem *forward; /* of a gradient */
    double *keep;            /* attention: dropout's factors, [T, H, longest] */
    bool nan_spreads;        /* a NaN may reach more outputs than the formula takes it to */
    uint32_t draws;
} Problem;

/* Bit i of `overwrites` lets out[output] be in[i], where both are present and of one shape. */
typedef struct Aliasing {
    int output;
    unsigned overwrites;
} Aliasing;

struct Bench;

/* A kernel's contract. A family is an array of these, the forward kernel first, that ends with an
 * empty one. */
typedef struct Reference {
    KernelId kernel;
    unsigned optional_outputs;       /* bit i lets the caller leave out[i] out */
    void (*pose)(Problem *problem);  /* parameters, inputs and the shapes of outputs */
    void (*solve)(Problem *problem); /* values and slack of outputs, which start as zeros */
    /* Optional. Solves again, after learning a argmax that the contract leaves to the device. */
    void (*probe)(Problem *problem, struct Bench *bench);
    /* Optional. Solves again for the outputs that follow from another as it was stored. */
    void (*revise)(Problem *problem, const uint8_t *const results[MAX_OUTPUTS]);
    Aliasing aliasing, second_aliasing;
    bool takes_bf16; /* and f16, unless it is fused; the forward kernel speaks for its family */
} Reference;

/* Poses and solves `reference`, which is one of the row's family. */
Problem *problem_new(Arena *arena, const Case *row, const Reference *reference);

/* Compares dx with finite differences of the sum of dy * out[0] over in[input]. Rows with ties
 * (as 16 bits make), extremes or NaN have no derivative to speak of, and are passed over. */
void problem_check_gradient(const Operand *dx, Problem *forward, void (*solve)(Problem *),
                            int input, const Operand *dy);

#define SET_PARAMETERS(problem, Type, ...) \
    ((problem)->parameters = arena_copy((problem)->arena, &(Type){__VA_ARGS__}, sizeof(Type)))

/* The type of the tensors that flow through a model. */
DataType case_type(const Case *row);
Shape case_shape(const Case *row);
int32_t case_groups(const Case *row);
Window case_dilated_window(const Case *row);
/* The row's twin in BF16 or FP16, or NULL if it has none. */
const Case *case_twin(Arena *arena, const Case *row, Precision precision);

/* A convolution, a product, an attention or a vocabulary loss, of a shape that follows from the
 * number. */
const Case *case_drawn(Arena *arena, uint32_t number);

uint32_t draw_word(Problem *problem);
/* In (0, 1). */
double draw_unit(Problem *problem);

Operand operand_zeros(Problem *problem, Shape shape);
Operand operand_uniform(Problem *problem, Shape shape, double low, double high);
Operand operand_plain(Problem *problem, Shape shape);
/* By the row's fill and scale. */
Operand operand_filled(Problem *problem, Shape shape);
/* A zeroed record. */
Operand operand_record(Problem *problem, Shape shape);
Operand operand_struct(Problem *problem, const void *source, int64_t bytes);
/* A copy with each value rounded to the operand's type, as an input's must be. */
Operand operand_stored(Problem *problem, const Operand *operand);
/* An output that first holds `before`. */
Operand operand_updated(Problem *problem, Operand before);

/* What a tensor of this type keeps of a value. 16 bits are reached through f32. */
double element_stored(double value, DataType type);
void operand_encode(void *bytes, const Operand *operand);
double element_decode(const void *bytes, DataType type, int64_t index);

static inline bool operand_is_present(const Operand *operand)
{
    return operand->shape.rank > 0;
}

/* For a few float operations on terms whose magnitudes add up to `magnitude`. */
static inline double rounding_slack(double magnitude)
{
    return 4 * FLT_EPSILON * magnitude;
}

/* For one rounding that a contract allows in low precision alone. An f16 may be denormal. */
static inline double low_precision_slack(const Case *row, double magnitude)
{
    if (row->precision == FP16)
        return fmax(0x1p-11 * magnitude, fmin(0x1p-25, magnitude));
    return row->precision == BF16 ? 0x1p-8 * magnitude : 0;
}

/* For a float sum in any order. The worst, one by one and all of one sign, errs by about
 * sqrt(terms) / 8 epsilons of the total; this allows four times that. */
static inline double sum_slack(int64_t terms, double magnitude)
{
    return rounding_slack(magnitude) + sqrt((double)terms) / 2 * FLT_EPSILON * magnitude;
}
