#include "tests/kernels/runner.h"

#include <inttypes.h>

enum {
    GUARD_BYTES = 2 * TENSOR_ALIGNMENT,
    RUNS = 3, /* a back end may run the first directly, record the second and replay the third */
};

/* A program's tensors lie in one block of device memory, with guards around each. */
typedef struct Stage {
    const Problem *problems;
    Call *calls;
    int count;
    uint8_t *memory;
    int64_t bytes;
} Stage;

static int64_t footprint(const Operand *operand)
{
    if (!operand_is_present(operand))
        return 0;
    return round_up(shape_bytes(operand->shape), TENSOR_ALIGNMENT) + GUARD_BYTES;
}

static Tensor place(uint8_t **next, const Operand *operand)
{
    if (!operand_is_present(operand))
        return (Tensor){0};
    uint8_t *data = *next + (operand->unaligned ? type_bytes(operand->shape.type) : 0);
    *next += footprint(operand);
    return (Tensor){data, operand->shape};
}

static void overlay(Call *call, Aliasing aliasing, unsigned alias)
{
    for (int i = 0; i < MAX_INPUTS; i++) {
        if ((aliasing.overwrites & alias) >> i & 1)
            call->out[aliasing.output] = call->in[i];
    }
}

static Call lay_out(uint8_t **next, const Problem *problem, unsigned alias)
{
    Call call = {.kernel = problem->reference->kernel,
                 .parameters = problem->parameters,
                 .tf32 = problem->row->precision == TF32};
    for (int i = 0; i < MAX_INPUTS; i++) {
        const Operand *in = &problem->in[i];
        bool repeats = i > 0 && in->values && in->values == in[-1].values;
        call.in[i] = repeats ? call.in[i - 1] : place(next, in);
    }
    for (int i = 0; i < MAX_OUTPUTS; i++)
        call.out[i] = place(next, &problem->out[i]);
    overlay(&call, problem->reference->aliasing, alias);
    overlay(&call, problem->reference->second_aliasing, alias);
    return call;
}

bool bench_offers(const Bench *bench, const Case *row)
{
    if (row->precision == BF16 || row->type == TYPE_BF16)
        return bench->probe->bf16 != SUPPORT_NONE;
    return row->precision != TF32 || bench->probe->tf32 != SUPPORT_NONE;
}

uint8_t *bench_allocate(Bench *bench, size_t bytes)
{
    void *memory;
    MUST(bench->backend->allocate(&memory, bench->device, bytes, &err));
    assert_int_equal((uintptr_t)memory % TENSOR_ALIGNMENT, 0);
    return memory;
}

static Stage stage_new(Bench *bench, const Problem *problems, int count, unsigned alias)
{
    Stage stage = {problems, ARENA_NEW(&bench->arena, Call, count), count, .bytes = GUARD_BYTES};
    for (const Problem *problem = problems; problem < problems + count; problem++) {
        for (int i = 0; i < MAX_INPUTS; i++)
            stage.bytes += footprint(&problem->in[i]);
        for (int i = 0; i < MAX_OUTPUTS; i++)
            stage.bytes += footprint(&problem->out[i]);
    }
    stage.memory = bench_allocate(bench, stage.bytes);
    uint8_t *next = stage.memory + GUARD_BYTES;
    for (int i = 0; i < count; i++)
        stage.calls[i] = lay_out(&next, &problems[i], alias);
    return stage;
}

static int64_t offset_of(const Stage *stage, const Tensor *tensor)
{
    return (uint8_t *)tensor->data - stage->memory;
}

/* Guards and fresh outputs hold signalling NaNs, as f32 and as bf16, and NaNs as f16, that differ
 * by place and run: reading one spoils a result, and copying one or computing on it in place
 * changes it. */
static void paint(uint8_t *image, const Stage *stage, uint32_t run)
{
    for (uint32_t i = 0; i < stage->bytes / 4; i++) {
        uint32_t poison = 0xff81ff81 | ((i + run) * 2654435761U >> 10 & 0x003e003e);
        memcpy(image + sizeof poison * i, &poison, sizeof poison);
    }
    for (int c = 0; c < stage->count; c++) {
        const Problem *problem = &stage->problems[c];
        for (int i = 0; i < MAX_INPUTS; i++) {
            if (operand_is_present(&problem->in[i]))
                operand_encode(image + offset_of(stage, &stage->calls[c].in[i]), &problem->in[i]);
        }
        for (int i = 0; i < MAX_OUTPUTS; i++) {
            if (problem->out[i].before)
                operand_encode(image + offset_of(stage, &stage->calls[c].out[i]),
                               problem->out[i].before);
        }
    }
}

int64_t first_difference(const uint8_t *a, const uint8_t *b, int64_t bytes)
{
    if (memcmp(a, b, bytes) == 0)
        return -1;
    int64_t at = 0;
    while (a[at] == b[at])
        at++;
    return at;
}

static void print_if_near(const Stage *stage, int64_t at, const char *side, const Tensor *tensors,
                          int count)
{
    for (int i = 0; i < count; i++) {
        if (!tensors[i].data)
            continue;
        int64_t byte = at - offset_of(stage, &tensors[i]), bytes = shape_bytes(tensors[i].shape);
        if (byte >= -GUARD_BYTES && byte < bytes + GUARD_BYTES)
            print_error("byte %" PRId64 " of %s[%d], which has %" PRId64 "\n", byte, side, i,
                        bytes);
    }
}

static void check_untouched(const uint8_t *found, const uint8_t *image, const Stage *stage,
                            const char *culprit)
{
    int64_t at = first_difference(found, image, stage->bytes);
    if (at < 0)
        return;
    for (const Call *call = stage->calls; call < stage->calls + stage->count; call++) {
        print_if_near(stage, at, "in", call->in, MAX_INPUTS);
        print_if_near(stage, at, "out", call->out, MAX_OUTPUTS);
    }
    FAIL("%s wrote where it may not", culprit);
}

void results_compare(const Results *a, const Results *b, const Problem *problem, const char *when)
{
    for (int i = 0; i < MAX_OUTPUTS; i++) {
        if (!operand_is_present(&problem->out[i]))
            continue;
        Shape shape = problem->out[i].shape;
        int64_t at = first_difference(a->bytes[i], b->bytes[i], shape_bytes(shape));
        if (at >= 0)
            FAIL("%s: out[%d][%" PRId64 "] has other bits %s",
                 kernel_name(problem->reference->kernel), i, at / type_bytes(shape.type), when);
    }
}

/* Also copies the outputs into the image, after which nothing else may differ. */
static Results take_results(uint8_t *image, const uint8_t *found, const Stage *stage,
                            const Call *call)
{
    Results results = {0};
    for (int i = 0; i < MAX_OUTPUTS; i++) {
        if (!call->out[i].data)
            continue;
        int64_t offset = offset_of(stage, &call->out[i]);
        results.bytes[i] = found + offset;
        memcpy(image + offset, found + offset, shape_bytes(call->out[i].shape));
    }
    return results;
}

Results *bench_run(Bench *bench, const Problem *problems, int count, unsigned alias)
{
    const Backend *backend = bench->backend;
    Stage stage = stage_new(bench, problems, count, alias);
    uint8_t *image = arena_allocate(&bench->arena, stage.bytes);
    Results *first = ARENA_NEW(&bench->arena, Results, count);
    Program *program = NULL;
    for (int run = 0; run < RUNS; run++) {
        uint8_t *found = arena_allocate(&bench->arena, stage.bytes);
        paint(image, &stage, run);
        MUST(backend->upload(bench->device, stage.memory, image, stage.bytes, &err));
        if (run == 0) {
            MUST(backend->compile(&program, bench->device, stage.calls, count, &err));
            MUST(backend->download(bench->device, found, stage.memory, stage.bytes, &err));
            check_untouched(found, image, &stage, "compiling");
        }
        MUST(backend->run(bench->device, program, &err));
        MUST(backend->download(bench->device, found, stage.memory, stage.bytes, &err));
        for (int i = 0; i < count; i++) {
            Results results = take_results(image, found, &stage, &stage.calls[i]);
            if (run == 0)
                first[i] = results;
            results_compare(&first[i], &results, &problems[i], "when run again, or is not written");
        }
        check_untouched(found, image, &stage, "a kernel");
    }
    return first;
}
