/* attention_speed: the CPU's causal attention and its gradient on one thread, beside a large
 * matmul. The rates count the scores below the diagonal, and not those that the gradient computes
 * again. */
#include "base/half.h"
#include "base/random.h"
#include "kernels/sequence.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { TOKENS = 2048, HEADS = 6, KEY_HEADS = 2, MATMUL_SIDE = 768, RUNS = 5 };

static Device *device;
static Error err;

static void must(bool is_done)
{
    if (is_done)
        return;
    fprintf(stderr, "%s\n", err.message);
    exit(EXIT_FAILURE);
}

static Tensor tensor_new(Shape shape)
{
    Tensor tensor = {.shape = shape};
    must(cpu_backend.allocate(&tensor.data, device, shape_bytes(shape), &err));
    return tensor;
}

static Tensor drawn(DataType type, int64_t rows, int64_t columns)
{
    static uint32_t draws;
    Tensor tensor = tensor_new(SHAPE(type, rows, columns));
    for (int64_t i = 0; i < rows * columns; i++) {
        float value = (float)random_words(0, 0, 0, 0, draws++).word[0] * 0x1p-31F - 1;
        if (type == TYPE_F32)
            ((float *)tensor.data)[i] = value;
        else
            ((uint16_t *)tensor.data)[i] = float_to_low_precision(type, value);
    }
    return tensor;
}

/* The best run's, by the processor's time. */
static double gigaflops(const Call *call, double flops)
{
    Program *program;
    must(cpu_backend.compile(&program, device, call, 1, &err));
    double least = INFINITY;
    for (int run = 0; run < RUNS; run++) {
        clock_t start = clock();
        must(cpu_backend.run(device, program, &err));
        least = fmin(least, (double)(clock() - start) / CLOCKS_PER_SEC);
    }
    return flops / least / 1e9;
}

static void time_attention(DataType type, int64_t size, int32_t length)
{
    int64_t sequences = TOKENS / length, tokens = sequences * length, width = HEADS * size;
    Tensor spans = tensor_new(SHAPE(TYPE_I32, sequences, 2));
    for (int64_t i = 0; i < 2 * sequences; i++)
        ((int32_t *)spans.data)[i] = i % 2 ? length : (int32_t)i / 2 * length;
    Call call = {KERNEL_ATTENTION,
                 &(AttentionParameters){{.scale = 1}, HEADS, length, .causal = true},
                 {drawn(type, tokens, width), drawn(type, tokens, KEY_HEADS * size),
                  drawn(type, tokens, KEY_HEADS * size), spans},
                 .out = {tensor_new(SHAPE(type, tokens, width)),
                         tensor_new(SHAPE(TYPE_F32, tokens, HEADS))}};
    double flops = 2 * (double)(tokens * (length + 1) * width);
    double forward = gigaflops(&call, flops);

    call.kernel = KERNEL_ATTENTION_GRADIENT;
    call.in[ATTENTION_Y] = call.out[0];
    call.in[ATTENTION_LOGSUMEXP] = call.out[1];
    call.in[ATTENTION_DY] = drawn(type, tokens, width);
    for (int i = 0; i < 3; i++)
        call.out[i] = tensor_new(call.in[i].shape);
    printf("%s, heads of %3d, %4d tokens: %5.1f forward, %5.1f backward\n", type_name(type),
           (int)size, length, forward, gigaflops(&call, 2 * flops));
}

static void time_matmul(DataType type)
{
    Call call = {KERNEL_MATMUL,
                 &(MatmulParameters){.transpose_b = true},
                 {drawn(type, MATMUL_SIDE, MATMUL_SIDE), drawn(type, MATMUL_SIDE, MATMUL_SIDE)},
                 .out = {tensor_new(SHAPE(type, MATMUL_SIDE, MATMUL_SIDE))}};
    printf("%s, matmul: %.1f\n", type_name(type),
           gigaflops(&call, 2.0 * MATMUL_SIDE * MATMUL_SIDE * MATMUL_SIDE));
}

int main(void)
{
    const DataType types[] = {TYPE_F32, TYPE_BF16};
    const int32_t lengths[] = {200, 512, 2048};
    must(cpu_backend.open(&device, 0, &err));
    printf("GFLOP/s on %s\n", device->model);
    for (int t = 0; t < COUNT_OF(types); t++) {
        time_matmul(types[t]);
        for (int64_t size = 64; size <= 128; size *= 2)
            for (int i = 0; i < COUNT_OF(lengths); i++)
                time_attention(types[t], size, lengths[i]);
    }
    cpu_backend.close(device);
}
