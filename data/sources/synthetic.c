/* Images that are made when asked for: 16 bands from top to bottom, whose brightness depends on the
 * class, under noise that depends on the sample. */
#include "base/random.h"
#include "data/sources/source.h"

#include <string.h>

/* The data set is the same in every run, as one in files would be. */
enum { SEED = 0, STREAM_PATTERN = 0, STREAM_NOISE = 1 };

/* Pattern and noise have 7 bits each, so eight pixels add up in one word with no carry. */
static const uint64_t each_byte = 0x0101010101010101;
enum { SEVEN_BITS = 127, BANDS = sizeof(RandomWords) };

static RandomWords draw(uint32_t stream, int64_t place)
{
    return random_words(SEED, random_stream(PURPOSE_SYNTHETIC, stream), 0, (uint32_t)place, 0);
}

/* Philox only starts a sample's noise, and a counter is scrambled from there, since benchmarks must
 * measure the trainer and not this. The multiplier is 2^64 over the golden ratio. */
static uint64_t next_noise(uint64_t *counter)
{
    const uint64_t multiplier = 0x9E3779B97F4A7C15;
    uint64_t word = *counter += multiplier;
    word = (word ^ word >> 32) * multiplier;
    word = (word ^ word >> 29) * multiplier;
    return (word ^ word >> 32) & SEVEN_BITS * each_byte;
}

/* Downwards, so that even one sample shows how many classes there are. */
static int32_t class_of(const Samples *samples, int64_t index)
{
    int64_t classes = *(const int64_t *)samples->state;
    return (int32_t)(classes - 1 - index % classes);
}

static bool load_synthetic(void *sample, const Samples *samples, LoadArgs args, Error *err)
{
    (void)err;
    RandomWords pattern = draw(STREAM_PATTERN, class_of(samples, args.index));
    RandomWords start = draw(STREAM_NOISE, args.index);
    uint64_t counter = (uint64_t)start.word[1] << 32 | start.word[0];
    int64_t bytes = shape_bytes(samples->shape);
    for (int band = 0; band < BANDS; band++) {
        uint64_t level = (pattern.word[band / 4] >> band % 4 * 8 & SEVEN_BITS) * each_byte;
        Range part = range_part(bytes, BANDS, band);
        uint8_t *pixels = (uint8_t *)sample + part.first;
        int64_t done = 0;
        for (; done + 8 <= part.count; done += 8)
            memcpy(pixels + done, &(uint64_t){level + next_noise(&counter)}, 8);
        memcpy(pixels + done, &(uint64_t){level + next_noise(&counter)}, part.count - done);
    }
    return true;
}

static bool open_synthetic(Samples *samples, const OpenArgs *args, Error *err)
{
    const DataSettings *settings = args->settings;
    if (args->train)
        return settings_refuse(err, &settings->origin, "valid",
                               "synthetic data has no files; give a percentage, such as 10%%");
    samples->shape =
        SHAPE(TYPE_U8, settings->size.height, settings->size.width, settings->channels);
    samples->inputs_from = (FileRef){&settings->origin, "size", "synthetic data"};
    samples->labels_from = (FileRef){&settings->origin, "classes", "synthetic data"};
    /* The fingerprint stays 0: the shape and the labels, which are hashed too, fix every pixel. */
    if (!samples_reserve(samples, settings->samples, err))
        return false;
    samples->state = (void *)&settings->classes;
    for (int64_t i = 0; i < samples->count; i++)
        samples->labels[i] = class_of(samples, i);
    return true;
}

const Source synthetic_source = {"synthetic", &array_modality, .open = open_synthetic,
                                 .load = load_synthetic, .has_numeric_targets = true};
