#include "data/sources/source.h"

#include "data/table/rows.h"
#include "data/text/utf8.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

void file_ref_locate(Error *err, FileRef file)
{
    error_prefix(err, "%s", file.name);
    if (file.origin)
        settings_locate(err, file.origin, file.key);
}

void source_note_overlap(const OpenArgs *args, Split split, int64_t count, const char *things)
{
    notes_add(args->request.notes, "split",
              "training leaves out %" PRId64 " of the %s in data.train, which belong to data.%s",
              count, things, split_names[split]);
}

void source_warn_of_same_data(const OpenArgs *args, Split split)
{
    if (args->request.warnings)
        warnings_add(args->request.warnings,
                     "data.%s has all the files of data.train, so its scores say nothing of new "
                     "samples; name other files, or hold out a percentage as data.valid",
                     split_names[split]);
}

void source_report_leak(const DataRequest *request, Leak leak)
{
    const char *split = split_names[leak.split];
    if (leak.count * 10 > leak.of && request->warnings)
        warnings_add(request->warnings,
                     "%s of the %s of data.%s %s in data.train too, so its scores will be too "
                     "good; the first is %s",
                     count_text(leak.count).text, counted(leak.of, leak.noun).text, split,
                     leak.count == 1 ? "is" : "are", leak.first);
    else if (leak.count)
        notes_add(request->notes, "split", "data.train also has %s of data.%s; the first is %s",
                  counted(leak.count, leak.noun).text, split, leak.first);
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

/* Widens the range, and adds to its magnitude, which is still a sum. Returns false if a value may
 * not be finite. */
static bool widen_range(ValueRange *range, const void *sample, Shape shape)
{
    int64_t count = shape_elements(shape);
    float least = INFINITY, most = -INFINITY, sum = 0;
    if (shape.type == TYPE_F32) {
        const float *values = sample;
#pragma omp simd reduction(min : least) reduction(max : most) reduction(+ : sum)
        for (int64_t i = 0; i < count; i++) {
            least = values[i] < least ? values[i] : least;
            most = values[i] > most ? values[i] : most;
            sum += fabsf(values[i]);
        }
    } else {
        const uint16_t *values = sample;
#pragma omp simd reduction(min : least) reduction(max : most) reduction(+ : sum)
        for (int64_t i = 0; i < count; i++) {
            float value = values[i];
            least = value < least ? value : least;
            most = value > most ? value : most;
            sum += value;
        }
    }
    range->least = least < range->least ? least : range->least;
    range->most = most > range->most ? most : range->most;
    range->magnitude += sum;
    return isfinite(sum);
}

static bool scan_samples(InputStats *stats, void *sample, const Samples *samples, Error *err)
{
    Shape shape = samples->shape;
    int64_t bytes = shape_bytes(shape);
    ValueRange range = {INFINITY, -INFINITY, 0};
    for (LoadArgs args = {0}; args.index < samples->count; args.index++) {
        if (!samples->source->load(sample, samples, args, err))
            return false;
        bool is_sound = shape.type == TYPE_U8 || widen_range(&range, sample, shape);
        if (!is_sound && !sample_check_finite(sample, shape, args.index, err))
            return false;
        stats->fingerprint = XXH3_64bits_withSeed(sample, bytes, stats->fingerprint);
        if (samples->keys)
            samples->keys[args.index] = XXH3_64bits(sample, bytes);
    }
    range.magnitude /= (double)samples->count * (double)shape_elements(shape);
    if (shape.type != TYPE_U8)
        stats->range = range;
    return true;
}

static bool compute_stats(void *subject, Error *err)
{
    Samples *samples = subject;
    int64_t bytes = shape_bytes(samples->shape);
    void *sample = malloc(bytes);
    if (!sample)
        return fail_memory(err, "no memory for a sample of %s", bytes_text(bytes).text);
    bool scanned = scan_samples(&samples->stats, sample, samples, err);
    free(sample);
    return scanned || file_ref_fail(err, samples->inputs_from);
}

bool samples_need_keys(const OpenArgs *args)
{
    const HostShared *host_shared = args->request.host_shared;
    return args->split == SPLIT_TRAIN && data_joins_copies(args->settings) &&
           (!host_shared || host_shared->works);
}

bool samples_scan(Samples *samples, const OpenArgs *args, Error *err)
{
    if (samples_need_keys(args) && !(samples->keys = calloc(samples->count, sizeof(uint64_t))))
        return fail_memory(err, "no memory to compare %" PRId64 " samples", samples->count);
    return host_shared_compute(&samples->stats, sizeof samples->stats, args->request.host_shared,
                               compute_stats, samples, err);
}

void samples_close(Samples *samples)
{
    if (samples->state && samples->source->close)
        samples->source->close(samples->state);
    free(samples->labels);
    free(samples->values);
    free(samples->groups.of_sample);
    free(samples->keys);
    if (samples->rows)
        rows_release(samples->rows);
    arena_free(&samples->arena);
}

bool class_name_check(const char *name, Error *err)
{
    size_t size = strlen(name);
    return utf8_valid_bytes((Bytes){name, size}) == size ||
           refuse(err, "the class name %s is not UTF-8; rename it", name);
}
