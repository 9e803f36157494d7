/* Initial weights, from a counter-based RNG. Each value is a function of the seed and its index, so
 * any thread may draw it. */
#include "base/os/parallel_for.h"
#include "base/os/system.h"
#include "base/portable_math.h"
#include "base/random.h"
#include "model/io/snapshot.h"

#include <stdatomic.h>
#include <string.h>

enum { DRAWS_PER_BLOCK = 4, DRAWS_PER_BATCH = 256, CHUNKS_PER_THREAD = 1024, COARSE_BITS = 10 };

typedef struct UnitVector {
    double cosine;
    double sine;
} UnitVector;

typedef struct Drawing {
    Snapshot *snapshot;
    const Model *model;
    Range weights;
    uint64_t seed;
    bool only_trained;
    int parts;
    atomic_int next_part;
    UnitVector coarse[1 << COARSE_BITS];
} Drawing;

static UnitVector direction_of(double turns)
{
    return (UnitVector){portable_cos(2 * M_PI * turns), portable_sin(2 * M_PI * turns)};
}

/* Within 2^-48 of direction_of(random_unit(word)), in a tenth of the time. */
static UnitVector estimate_direction(const Drawing *drawing, uint32_t word)
{
    UnitVector coarse = drawing->coarse[word >> (32 - COARSE_BITS)];
    double rest = 2 * M_PI * random_unit(word & UINT32_MAX >> COARSE_BITS), square = rest * rest;
    double cosine = 1 + square * (-1.0 / 2 + square * (1.0 / 24));
    double sine = rest + rest * square * (-1.0 / 6 + square * (1.0 / 120));
    return (UnitVector){coarse.cosine * cosine - coarse.sine * sine,
                        coarse.sine * cosine + coarse.cosine * sine};
}

/* The estimate serves unless its error could show in a float. */
static void place_pair(float pair[2], const Drawing *drawing, double radius, uint32_t angle_word,
                       Initializer init)
{
    double margin = 0x1p-45 * (fabs(init.centre) + fabs(init.spread) * radius);
    UnitVector direction = estimate_direction(drawing, angle_word);
    double x = init.centre + init.spread * (radius * direction.cosine);
    double y = init.centre + init.spread * (radius * direction.sine);
    if ((float)(x - margin) != (float)(x + margin) || (float)(y - margin) != (float)(y + margin)) {
        direction = direction_of(random_unit(angle_word));
        x = init.centre + init.spread * (radius * direction.cosine);
        y = init.centre + init.spread * (radius * direction.sine);
    }
    pair[0] = (float)x;
    pair[1] = (float)y;
}

/* The Box-Muller transform. In a loop of their own, the logarithms overlap in the processor. */
static void draw_normal(float *values, const Drawing *drawing, const uint32_t *words, int64_t count,
                        Initializer init)
{
    double logs[DRAWS_PER_BATCH / 2];
    for (int64_t i = 0; i < count; i += 2)
        logs[i / 2] = portable_log(random_unit(words[i]));
    for (int64_t i = 0; i < count; i += 2)
        place_pair(values + i, drawing, sqrt(-2 * logs[i / 2]), words[i + 1], init);
}

static void draw_batch(float values[DRAWS_PER_BATCH], const Drawing *drawing, uint32_t stream,
                       Range blocks, Initializer init)
{
    uint32_t words[DRAWS_PER_BATCH] = {0};
    for (int64_t b = 0; b < blocks.count; b++) {
        RandomWords random =
            random_words(drawing->seed, stream, 0, 0, (uint32_t)(blocks.first + b));
        memcpy(words + b * DRAWS_PER_BLOCK, random.word, sizeof random.word);
    }
    int64_t count = blocks.count * DRAWS_PER_BLOCK;
    if (init.is_normal)
        draw_normal(values, drawing, words, count, init);
    else
        for (int64_t i = 0; i < count; i++)
            values[i] = (float)(init.centre + init.spread * (2 * random_unit(words[i]) - 1));
}

static void draw_weight(const Drawing *drawing, int64_t index, int part)
{
    const Weight *weight = &drawing->model->weights[index];
    uint32_t stream = random_stream(PURPOSE_WEIGHTS, (uint32_t)index);
    int64_t count = shape_elements(weight->shape);
    Range zeros = weight->initializer.zeros;
    Range batches = range_part(divide_up(count, DRAWS_PER_BATCH), drawing->parts, part);
    for (int64_t batch = batches.first; batch < batches.first + batches.count; batch++) {
        int64_t first = batch * DRAWS_PER_BATCH;
        int64_t end = smaller(first + DRAWS_PER_BATCH, count);
        Range blocks = {first / DRAWS_PER_BLOCK, divide_up(end - first, DRAWS_PER_BLOCK)};
        float drawn[DRAWS_PER_BATCH];
        draw_batch(drawn, drawing, stream, blocks, weight->initializer);
        for (int64_t i = larger(first, zeros.first); i < smaller(end, zeros.first + zeros.count);
             i++)
            drawn[i - first] = 0;
        snapshot_store(drawing->snapshot, drawing->model, weight, (Range){first, end - first},
                       drawn);
    }
}

static bool is_drawn(const Drawing *drawing, const Weight *weight)
{
    return drawing->only_trained ? weight->kind == WEIGHT_PARAMETER
                                 : weight->kind != WEIGHT_COUNTER;
}

static void *draw_parts(void *argument)
{
    Drawing *drawing = argument;
    Range weights = drawing->weights;
    for (int part = drawing->next_part++; part < drawing->parts; part = drawing->next_part++)
        for (int64_t w = weights.first; w < weights.first + weights.count; w++)
            if (is_drawn(drawing, &drawing->model->weights[w]))
                draw_weight(drawing, w, part);
    return NULL;
}

static void draw(Drawing *drawing, int64_t chunks)
{
    drawing->parts = (int)smaller(system_cores(), divide_up(chunks, CHUNKS_PER_THREAD));
    for (int i = 0; i < COUNT_OF(drawing->coarse); i++)
        drawing->coarse[i] = direction_of(ldexp(i, -COARSE_BITS));
    parallel_for(drawing->parts, draw_parts, drawing);
}

void snapshot_initialize(Snapshot *snapshot, const Model *model, Range weights, uint64_t seed)
{
    draw(&(Drawing){snapshot, model, weights, .seed = seed}, model->chunks + model->frozen_chunks);
}

void snapshot_initialize_trained(Snapshot *snapshot, const Model *model, uint64_t seed)
{
    Range all = {0, model->weight_count};
    draw(&(Drawing){snapshot, model, all, seed, .only_trained = true}, model->chunks);
}
