/* Initial weights, from a counter-based RNG. Each value is a function of the seed and its index, so
 * any thread may draw it. */
#include "base/os/parallel_for.h"
#include "base/os/system.h"
#include "base/portable_math.h"
#include "base/random.h"
#include "model/io/snapshot.h"

#include <stdatomic.h>

enum { DRAWS_PER_BLOCK = 4, CHUNKS_PER_THREAD = 1024, COARSE_BITS = 10 };

typedef struct UnitVector {
    double cosine;
    double sine;
} UnitVector;

typedef struct Drawing {
    Snapshot *snapshot;
    const Model *model;
    Range weights;
    uint64_t seed;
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

/* The Box-Muller transform. The estimate serves unless its error could show in a float. */
static void draw_normal_pair(float pair[2], const Drawing *drawing, const uint32_t words[2],
                             Initializer init)
{
    double radius = sqrt(-2 * portable_log(random_unit(words[0])));
    double margin = 0x1p-45 * (fabs(init.centre) + fabs(init.spread) * radius);
    UnitVector direction = estimate_direction(drawing, words[1]);
    double x = init.centre + init.spread * (radius * direction.cosine);
    double y = init.centre + init.spread * (radius * direction.sine);
    if ((float)(x - margin) != (float)(x + margin) || (float)(y - margin) != (float)(y + margin))
        direction = direction_of(random_unit(words[1]));
    pair[0] = (float)(init.centre + init.spread * (radius * direction.cosine));
    pair[1] = (float)(init.centre + init.spread * (radius * direction.sine));
}

static void draw_block(float values[DRAWS_PER_BLOCK], const Drawing *drawing, RandomWords random,
                       Initializer init)
{
    for (int i = 0; init.is_normal && i < DRAWS_PER_BLOCK; i += 2)
        draw_normal_pair(values + i, drawing, random.word + i, init);
    for (int i = 0; !init.is_normal && i < DRAWS_PER_BLOCK; i++)
        values[i] = (float)(init.centre + init.spread * (2 * random_unit(random.word[i]) - 1));
}

static void draw_weight(const Drawing *drawing, int64_t index, int part)
{
    const Weight *weight = &drawing->model->weights[index];
    float *values = snapshot_values(drawing->snapshot, weight);
    uint32_t stream = random_stream(PURPOSE_WEIGHTS, (uint32_t)index);
    int64_t count = shape_elements(weight->shape);
    Range zeros = weight->initializer.zeros;
    Range blocks = range_part(divide_up(count, DRAWS_PER_BLOCK), drawing->parts, part);
    for (int64_t block = blocks.first; block < blocks.first + blocks.count; block++) {
        float drawn[DRAWS_PER_BLOCK];
        draw_block(drawn, drawing, random_words(drawing->seed, stream, 0, 0, (uint32_t)block),
                   weight->initializer);
        int64_t first = block * DRAWS_PER_BLOCK;
        for (int64_t i = first; i < smaller(first + DRAWS_PER_BLOCK, count); i++)
            values[i] = i >= zeros.first && i < zeros.first + zeros.count ? 0 : drawn[i - first];
    }
}

static void *draw_parts(void *argument)
{
    Drawing *drawing = argument;
    Range weights = drawing->weights;
    for (int part = drawing->next_part++; part < drawing->parts; part = drawing->next_part++)
        for (int64_t w = weights.first; w < weights.first + weights.count; w++)
            if (drawing->model->weights[w].kind != WEIGHT_COUNTER)
                draw_weight(drawing, w, part);
    return NULL;
}

void snapshot_initialize(Snapshot *snapshot, const Model *model, Range weights, uint64_t seed)
{
    int64_t worthwhile = divide_up(model->chunks + model->frozen_chunks, CHUNKS_PER_THREAD);
    Drawing drawing = {snapshot, model, weights, seed,
                       .parts = (int)smaller(system_cores(), worthwhile)};
    for (int i = 0; i < COUNT_OF(drawing.coarse); i++)
        drawing.coarse[i] = direction_of(ldexp(i, -COARSE_BITS));
    parallel_for(drawing.parts, draw_parts, &drawing);
}
