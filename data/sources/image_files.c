#include "data/sources/image_files.h"

#include "base/os/parallel_for.h"
#include "base/os/system.h"
#include "data/sources/bit_depth.h"
#include "data/sources/image_scan.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <unistd.h>
#include <xxhash.h>

enum { PROBED_FILES = 4096, PROBED_BYTES = 16 * 1024, INSPECTED_FILES = 128 };

bool image_files_check_settings(const DataSettings *settings, Error *err)
{
    return settings->channels == 1 || settings->channels == 3 ||
           settings_refuse(err, &settings->origin, "channels",
                           "images are read as grey or as RGB; give 1 or 3");
}

/* Adds a file's size, start and end. One that cannot be read is for loading to report. */
static uint64_t probe(uint64_t hash, const char *path)
{
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return hash;
    int64_t size = lseek(descriptor, 0, SEEK_END);
    hash = XXH3_64bits_withSeed(&size, sizeof size, hash);
    int64_t starts[] = {0, larger(size - PROBED_BYTES, PROBED_BYTES)};
    for (int i = 0; i < COUNT_OF(starts) && starts[i] < size; i++) {
        uint8_t bytes[PROBED_BYTES];
        ssize_t got = pread(descriptor, bytes, sizeof bytes, starts[i]);
        hash = XXH3_64bits_withSeed(bytes, larger(got, 0), hash);
    }
    close(descriptor);
    return hash;
}

/* Times are left out, so that copies on other hosts agree. */
static bool add_contents(void *subject, Error *err)
{
    (void)err;
    Samples *samples = subject;
    const ImageList *images = &((const ImageFiles *)samples->state)->images;
    uint64_t *hash = &samples->stats.fingerprint;
    int64_t probes = images->pack ? 0 : smaller(images->count, PROBED_FILES);
    for (int64_t i = 0; i < probes; i++)
        *hash = probe(*hash, image_list_path(images, i * images->count / probes).text);
    return true;
}

typedef struct DepthFinding {
    bool is_wide;
    int32_t peak;
} DepthFinding;

/* Threads take the chosen files in turn. Only a full range ends that early, so what is found does
 * not depend on their order. */
typedef struct Inspection {
    const ImageList *images;
    bool wants_peak;
    int count;
    int64_t chosen[INSPECTED_FILES];
    DepthFinding findings[INSPECTED_FILES];
    DepthFinding result;
    atomic_int next;
    atomic_bool is_settled, failed;
    Error *err; /* belongs to the thread that fails first */
} Inspection;

static bool may_be_wide(const ImageList *images, int64_t index)
{
    ImageKind kind = image_kind_by_name(image_list_name(images, index));
    return kind != IMAGE_JPEG && kind != IMAGE_WEBP;
}

static void choose_files(Inspection *inspection)
{
    const ImageList *images = inspection->images;
    int64_t candidates = 0;
    for (int64_t i = 0; i < images->count; i++)
        candidates += may_be_wide(images, i);
    int count = inspection->count = (int)smaller(candidates, INSPECTED_FILES);
    int64_t seen = 0;
    for (int64_t i = 0, taken = 0; taken < count; i++)
        if (may_be_wide(images, i) && seen++ == taken * candidates / count)
            inspection->chosen[taken++] = i;
}

/* Damage is for loading to report. */
static void inspect_file(Inspection *inspection, int turn, Workspace *workspace)
{
    DepthFinding *found = &inspection->findings[turn];
    int64_t index = inspection->chosen[turn];
    Bytes file;
    Error error;
    bool is_read = image_list_read(&file, inspection->images, index, workspace, &error) &&
                   image_inspect(&found->is_wide, inspection->wants_peak ? &found->peak : NULL,
                                 &workspace->images, file, &error);
    if (!is_read && error.kind != ERROR_INPUT && !atomic_exchange(&inspection->failed, true)) {
        error_prefix(&error, "%s", image_list_path(inspection->images, index).text);
        *inspection->err = error;
    }
    if (inspection->wants_peak ? bit_depth_is_full(found->peak) : found->is_wide)
        atomic_store(&inspection->is_settled, true);
}

static void *inspect_files(void *argument)
{
    Inspection *inspection = argument;
    Workspace workspace = {0};
    while (!atomic_load(&inspection->is_settled)) {
        int turn = atomic_fetch_add(&inspection->next, 1);
        if (turn >= inspection->count)
            break;
        inspect_file(inspection, turn, &workspace);
    }
    workspace_release(&workspace);
    return NULL;
}

static bool inspect(void *subject, Error *err)
{
    enum { MOST_THREADS = 16 }; /* each holds a whole image */
    Inspection *inspection = subject;
    inspection->err = err;
    choose_files(inspection);
    parallel_for((int)smaller(smaller(system_cores(), MOST_THREADS), larger(inspection->count, 1)),
                 inspect_files, inspection);
    DepthFinding *result = &inspection->result;
    for (int i = 0; i < inspection->count; i++) {
        result->is_wide |= inspection->findings[i].is_wide;
        result->peak = (int32_t)larger(result->peak, inspection->findings[i].peak);
    }
    return !atomic_load(&inspection->failed);
}

/* The other splits take the training set's type. */
static bool choose_shape(Samples *samples, const OpenArgs *args, bool is_wide, Error *err)
{
    const ImageList *images = &((const ImageFiles *)samples->state)->images;
    int known = bit_depth_known(args);
    Inspection inspection = {images, .wants_peak = !known};
    bool knows_type = is_wide || args->train || images->only_jpeg_and_png;
    if ((!known || !knows_type) &&
        !host_shared_compute(&inspection.result, sizeof inspection.result,
                             args->request.host_shared, inspect, &inspection, err))
        return false;
    samples->bit_depth = known ? known : bit_depth_choose(args, inspection.result.peak);
    DataType type = is_wide || inspection.result.is_wide ? TYPE_U16 : TYPE_U8;
    const DataSettings *settings = args->settings;
    samples->shape = SHAPE(args->train ? args->train->shape.type : type, settings->size.height,
                           settings->size.width, settings->channels);
    return true;
}

static bool blame_image(const ImageFiles *files, int64_t index, Error *err)
{
    return fail_within(err, "%s", image_list_path(&files->images, index).text);
}

static bool open_cache(Samples *samples, ImageFiles *files, const OpenArgs *args, Error *err)
{
    const DataSettings *settings = args->settings;
    const ResizedCrop *crop = args->train ? NULL : resized_crop_leading(settings->augment);
    double area = crop ? resized_crop_area(crop, samples->shape) : 0;
    if (!image_cache_open(&files->cache, settings->cache.text,
                          (CacheRecipe){&files->images, files->policy, area}, &args->request, err))
        return data_fail_at(settings, "cache", err);
    /* Crops of shrunken pictures are other pixels than crops of the originals. */
    if (crop)
        samples->stats.fingerprint =
            XXH3_64bits_withSeed(&area, sizeof area, samples->stats.fingerprint);
    for (int64_t i = 0; settings->on_error == ON_ERROR_STOP && i < samples->count; i++) {
        if (!image_cache_check(&files->cache, i, err)) {
            error_append(err, DAMAGE_REMEDY);
            blame_image(files, i, err);
            return settings_fail(err, &args->files->origin, NULL);
        }
    }
    return true;
}

bool image_files_open(Samples *samples, const OpenArgs *args, bool is_wide, Error *err)
{
    ImageFiles *files = samples->state;
    uint64_t *fingerprint = &samples->stats.fingerprint;
    if (!image_list_check_module(&files->images, err) ||
        !host_shared_compute(fingerprint, sizeof *fingerprint, args->request.host_shared,
                             add_contents, samples, err) ||
        !choose_shape(samples, args, is_wide, err))
        return file_ref_fail(err, samples->inputs_from);
    if (samples_need_keys(args) && !image_files_find_keys(samples, args, err))
        return file_ref_fail(err, samples->inputs_from);
    files->policy = resize_policy_of(args->settings, samples->shape);
    files->policy.bit_depth = samples->bit_depth;
    return !args->settings->cache.text || open_cache(samples, files, args, err);
}

bool image_files_load(void *sample, const Samples *samples, LoadArgs args, Error *err)
{
    const ImageFiles *files = samples->state;
    Bytes file;
    bool loaded;
    if (files->cache.file.size)
        loaded =
            image_cache_load(sample, &files->cache, args.index, args.crop, args.workspace, err);
    else
        loaded = image_list_read(&file, &files->images, args.index, args.workspace, err) &&
                 resize_image(sample, &files->policy, file, args.crop, args.workspace, err);
    return loaded || blame_image(files, args.index, err);
}

DataFile image_files_file_of(Arena *arena, const Samples *samples, int64_t index)
{
    const ImageList *images = &((const ImageFiles *)samples->state)->images;
    if (images->pack)
        return *images->pack->source;
    return (DataFile){.path = arena_format(arena, "%s", image_list_path(images, index).text),
                      .version = image_list_version(images, index)};
}

bool image_files_check_unchanged(const Samples *samples, LoadArgs args, bool loaded, Error *err)
{
    const ImageFiles *files = samples->state;
    const FileVersion *seen = loaded ? &args.workspace->file_version : NULL;
    return files->cache.file.size ||
           image_list_check_unchanged(&files->images, args.index, seen, err);
}

void image_files_close(void *state)
{
    ImageFiles *files = state;
    file_unmap(&files->cache.file);
    image_list_release(&files->images);
}
