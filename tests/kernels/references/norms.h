/* What BatchNorm, GroupNorm and LayerNorm share. They differ in the shape of their moments:
 * [A, 2, B] cuts x into A runs of rows and B runs of channels, and [A, 2] is [A, 2, 1]. */
#pragma once

#include "tests/kernels/references/references.h"

#define NORM_EPSILON 1e-3F

/* The row gives the activation. Any slack of the moments passes to the results. */
typedef struct Norm {
    const Operand *x, *moments, *weight, *bias;
    const Operand *residual; /* may be NULL */
} Norm;

/* How many values each mean is taken over. */
int64_t moments_size(const Operand *x, const Operand *moments);
Operand moments_of(Problem *problem, const Operand *x, Shape shape);
/* The two outputs of a moments call, in the row's groups. */
void moments_solve(Operand out[2], Problem *problem, const Operand *x);

/* Fills the weight, and the bias that follows it. */
void norm_pose_weights(Operand weights[2], Problem *problem);

/* f(z), before any pooling. */
Operand norm_activated(Problem *problem, Norm norm);

/* f'(z). */
Operand norm_derivative(Problem *problem, Norm norm);

/* From the gradient of f(z), solves the problem's dx, dweight and dbias. Returns dz. */
Operand norm_solve_gradient(Problem *problem, Norm norm, const Operand *dy);
