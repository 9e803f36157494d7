/* Runs a graph one operation at a time, on row-major fp32 copies of its tensors. Each result is
 * rounded to the type that it declares. */
#include "tests/simulator/libraries/fusion.h"

#include "tests/simulator/libraries/gemm.h"

#include <stdlib.h>

/* An operation's tensors, by slot. One that is absent has no data. */
typedef struct Operands {
    const View *views[SLOTS];
    float *data[SLOTS];
} Operands;

/* Where the dense copy starts the row that is broadcast to, or reduced from, `row` of `whole`. */
static int64_t row_within(const View *view, const View *whole, int64_t row)
{
    int64_t start = 0;
    int64_t step = view->sizes[3];
    for (int axis = 2; axis >= 0; axis--) {
        start += view->sizes[axis] > 1 ? row % whole->sizes[axis] * step : 0;
        step *= view->sizes[axis];
        row /= whole->sizes[axis];
    }
    return start;
}

static void fill(float *data, int64_t count, float value)
{
    for (int64_t i = 0; i < count; i++)
        data[i] = value;
}

/* Mode, inputs, and the result from x, b and the predicate t. */
#define POINTWISE_MODES(MODE)              \
    MODE(IDENTITY, 1, x)                   \
    MODE(EXP, 1, expf(x))                  \
    MODE(LOG, 1, logf(x))                  \
    MODE(RECIPROCAL, 1, 1 / x)             \
    MODE(ADD, 2, x + b)                    \
    MODE(SUB, 2, x - b)                    \
    MODE(MUL, 2, (x) * (b))                \
    MODE(DIV, 2, x / b)                    \
    MODE(CMP_EQ, 2, x == b)                \
    MODE(CMP_NEQ, 2, x != b)               \
    MODE(CMP_GT, 2, x > b)                 \
    MODE(CMP_GE, 2, x >= b)                \
    MODE(CMP_LT, 2, x < b)                 \
    MODE(CMP_LE, 2, x <= b)                \
    MODE(LOGICAL_AND, 2, x != 0 && b != 0) \
    MODE(LOGICAL_OR, 2, x != 0 || b != 0)  \
    MODE(BINARY_SELECT, 3, t != 0 ? x : b)

int pointwise_inputs(cudnnPointwiseMode_t mode)
{
#define INPUTS(name, inputs, formula) {CUDNN_POINTWISE_##name, inputs},
    static const int table[][2] = {POINTWISE_MODES(INPUTS){CUDNN_POINTWISE_GEN_INDEX, 1}};
    for (int i = 0; i < SIM_COUNT(table); i++)
        if (table[i][0] == (int)mode)
            return table[i][1];
    return 0;
}

static float apply(int mode, float x, float b, float t)
{
#define APPLY(name, inputs, formula) \
    case CUDNN_POINTWISE_##name:     \
        return (float)(formula);
    switch (mode) {
        POINTWISE_MODES(APPLY)
    default:
        return NAN;
    }
}

static void run_pointwise(const Operands *operands, int mode)
{
    static const float absent;
    const View *result = operands->views[RESULT];
    int64_t width = result->sizes[3];
    for (int64_t row = 0; row < view_elements(result) / width; row++) {
        const float *in[SLOTS];
        int64_t step[SLOTS];
        for (Slot slot = FIRST; slot <= PREDICATE; slot++) {
            const View *view = operands->views[slot];
            const float *data = operands->data[slot];
            in[slot] = data ? data + row_within(view, result, row) : &absent;
            step[slot] = view->sizes[3] > 1;
        }
        float *y = operands->data[RESULT] + row * width;
        for (int64_t j = 0; j < width; j++)
            y[j] = apply(mode, in[FIRST][j * step[FIRST]], in[SECOND][j * step[SECOND]],
                         in[PREDICATE][j * step[PREDICATE]]);
    }
}

static void run_index(const Operands *operands, int axis)
{
    const View *result = operands->views[RESULT];
    int64_t run = 1;
    for (int finer = axis + 1; finer < AXES; finer++)
        run *= result->sizes[finer];
    for (int64_t i = 0; i < view_elements(result) / run; i++)
        fill(operands->data[RESULT] + i * run, run, (float)(i % result->sizes[axis]));
}

static void run_reduction(const Operands *operands, int mode)
{
    const View *whole = operands->views[FIRST];
    const View *result = operands->views[RESULT];
    bool adds = mode == CUDNN_REDUCE_TENSOR_ADD;
    fill(operands->data[RESULT], view_elements(result), adds ? 0 : -INFINITY);
    const float *x = operands->data[FIRST];
    for (int64_t row = 0; row < view_elements(whole) / whole->sizes[3]; row++) {
        float *y = operands->data[RESULT] + row_within(result, whole, row);
        for (int64_t j = 0; j<whole->sizes[3]; j++, x++, y += result->sizes[3]> 1)
            *y = adds ? *y + *x : *x > *y || isnan(*x) ? *x : *y;
    }
}

/* Lays the input out by its strides, and reads that memory by those of the result. */
static void run_reshape(const Operands *operands)
{
    View from = *operands->views[FIRST];
    View to = *operands->views[RESULT];
    from.type = to.type = CUDNN_DATA_FLOAT;
    size_t bytes = (size_t)sim_max(view_extent(&from), view_extent(&to)) * sizeof(float);
    float *memory = sim_allocate(bytes);
    sim_poison(memory, bytes);
    view_scatter(memory, &from, operands->data[FIRST]);
    view_gather(operands->data[RESULT], &to, memory);
    free(memory);
}

/* A decision depends on the seed, the offset and the element's row-major index alone. */
static void run_rng(const Operands *operands, float probability, Span seed, Span offset)
{
    uint64_t state = *(const uint64_t *)span_resolve(seed);
    state = sim_random(&state) ^ *(const uint64_t *)span_resolve(offset);
    state = sim_random(&state);
    for (int64_t i = 0; i < view_elements(operands->views[RESULT]); i++)
        operands->data[RESULT][i] =
            (float)((float)(sim_random(&state) >> 40) * 0x1p-24F < probability);
}

/* The size of a product's dimension in one sequence. */
static int64_t length_of(const Operands *operands, Slot slot, int64_t sequence, int64_t size)
{
    if (!operands->data[slot])
        return size;
    float length = operands->data[slot][sequence];
    if (length < 0 || length > (float)size)
        sim_abort("sequence %ld has the length %.0f, but its tensors hold %ld", sequence, length,
                  size);
    if (length == 0)
        sim_abort("sequence %ld has the length 0, which is undefined before cuDNN 9.25", sequence);
    return (int64_t)length;
}

/* Tensor cores take b's type, whatever a virtual a declares. Past the depth, a counts as
 * zero, but a kernel loads whole tiles of b, so a NaN there spreads. Outside the rows and columns,
 * a virtual result holds the padding value and one in memory is undefined. */
static void run_matmul(const Operands *operands, float padding)
{
    const View *result = operands->views[RESULT];
    int64_t m = result->sizes[2];
    int64_t n = result->sizes[3];
    int64_t k = operands->views[FIRST]->sizes[3];
    Element element = view_element(operands->views[SECOND]);
    float *factor = sim_allocate((size_t)(m * k) * sizeof(float));
    for (int64_t matrix = 0; matrix < result->sizes[0] * result->sizes[1]; matrix++) {
        int64_t sequence = matrix / result->sizes[1];
        int64_t rows = length_of(operands, ROWS, sequence, m);
        int64_t columns = length_of(operands, COLUMNS, sequence, n);
        int64_t depth = length_of(operands, DEPTH, sequence, k);
        const float *a =
            operands->data[FIRST] + row_within(operands->views[FIRST], result, matrix * m);
        const int64_t *shared = operands->views[SECOND]->sizes;
        int64_t head = matrix % result->sizes[1] / (result->sizes[1] / shared[1]);
        const float *b = operands->data[SECOND] + (sequence % shared[0] * shared[1] + head) * k * n;
        float *c = operands->data[RESULT] + matrix * m * n;
        fill(c, m * n, result->place == VIRTUAL ? padding : NAN);
        for (int64_t i = 0; i < rows; i++) {
            fill(c + i * n, columns, 0);
            for (int64_t p = 0; p < k; p++)
                factor[i * k + p] = p < depth ? element_stored(a[i * k + p], element) : 0;
        }
        gemm_add(&(Gemm){rows, columns, k, factor, k, 1, b, n, c, n});
    }
    free(factor);
}

static void round_result(float *data, const View *view, bool jitters)
{
    int64_t count = view->type == CUDNN_DATA_FLOAT ? 0 : view_elements(view);
    for (int64_t i = 0; i < count; i++) {
        if (view_element(view) != FP32)
            data[i] =
                element_stored(jitters ? view_jitter(view, data[i]) : data[i], view_element(view));
        else
            data[i] = view->type == CUDNN_DATA_BOOLEAN ? (float)(data[i] != 0) : truncf(data[i]);
    }
}

static void run_operation(float **dense, const FusionTask *task, const Operation *operation)
{
    const Settings *settings = &operation->settings;
    const int *tensors = operation->tensors;
    const View *result = &task->fusion.tensors[tensors[RESULT]];
    float *data = sim_allocate((size_t)view_elements(result) * sizeof(float));
    dense[tensors[RESULT]] = data;
    Operands operands;
    for (Slot slot = RESULT; slot < SLOTS; slot++) {
        operands.views[slot] = &task->fusion.tensors[tensors[slot]];
        operands.data[slot] = dense[tensors[slot]];
    }
    if (settings->kind == MATMUL)
        run_matmul(&operands, settings->number);
    else if (settings->kind == REDUCTION)
        run_reduction(&operands, settings->mode);
    else if (settings->kind == RESHAPE)
        run_reshape(&operands);
    else if (settings->kind == RNG)
        run_rng(&operands, settings->number, task->spans[tensors[FIRST]],
                task->spans[tensors[SECOND]]);
    else if (settings->mode == CUDNN_POINTWISE_GEN_INDEX)
        run_index(&operands, settings->axis);
    else
        run_pointwise(&operands, settings->mode);
    round_result(data, result, task->jitters && result->place == ON_DEVICE);
    if (result->place == ON_DEVICE)
        view_scatter(span_resolve(task->spans[tensors[RESULT]]), result, data);
}

static float *read_input(const FusionTask *task, int tensor)
{
    const View *view = &task->fusion.tensors[tensor];
    float *data = sim_allocate((size_t)view_elements(view) * sizeof(float));
    if (view->place == BY_VALUE)
        *data = task->values[tensor];
    else
        view_gather(data, view, span_resolve(task->spans[tensor]));
    return data;
}

bool fusion_run(void *arguments)
{
    const FusionTask *task = arguments;
    const Fusion *fusion = &task->fusion;
    sim_poison(span_resolve(task->workspace), task->workspace.bytes);
    float *dense[MAX_TENSORS] = {0};
    for (int tensor = 1; tensor <= fusion->tensor_count; tensor++)
        if (!fusion_producer(fusion, tensor))
            dense[tensor] = read_input(task, tensor);
    for (int i = 0; i < fusion->operation_count; i++) {
        run_operation(dense, task, &fusion->operations[i]);
        for (Slot slot = RESULT; slot < SLOTS; slot++) {
            int tensor = fusion->operations[i].tensors[slot];
            if (fusion_last_reader(fusion, tensor) <= i) {
                free(dense[tensor]);
                dense[tensor] = NULL;
            }
        }
    }
    return true;
}
