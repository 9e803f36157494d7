/* What each kernel should give, in plain double precision, from the contracts in kernels/kernels.h,
 * kernels/sequence.h and kernels/update.h. Nothing here is shared with a back end but those
 * headers. */
#pragma once

#include "kernels/sequence.h"
#include "tests/kernels/problem.h"

/* A family is named after its forward kernel. */
#define DECLARE(UPPER, lower) extern const Reference lower##_family[];
KERNELS(DECLARE)
#undef DECLARE
extern const Reference conv_norm_family[]; /* norm_conv with the norm after it */

/* A vector exp() may clamp its argument, or flush its result, at the bottom of float's range. */
#define UNDERFLOW_SLACK (4 * FLT_MIN)

typedef struct Estimate {
    double value, slack;
} Estimate;

static inline void operand_set(Operand *operand, int64_t i, Estimate estimate)
{
    operand->values[i] = estimate.value;
    operand->slack[i] = estimate.slack;
}

/* f(x). Where a ReLU is flat beyond doubt, the slack is 0. */
Estimate activate(Activation activation, Estimate x);
/* dy * f'(x). Where a ReLU's corner is within x's slack, either derivative is accepted. */
Estimate chain_derivative(Activation activation, double dy, Estimate x);

/* With the scale that keeps the mean. */
DropoutParameters dropout_for(const Case *row);
Operand place_operand(Problem *problem);
/* Any 32 bits for each row. */
Operand seats_operand(Problem *problem, int64_t rows);
/* For element e of row n. The token_indices may be absent. */
double dropout_factor(const DropoutParameters *parameters, const Operand *place,
                      const Operand *token_indices, int64_t n, int64_t e);

/* G, the heads of k and v. */
static inline int64_t case_key_heads(const Case *row)
{
    return row->groups ? row->groups : row->dims[2];
}

/* Solves a problem of attention's family again, after its `keep` has changed. */
void attention_solve_again(Problem *problem);

Shape window_output(Shape image, Window window, int64_t channels);

/* The input pixel under one cell of an output pixel's window, or -1 in the padding. Pixels are
 * counted through the whole batch, and cells row by row. */
int64_t window_source(Shape image, Window window, int64_t pixel, int cell);

/* Where rounding within x's slack could change the winner, any argmax is accepted. */
void max_pool_reference(Operand *y, Operand *argmax, const Operand *x, Window window);
void max_pool_gradient_reference(Operand *dx, const Operand *dy, const Operand *argmax,
                                 Window window);

/* With every member set, so that a kernel that touches the wrong one is seen. */
StepState step_state_for(const Case *row);
Operand step_state_operand(Problem *problem);
/* A tally to which some micro-batches have been added already. */
Operand step_stats_operand(Problem *problem, int64_t measures);
