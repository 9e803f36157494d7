/* On Hopper and Blackwell, a split-K algorithm of cuBLASLt 12.8 to 13.1 can drop the last K % 64
 * terms. It does so every time, and by less than the self-test's tolerance, so only a matmul whose
 * result is exact shows it. */
#include "cli/doctor/self_test.h"

#include "base/arena.h"
#include "base/half.h"

#include <stdio.h>

enum { SIDE = 128, K = 11528, TAIL = K % 64 };

typedef struct MatmulLayout {
    const char *name;
    MatmulParameters parameters;
} MatmulLayout;

/* Each layout has its own choice of algorithm. */
static const MatmulLayout layouts[] = {
    {"A B", {0}},
    {"A^T B", {.transpose_a = true}},
    {"A B^T", {.transpose_b = true}},
};

/* Every value here is exact in all types. */
static void store(void *data, DataType type, int64_t index, float value)
{
    if (type == TYPE_F32)
        ((float *)data)[index] = value;
    else
        ((uint16_t *)data)[index] = float_to_low_precision(type, value);
}

static float load(const void *data, DataType type, int64_t index)
{
    if (type == TYPE_F32)
        return ((const float *)data)[index];
    return low_precision_to_float(type, ((const uint16_t *)data)[index]);
}

static bool new_filled(Tensor *tensor, Device *device, Shape shape, float value, Error *err)
{
    ScratchArena arena = {0};
    void *host = arena_allocate(&arena, shape_bytes(shape));
    for (int64_t i = 0; i < shape_elements(shape); i++)
        store(host, shape.type, i, value);
    tensor->shape = shape;
    return device->backend->allocate(&tensor->data, device, shape_bytes(shape), err) &&
           device->backend->upload(device, tensor->data, host, shape_bytes(shape), err);
}

/* Sets `terms` to the sum in y that is not K, if there is one. bf16 cannot tell K from K - TAIL, so
 * a 16-bit y has an addend that leaves only TAIL to be rounded. */
static bool count_terms(float *terms, Device *device, Call call, DataType type, Error *err)
{
    const Backend *backend = device->backend;
    Shape shape = SHAPE(type, SIDE, SIDE);
    float addend = type_is_low_precision(type) ? TAIL - K : 0;
    if (!new_filled(&call.out[0], device, shape, addend, err))
        return false;
    if (type_is_low_precision(type))
        call.in[2] = call.out[0];
    union {
        float f32[SIDE * SIDE];
        uint16_t low_precision[SIDE * SIDE];
    } y;
    Program *program;
    if (!backend->compile(&program, device, &call, 1, err) || !backend->run(device, program, err) ||
        !backend->download(device, &y, call.out[0].data, shape_bytes(shape), err))
        return false;
    *terms = K;
    for (int i = 0; i < SIDE * SIDE && *terms == K; i++)
        *terms = load(&y, type, i) - addend;
    return true;
}

static bool check_layouts(Finding *finding, Device *device, Precision precision, Error *err)
{
    DataType type = precision_type(precision);
    Shape wide = SHAPE(type, SIDE, K), tall = SHAPE(type, K, SIDE);
    Tensor ones;
    if (!new_filled(&ones, device, wide, 1, err))
        return false;
    const DataType results[] = {type, TYPE_F32};
    int result_count = type_is_low_precision(type) ? 2 : 1;
    for (const MatmulLayout *layout = layouts; layout < layouts + COUNT_OF(layouts); layout++) {
        Call call = {KERNEL_MATMUL, &layout->parameters, .tf32 = precision == PRECISION_TF32};
        call.in[0] = (Tensor){ones.data, layout->parameters.transpose_a ? tall : wide};
        call.in[1] = (Tensor){ones.data, layout->parameters.transpose_b ? wide : tall};
        for (int i = 0; i < result_count; i++) {
            float terms;
            if (!count_terms(&terms, device, call, results[i], err))
                return false;
            finding->calls++;
            if (terms != K) {
                finding->outcome = OUTCOME_WRONG;
                snprintf(finding->detail, sizeof finding->detail,
                         "%s to %s: a sum of %d ones came to %g", layout->name,
                         type_name(results[i]), K, terms);
                return true;
            }
        }
    }
    finding->outcome = OUTCOME_RIGHT;
    return true;
}

bool split_k_check(Finding *finding, const Backend *backend, Precision precision, Error *err)
{
    Device *device;
    if (!backend->open(&device, 0, err))
        return false;
    bool done = check_layouts(finding, device, precision, err);
    backend->close(device);
    return done;
}
