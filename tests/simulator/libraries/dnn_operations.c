/* The stand-in for cuDNN: what finalizing the operations of a fused graph checks and works out. */
#include "tests/simulator/libraries/dnn.h"

#define GET(name) descriptor_attribute(descriptor, CUDNN_ATTR_##name)
#define VIEW(name) GET(OPERATION_##name)->meaning.view

/* Whether each of the first axes of `part` is that of `whole`, or 1. */
static bool broadcasts(const View *part, const View *whole, int axes)
{
    for (int axis = 0; axis < axes; axis++)
        if (part->sizes[axis] != 1 && part->sizes[axis] != whole->sizes[axis])
            return false;
    return true;
}

static cudnnStatus_t interpret_matmul(Meaning *meaning, const Descriptor *descriptor)
{
    const Attribute *padding = GET(MATMUL_PADDING_VALUE);
    meaning->settings = (Settings){.kind = MATMUL,
                                   .precision = (cudnnDataType_t)GET(MATMUL_COMP_TYPE)->numbers[0],
                                   .number = padding->count ? padding->real : NAN};
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t interpret_product(Meaning *meaning, const Descriptor *descriptor)
{
    View *views = meaning->operands;
    meaning->settings = GET(OPERATION_MATMUL_DESC)->meaning.settings;
    views[RESULT] = VIEW(MATMUL_CDESC);
    views[FIRST] = VIEW(MATMUL_ADESC);
    views[SECOND] = VIEW(MATMUL_BDESC);
    views[ROWS] = VIEW(MATMUL_GEMM_M_OVERRIDE_DESC);
    views[COLUMNS] = VIEW(MATMUL_GEMM_N_OVERRIDE_DESC);
    views[DEPTH] = VIEW(MATMUL_GEMM_K_OVERRIDE_DESC);
    const int64_t *a = views[FIRST].sizes;
    const int64_t *b = views[SECOND].sizes;
    const int64_t *c = views[RESULT].sizes;
    REQUIRE(a[3] == b[2] && a[2] == c[2] && b[3] == c[3], CUDNN_STATUS_BAD_PARAM,
            "%ld x %ld times %ld x %ld is not %ld x %ld", a[2], a[3], b[2], b[3], c[2], c[3]);
    /* A group of consecutive heads may share one of b's. */
    REQUIRE(broadcasts(&views[FIRST], &views[RESULT], 2) &&
                broadcasts(&views[SECOND], &views[RESULT], 1) && c[1] % b[1] == 0,
            CUDNN_STATUS_NOT_SUPPORTED, "the batches of a product differ");
    for (Slot slot = ROWS; slot <= DEPTH; slot++)
        REQUIRE(views[slot].place == NOWHERE ||
                    (views[slot].sizes[0] == c[0] && view_elements(&views[slot]) == c[0]),
                CUDNN_STATUS_NOT_SUPPORTED, "lengths need the dimensions {%ld, 1, 1, 1}", c[0]);
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t interpret_pointwise(Meaning *meaning, const Descriptor *descriptor)
{
    const Attribute *axis = GET(POINTWISE_AXIS);
    int mode = (int)GET(POINTWISE_MODE)->numbers[0];
    meaning->settings =
        (Settings){POINTWISE, mode, (cudnnDataType_t)GET(POINTWISE_MATH_PREC)->numbers[0],
                   .axis = axis->count ? (int)axis->numbers[0] : -1};
    REQUIRE(pointwise_inputs((cudnnPointwiseMode_t)mode), CUDNN_STATUS_NOT_SUPPORTED,
            "pointwise mode %d is not simulated", mode);
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t interpret_map(Meaning *meaning, const Descriptor *descriptor)
{
    View *views = meaning->operands;
    Settings settings = GET(OPERATION_POINTWISE_PW_DESCRIPTOR)->meaning.settings;
    meaning->settings = settings;
    views[RESULT] = VIEW(POINTWISE_YDESC);
    views[FIRST] = VIEW(POINTWISE_XDESC);
    views[SECOND] = VIEW(POINTWISE_BDESC);
    views[PREDICATE] = VIEW(POINTWISE_TDESC);
    int inputs = pointwise_inputs((cudnnPointwiseMode_t)settings.mode);
    for (Slot slot = FIRST; slot <= PREDICATE; slot++) {
        bool given = views[slot].place != NOWHERE;
        REQUIRE(given == ((int)slot <= inputs), CUDNN_STATUS_BAD_PARAM,
                "pointwise mode %d takes %d inputs", settings.mode, inputs);
        REQUIRE(!given || broadcasts(&views[slot], &views[RESULT], AXES), CUDNN_STATUS_BAD_PARAM,
                "tensor %ld does not broadcast to tensor %ld", views[slot].uid, views[RESULT].uid);
    }
    REQUIRE(settings.mode != CUDNN_POINTWISE_GEN_INDEX ||
                (settings.axis >= 0 && settings.axis < AXES),
            CUDNN_STATUS_BAD_PARAM, "GEN_INDEX needs an axis from 0 to 3");
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t interpret_reduction(Meaning *meaning, const Descriptor *descriptor)
{
    int mode = (int)GET(REDUCTION_OPERATOR)->numbers[0];
    meaning->settings = (Settings){
        REDUCTION, mode, .precision = (cudnnDataType_t)GET(REDUCTION_COMP_TYPE)->numbers[0]};
    REQUIRE(mode == CUDNN_REDUCE_TENSOR_ADD || mode == CUDNN_REDUCE_TENSOR_MAX,
            CUDNN_STATUS_NOT_SUPPORTED, "reduction %d is not simulated", mode);
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t interpret_fold(Meaning *meaning, const Descriptor *descriptor)
{
    View *views = meaning->operands;
    meaning->settings = GET(OPERATION_REDUCTION_DESC)->meaning.settings;
    views[RESULT] = VIEW(REDUCTION_YDESC);
    views[FIRST] = VIEW(REDUCTION_XDESC);
    REQUIRE(broadcasts(&views[RESULT], &views[FIRST], AXES), CUDNN_STATUS_BAD_PARAM,
            "tensor %ld does not reduce to tensor %ld", views[FIRST].uid, views[RESULT].uid);
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t interpret_reshape(Meaning *meaning, const Descriptor *descriptor)
{
    View *views = meaning->operands;
    meaning->settings = (Settings){.kind = RESHAPE, .precision = CUDNN_DATA_FLOAT};
    views[RESULT] = VIEW(RESHAPE_YDESC);
    views[FIRST] = VIEW(RESHAPE_XDESC);
    REQUIRE(view_elements(&views[FIRST]) == view_elements(&views[RESULT]) &&
                view_extent(&views[FIRST]) == view_extent(&views[RESULT]),
            CUDNN_STATUS_BAD_PARAM, "tensor %ld is not a view of the elements of tensor %ld",
            views[RESULT].uid, views[FIRST].uid);
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t interpret_rng(Meaning *meaning, const Descriptor *descriptor)
{
    float probability = GET(RNG_BERNOULLI_DIST_PROBABILITY)->real;
    meaning->settings =
        (Settings){.kind = RNG, .precision = CUDNN_DATA_FLOAT, .number = probability};
    REQUIRE(GET(RNG_DISTRIBUTION)->numbers[0] == CUDNN_RNG_DISTRIBUTION_BERNOULLI,
            CUDNN_STATUS_NOT_SUPPORTED, "only the Bernoulli distribution is simulated");
    REQUIRE(probability >= 0 && probability <= 1, CUDNN_STATUS_BAD_PARAM, "%g is no probability",
            probability);
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t interpret_draw(Meaning *meaning, const Descriptor *descriptor)
{
    View *views = meaning->operands;
    meaning->settings = GET(OPERATION_RNG_DESC)->meaning.settings;
    views[RESULT] = VIEW(RNG_YDESC);
    views[FIRST] = VIEW(RNG_SEED);
    views[SECOND] = VIEW(RNG_OFFSET_DESC);
    REQUIRE(view_elements(&views[FIRST]) == 1 && view_elements(&views[SECOND]) == 1,
            CUDNN_STATUS_BAD_PARAM, "the seed and the offset must be scalars");
    return CUDNN_STATUS_SUCCESS;
}

static const struct {
    cudnnBackendDescriptorType_t type;
    cudnnStatus_t (*interpret)(Meaning *meaning, const Descriptor *descriptor);
} interpreters[] = {
    {CUDNN_BACKEND_MATMUL_DESCRIPTOR, interpret_matmul},
    {CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR, interpret_product},
    {CUDNN_BACKEND_POINTWISE_DESCRIPTOR, interpret_pointwise},
    {CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR, interpret_map},
    {CUDNN_BACKEND_REDUCTION_DESCRIPTOR, interpret_reduction},
    {CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR, interpret_fold},
    {CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR, interpret_reshape},
    {CUDNN_BACKEND_RNG_DESCRIPTOR, interpret_rng},
    {CUDNN_BACKEND_OPERATION_RNG_DESCRIPTOR, interpret_draw},
};

cudnnStatus_t operation_interpret(Descriptor *descriptor)
{
    for (int i = 0; i < SIM_COUNT(interpreters); i++)
        if (interpreters[i].type == descriptor->type)
            TRY(interpreters[i].interpret(&descriptor->meaning, descriptor));
    const View *result = &descriptor->meaning.operands[RESULT];
    REQUIRE(result->place != BY_VALUE, CUDNN_STATUS_BAD_PARAM,
            "tensor %ld is passed by value, and cannot be written", result->uid);
    REQUIRE(!view_folds(result), CUDNN_STATUS_BAD_PARAM, "the elements of tensor %ld overlap",
            result->uid);
    return CUDNN_STATUS_SUCCESS;
}
