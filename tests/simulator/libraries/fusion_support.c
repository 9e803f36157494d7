/* The stand-in for cuDNN: which graphs its attention engines take. The limits are those that NVIDIA
 * documents. The real heuristics overlook some of them, and offer an engine all the same. */
#include "tests/simulator/libraries/fusion.h"

enum { HOPPER = 90, BLACKWELL = 100, VECTOR_BYTES = 16, VECTOR = 8, TILE = 128 };

#define VIEW(slot) (&fusion->tensors[operation->tensors[slot]])

static int count_kind(const Fusion *fusion, Kind kind)
{
    int count = 0;
    for (int i = 0; i < fusion->operation_count; i++)
        count += fusion->operations[i].settings.kind == kind;
    return count;
}

/* The forward pass has two products. */
static bool is_backward(const Fusion *fusion)
{
    return count_kind(fusion, MATMUL) > 2;
}

/* Of q, k, v, o or a gradient, whose heads lie along `axis`. */
static const char *refuse_heads(const View *view, int axis, int64_t largest)
{
    if (view->place == VIRTUAL)
        return NULL;
    if (view_element(view) == FP32)
        return "a product's tensors in memory must be bf16 or fp16";
    if (view->sizes[axis] % VECTOR)
        return "the head size is not a multiple of 8";
    if (view->sizes[axis] > largest)
        return "the head size is too large";
    if (view->strides[axis] != 1)
        return "the elements of a head are not neighbours";
    bool aligned = view->alignment % VECTOR_BYTES == 0;
    for (int other = 0; other < AXES; other++)
        aligned &= other == axis || view->sizes[other] == 1 || view->strides[other] % VECTOR == 0;
    return aligned ? NULL : "not every head is aligned to 16 bytes";
}

static const char *refuse_matmul(const Fusion *fusion, const Operation *operation, int capability)
{
    bool backward = is_backward(fusion);
    if (view_element(VIEW(SECOND)) == FP32 || (!backward && view_element(VIEW(FIRST)) == FP32))
        return "a product's factors must be bf16 or fp16";
    if (view_element(VIEW(FIRST)) != FP32 && VIEW(FIRST)->type != VIEW(SECOND)->type)
        return "a product's factors differ in type";
    for (Slot slot = ROWS; slot <= DEPTH; slot++)
        if (operation->tensors[slot] &&
            (VIEW(slot)->type != CUDNN_DATA_INT32 || VIEW(slot)->place != ON_DEVICE))
            return "lengths must be int32 tensors on the device";
    bool gives_scores = VIEW(RESULT)->place == VIRTUAL;
    if (backward && gives_scores && VIEW(RESULT)->sizes[2] * VIEW(RESULT)->sizes[3] == 1)
        return "a single query and key have no backward pass";
    int64_t largest = backward && capability != HOPPER ? 128 : 256;
    const char *why = refuse_heads(VIEW(FIRST), 3, largest);
    why = why ? why : refuse_heads(VIEW(SECOND), gives_scores ? 2 : 3, largest);
    return why ? why : refuse_heads(VIEW(RESULT), 3, largest);
}

/* Indices and truth values may be computed in their own types. */
static bool has_precision(const Settings *settings, const View *result)
{
    bool is_exact =
        settings->precision == CUDNN_DATA_INT32 || settings->precision == CUDNN_DATA_BOOLEAN;
    bool counts =
        settings->mode >= CUDNN_POINTWISE_CMP_EQ && settings->mode <= CUDNN_POINTWISE_GEN_INDEX;
    return settings->precision == CUDNN_DATA_FLOAT ||
           (settings->kind == POINTWISE && is_exact &&
            (counts || result->type == CUDNN_DATA_INT32));
}

static const char *refuse_operation(const Fusion *fusion, const Operation *operation,
                                    int capability)
{
    if (!has_precision(&operation->settings, VIEW(RESULT)))
        return "the compute type is not fp32";
    if (operation->settings.kind == MATMUL)
        return refuse_matmul(fusion, operation, capability);
    if (VIEW(RESULT)->place == ON_DEVICE && VIEW(RESULT)->type != CUDNN_DATA_FLOAT)
        return "statistics must be fp32";
    for (Slot slot = FIRST; slot <= SECOND && operation->settings.kind == RNG; slot++)
        if (VIEW(slot)->type != CUDNN_DATA_INT64 || VIEW(slot)->place != ON_DEVICE)
            return "the seed and the offset must be int64 tensors on the device";
    return NULL;
}

const char *fusion_refusal(const Fusion *fusion, int capability)
{
    if (capability < AMPERE)
        return "fused graphs need compute capability 8.0";
    for (int tensor = 1; tensor <= fusion->tensor_count; tensor++)
        if (!view_element_bytes(&fusion->tensors[tensor]))
            return "a tensor's type is not simulated";
    const char *why = NULL;
    for (int i = 0; i < fusion->operation_count && !why; i++)
        why = refuse_operation(fusion, &fusion->operations[i], capability);
    return why;
}

bool fusion_repeats(const Fusion *fusion, int capability)
{
    return capability / 10 != BLACKWELL / 10 || !is_backward(fusion) || !count_kind(fusion, RNG);
}

/* The backward pass keeps the gradient of the scores, in 16 bits and in whole tiles. */
int64_t fusion_workspace(const Fusion *fusion)
{
    int64_t most = 0;
    for (int i = 0; i < fusion->operation_count && is_backward(fusion); i++) {
        const Operation *operation = &fusion->operations[i];
        const int64_t *sizes = VIEW(RESULT)->sizes;
        int64_t tiles = (sizes[2] + TILE - 1) / TILE * ((sizes[3] + TILE - 1) / TILE);
        if (operation->settings.kind == MATMUL && VIEW(RESULT)->place == VIRTUAL)
            most = sim_max(most, sizes[0] * sizes[1] * tiles * TILE * TILE);
    }
    return most * (int64_t)sizeof(uint16_t);
}
