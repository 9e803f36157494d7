/* A cuDNN graph of several operations, written as a formula over tensors of four dimensions.
 * Terms only record what is asked for, so nothing can fail before formula_plan. */
#pragma once

#include "kernels/cuda/engine.h"

enum { MAX_OPERANDS = 5, MAX_TERMS = 64 };

/* A tensor, and the operation that makes it unless it is an input. */
typedef struct Term {
    Layout layout;
    Storage storage;
    int slot;                 /* with STORAGE_DEVICE: its place among the addresses of a run */
    _Alignas(16) float value; /* with STORAGE_VALUE */
    const struct Operation *operation;
    const struct Term *operands[MAX_OPERANDS];
    union {
        cudnnPointwiseMode_t pointwise;
        cudnnReduceTensorOp_t reduction;
        double probability;
    };
    int64_t axis;
    Descriptor descriptor;
} Term;

/* A zeroed one is empty. Its terms point to one another, so it must not move. */
typedef struct Formula {
    Term terms[MAX_TERMS];
    int count;
    Descriptors descriptors;
    EnginePlan plan;
} Formula;

Term *formula_input(Formula *formula, int slot, Layout layout);
Term *formula_scalar(Formula *formula, float value);

/* Results are virtual, and fp32 unless they are truth values or indices. This makes one real. */
Term *formula_output(Term *term, int slot, Layout layout);

/* Element by element. The result has the dimensions of x; b, if any, is spread over them. */
Term *formula_map(Formula *formula, cudnnPointwiseMode_t mode, const Term *x, const Term *b);
Term *formula_test(Formula *formula, cudnnPointwiseMode_t mode, const Term *x, const Term *b);
Term *formula_select(Formula *formula, const Term *condition, const Term *x, const Term *otherwise);
Term *formula_index(Formula *formula, const Term *x, int axis);

/* Along the last dimension. */
Term *formula_reduce(Formula *formula, cudnnReduceTensorOp_t reduction, const Term *x);

/* Swaps the last two dimensions, and rounds to bf16. */
Term *formula_transpose(Formula *formula, const Term *x);

/* [m, k] by [k, n]. Each of the last three may give that size for every sample, or be NULL. */
Term *formula_product(Formula *formula, const Term *a, const Term *b, const Term *m, const Term *n,
                      const Term *k);

/* Ones with this probability, and otherwise zeros. */
Term *formula_bernoulli(Formula *formula, Layout layout, double probability, const Term *seed,
                        const Term *offset);

/* Chooses an engine for bf16 factors. Needs no device memory. */
bool formula_plan(Formula *formula, int64_t workspace_limit, const EngineTarget *target,
                  Error *err);

bool formula_run(const Formula *formula, cudnnHandle_t handle, void *const *slots, void *workspace,
                 Error *err);

void formula_free(Formula *formula);
