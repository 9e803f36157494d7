#include "data/reader.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <xxhash.h>

const char *const reader_names[] = {
    "idx", "npy", "cifar", "image_folder", "synthetic", "text", "tokens", "synthetic_tokens", NULL};
const Reader *const readers[] = {&idx_reader, &npy_reader, &cifar_reader, &image_folder_reader,
                                 &synthetic_reader};

_Static_assert(COUNT_OF(readers) == FORMAT_TEXT, "the formats of text follow the readers");
_Static_assert(COUNT_OF(reader_names) == FORMAT_COUNT + 1, "each format has a name");

void mention_locate(Error *err, Mention mention)
{
    error_prefix(err, "%s", mention.name);
    if (mention.origin)
        settings_locate(err, mention.origin, mention.key);
}

bool samples_check_count(int64_t count, Error *err)
{
    return count <= MAX_SAMPLES ||
           refuse(err, "%" PRId64 " samples are past the limit of %d; use fewer", count,
                  MAX_SAMPLES);
}

bool samples_reserve(Samples *samples, int64_t count, Error *err)
{
    if (!samples_check_count(count, err))
        return false;
    samples->count = count;
    samples->labels = calloc(count, sizeof *samples->labels);
    return samples->labels || fail_memory(err, "no memory for %" PRId64 " labels", count);
}

bool sample_check_finite(const void *sample, Shape shape, int64_t index, Error *err)
{
    int64_t count = shape.type == TYPE_F32 ? shape_elements(shape) : 0;
    bool finite = true;
    for (int64_t i = 0; i < count; i++)
        finite &= isfinite(((const float *)sample)[i]) != 0;
    return finite || refuse(err,
                            "sample %" PRId64 " holds a value that is not finite (a NaN, an "
                            "infinity or a number past the range of float32); drop the sample or "
                            "replace the value",
                            index);
}

static bool hash_inputs(uint64_t *hash, void *subject, Error *err)
{
    const Samples *samples = subject;
    int64_t bytes = shape_bytes(samples->shape);
    void *sample = malloc(bytes);
    if (!sample)
        return fail_memory(err, "no memory for a sample of %s", bytes_text(bytes).text);
    Fetch fetch = {0};
    for (; fetch.index < samples->count; fetch.index++) {
        if (!samples->reader->load(sample, samples, fetch, err) ||
            !sample_check_finite(sample, samples->shape, fetch.index, err)) {
            mention_locate(err, samples->inputs_from);
            break;
        }
        *hash = XXH3_64bits_withSeed(sample, bytes, *hash);
    }
    free(sample);
    return fetch.index == samples->count;
}

bool samples_scan(Samples *samples, const Commons *commons, Error *err)
{
    return commons_obtain_hash(&samples->fingerprint, commons, hash_inputs, samples, err);
}

void samples_close(Samples *samples)
{
    if (samples->state)
        samples->reader->close(samples->state);
    free(samples->labels);
    free(samples->values);
    arena_free(&samples->arena);
}

bool class_name_check(const char *name, Error *err)
{
    json_t *text = json_string(name);
    bool valid = text != NULL;
    json_decref(text);
    return valid || refuse(err, "the class name %s is not UTF-8; rename it", name);
}
