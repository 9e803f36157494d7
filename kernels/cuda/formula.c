#include "kernels/cuda/formula.h"

#include <assert.h>

/* cuDNN's names for the parts of one kind of operation. */
typedef struct Operation {
    cudnnBackendDescriptorType_t type;
    cudnnBackendAttributeName_t result;
    cudnnBackendAttributeName_t operands[MAX_OPERANDS];
    cudnnBackendAttributeName_t settings;
    bool (*describe_settings)(Descriptor *settings, Descriptors *owner, const Term *term,
                              Error *err);
} Operation;

static const cudnnDataType_t sums = CUDNN_DATA_FLOAT;

static bool describe_pointwise(Descriptor *settings, Descriptors *owner, const Term *term,
                               Error *err)
{
    cudnnDataType_t type = term->layout.type == CUDNN_DATA_BFLOAT16 ? sums : term->layout.type;
    const Attribute attributes[] = {
        {CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, 1, &term->pointwise},
        {CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, 1, &type},
        {CUDNN_ATTR_POINTWISE_AXIS, CUDNN_TYPE_INT64, term->pointwise == CUDNN_POINTWISE_GEN_INDEX,
         &term->axis},
    };
    return descriptor_build(settings, owner, CUDNN_BACKEND_POINTWISE_DESCRIPTOR, attributes,
                            COUNT_OF(attributes), err);
}

static bool describe_reduction(Descriptor *settings, Descriptors *owner, const Term *term,
                               Error *err)
{
    const Attribute attributes[] = {
        {CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, 1, &term->reduction},
        {CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &sums},
    };
    return descriptor_build(settings, owner, CUDNN_BACKEND_REDUCTION_DESCRIPTOR, attributes,
                            COUNT_OF(attributes), err);
}

static bool describe_product(Descriptor *settings, Descriptors *owner, const Term *term, Error *err)
{
    (void)term;
    const Attribute attribute = {CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &sums};
    return descriptor_build(settings, owner, CUDNN_BACKEND_MATMUL_DESCRIPTOR, &attribute, 1, err);
}

static bool describe_bernoulli(Descriptor *settings, Descriptors *owner, const Term *term,
                               Error *err)
{
    const cudnnRngDistribution_t distribution = CUDNN_RNG_DISTRIBUTION_BERNOULLI;
    const Attribute attributes[] = {
        {CUDNN_ATTR_RNG_DISTRIBUTION, CUDNN_TYPE_RNG_DISTRIBUTION, 1, &distribution},
        {CUDNN_ATTR_RNG_BERNOULLI_DIST_PROBABILITY, CUDNN_TYPE_DOUBLE, 1, &term->probability},
    };
    return descriptor_build(settings, owner, CUDNN_BACKEND_RNG_DESCRIPTOR, attributes,
                            COUNT_OF(attributes), err);
}

#define PART(name) CUDNN_ATTR_OPERATION_##name

static const Operation pointwise_operation = {
    CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR,
    PART(POINTWISE_YDESC),
    {PART(POINTWISE_XDESC), PART(POINTWISE_BDESC), PART(POINTWISE_TDESC)},
    PART(POINTWISE_PW_DESCRIPTOR),
    describe_pointwise,
};

static const Operation reduction_operation = {
    CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR,
    PART(REDUCTION_YDESC),
    {PART(REDUCTION_XDESC)},
    PART(REDUCTION_DESC),
    describe_reduction,
};

static const Operation product_operation = {
    CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR,
    PART(MATMUL_CDESC),
    {PART(MATMUL_ADESC), PART(MATMUL_BDESC), PART(MATMUL_GEMM_M_OVERRIDE_DESC),
     PART(MATMUL_GEMM_N_OVERRIDE_DESC), PART(MATMUL_GEMM_K_OVERRIDE_DESC)},
    PART(MATMUL_DESC),
    describe_product,
};

static const Operation bernoulli_operation = {
    CUDNN_BACKEND_OPERATION_RNG_DESCRIPTOR,
    PART(RNG_YDESC),
    {PART(RNG_SEED), PART(RNG_OFFSET_DESC)},
    PART(RNG_DESC),
    describe_bernoulli,
};

static const Operation reshape_operation = {
    .type = CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR,
    .result = PART(RESHAPE_YDESC),
    .operands = {PART(RESHAPE_XDESC)},
};

static Layout rows_like(const Term *x, int64_t columns)
{
    const int64_t *d = x->layout.dims;
    return layout_dense(CUDNN_DATA_FLOAT, d[0], d[1], d[2], columns);
}

static Term *append(Formula *formula, Term term)
{
    assert(formula->count < MAX_TERMS);
    formula->terms[formula->count] = term;
    return &formula->terms[formula->count++];
}

Term *formula_input(Formula *formula, int slot, Layout layout)
{
    return formula_output(append(formula, (Term){0}), slot, layout);
}

Term *formula_scalar(Formula *formula, float value)
{
    Layout layout = layout_dense(CUDNN_DATA_FLOAT, 1, 1, 1, 1);
    return append(formula, (Term){layout, STORAGE_VALUE, .value = value});
}

Term *formula_output(Term *term, int slot, Layout layout)
{
    term->layout = layout;
    term->storage = STORAGE_DEVICE;
    term->slot = slot;
    return term;
}

Term *formula_map(Formula *formula, cudnnPointwiseMode_t mode, const Term *x, const Term *b)
{
    return append(formula,
                  (Term){rows_like(x, x->layout.dims[3]), .operation = &pointwise_operation,
                         .operands = {x, b}, .pointwise = mode});
}

Term *formula_test(Formula *formula, cudnnPointwiseMode_t mode, const Term *x, const Term *b)
{
    Term *term = formula_map(formula, mode, x, b);
    term->layout.type = CUDNN_DATA_BOOLEAN;
    return term;
}

Term *formula_select(Formula *formula, const Term *condition, const Term *x, const Term *otherwise)
{
    Term *term = formula_map(formula, CUDNN_POINTWISE_BINARY_SELECT, x, otherwise);
    term->operands[2] = condition;
    return term;
}

Term *formula_index(Formula *formula, const Term *x, int axis)
{
    Term *term = formula_map(formula, CUDNN_POINTWISE_GEN_INDEX, x, NULL);
    term->layout.type = CUDNN_DATA_INT32;
    term->axis = axis;
    return term;
}

Term *formula_reduce(Formula *formula, cudnnReduceTensorOp_t reduction, const Term *x)
{
    return append(formula, (Term){rows_like(x, 1), .operation = &reduction_operation,
                                  .operands = {x}, .reduction = reduction});
}

Term *formula_transpose(Formula *formula, const Term *x)
{
    Layout layout = layout_transposed(x->layout);
    layout.type = CUDNN_DATA_BFLOAT16;
    return append(formula, (Term){layout, .operation = &reshape_operation, .operands = {x}});
}

Term *formula_product(Formula *formula, const Term *a, const Term *b, const Term *m, const Term *n,
                      const Term *k)
{
    return append(formula, (Term){rows_like(a, b->layout.dims[3]), .operation = &product_operation,
                                  .operands = {a, b, m, n, k}});
}

Term *formula_bernoulli(Formula *formula, Layout layout, double probability, const Term *seed,
                        const Term *offset)
{
    return append(formula, (Term){layout, .operation = &bernoulli_operation,
                                  .operands = {seed, offset}, .probability = probability});
}

static bool describe_operation(Descriptor *descriptor, Descriptors *owner, const Term *term,
                               Error *err)
{
    const Operation *operation = term->operation;
    Attribute attributes[MAX_OPERANDS + 2] = {
        {operation->result, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &term->descriptor}};
    int count = 1;
    for (int i = 0; i < MAX_OPERANDS; i++)
        if (term->operands[i])
            attributes[count++] = (Attribute){operation->operands[i], CUDNN_TYPE_BACKEND_DESCRIPTOR,
                                              1, &term->operands[i]->descriptor};
    Descriptor settings;
    if (operation->describe_settings) {
        if (!operation->describe_settings(&settings, owner, term, err))
            return false;
        attributes[count++] =
            (Attribute){operation->settings, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &settings};
    }
    return descriptor_build(descriptor, owner, operation->type, attributes, count, err);
}

/* A term's id is its place, counted from 1. */
bool formula_plan(Formula *formula, int64_t workspace_limit, const EngineTarget *target, Error *err)
{
    Descriptors *owner = &formula->descriptors;
    Descriptor operations[MAX_TERMS];
    EngineRequest request = {ENGINE_ATTENTION, operations, 0, ARITHMETIC_BF16, workspace_limit};
    for (int i = 0; i < formula->count; i++) {
        Term *term = &formula->terms[i];
        if (!descriptor_of_tensor(&term->descriptor, owner, &term->layout, term->storage, i + 1,
                                  err) ||
            (term->operation &&
             !describe_operation(&operations[request.count++], owner, term, err)))
            return fail_within(err, "term %d", i + 1);
    }
    return engine_choose(&formula->plan, owner, &request, target, err);
}

bool formula_run(const Formula *formula, cudnnHandle_t handle, void *const *slots, void *workspace,
                 Error *err)
{
    int64_t ids[MAX_TERMS];
    const void *addresses[MAX_TERMS];
    int count = 0;
    for (int i = 0; i < formula->count; i++) {
        const Term *term = &formula->terms[i];
        if (term->storage == STORAGE_VIRTUAL)
            continue;
        ids[count] = i + 1;
        addresses[count++] = term->storage == STORAGE_VALUE ? &term->value : slots[term->slot];
    }
    return engine_run(&formula->plan, handle, ids, addresses, count, workspace, err);
}

void formula_free(Formula *formula)
{
    descriptors_free(&formula->descriptors);
}
