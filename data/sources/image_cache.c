/* A cache's name comes from its recipe and the images' folder, so that a new cache of changed files
 * takes the place of the stale one. The file is in the host's byte order: a header, an entry for
 * each image, and their pixels. */
#include "data/sources/image_cache.h"

#include "base/os/parallel_for.h"
#include "base/os/system.h"
#include "data/cache.h"
#include "data/read_guard.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

/* Raise it when the layout or the pixels of a decoded image change. */
enum { CACHE_VERSION = 1 };
enum { PIXEL_ALIGNMENT = 8 };

typedef struct CacheHeader {
    uint64_t key; /* of the recipe, and of the files' names, sizes and times */
    uint64_t entries_hash;
    int64_t file_bytes;
} CacheHeader;

/* For a damaged image the sizes are 0, and the offset is that of the error's message. */
typedef struct CacheEntry {
    int64_t offset;
    ImageSize picture;
    ImageSize kept;
} CacheEntry;

typedef struct ImageCacheSite {
    const CacheRecipe *recipe;
    const char *folder, *path;
    Arena *arena;
    uint64_t key;
} ImageCacheSite;

static uint64_t hash_recipe(const CacheRecipe *recipe)
{
    const ResizePolicy *policy = &recipe->policy;
    const int64_t *dims = policy->sample.dims;
    int64_t whole[] = {CACHE_VERSION,  policy->sample.type,  dims[0], dims[1], dims[2],
                       policy->resize, policy->interpolation};
    double real[] = {policy->crop_fraction, recipe->crop_area};
    return XXH3_64bits_withSeed(real, sizeof real, XXH3_64bits(whole, sizeof whole));
}

static uint64_t key_of(const CacheRecipe *recipe)
{
    const ImageList *images = recipe->images;
    uint64_t reading[] = {recipe->policy.bit_depth, images->only_jpeg_and_png,
                          images->pack ? images->pack->key : 0};
    uint64_t key = XXH3_64bits_withSeed(reading, sizeof reading,
                                        hash_recipe(recipe) ^ image_list_hash(images));
    for (int64_t i = 0; i < images->count; i++) {
        FileVersion file = image_list_version(images, i);
        int64_t facts[] = {file.size, file.modified / NANOSECONDS, file.modified % NANOSECONDS,
                           file.mode};
        key = XXH3_64bits_withSeed(facts, sizeof facts, key);
    }
    return key;
}

static const CacheEntry *entries_of(const MappedFile *file)
{
    return (const CacheEntry *)(file->bytes + sizeof(CacheHeader));
}

static bool map_if_current(MappedFile *file, const ImageCacheSite *site)
{
    if (!file_map(file, site->path, &(Error){0}))
        return false;
    const CacheHeader *header = (const CacheHeader *)file->bytes;
    size_t table_bytes = site->recipe->images->count * sizeof(CacheEntry);
    if (file->size >= sizeof *header + table_bytes && header->key == site->key &&
        header->file_bytes == (int64_t)file->size &&
        header->entries_hash == XXH3_64bits(entries_of(file), table_bytes))
        return true;
    file_unmap(file);
    return false;
}

static bool is_current(void *subject)
{
    ScopedFile file = {0};
    return map_if_current(&file, subject);
}

/* Threads take images in turn and append them as they finish, so the order of the pixels in the
 * file varies, and what an entry leads to does not. */
typedef struct ImageCacheWriter {
    const CacheRecipe *recipe;
    int descriptor;
    CacheEntry *entries;
    _Atomic int64_t next_image;
    _Atomic int64_t end;
    atomic_bool failed;
    Error *err; /* belongs to the thread that fails first */
} ImageCacheWriter;

static bool fail_writing(Error *err)
{
    return fail(err, "cannot write it: %s; make room, or name another folder", strerror(errno));
}

static bool write_at(int descriptor, Bytes bytes, int64_t offset, Error *err)
{
    for (size_t done = 0; done < bytes.size;) {
        ssize_t written = pwrite(descriptor, (const char *)bytes.data + done, bytes.size - done,
                                 offset + (int64_t)done);
        if (written < 0 && errno == EINTR)
            continue;
        if (written < 0)
            return fail_writing(err);
        done += written;
    }
    return true;
}

static ImageSize shrunken_size(const CacheRecipe *recipe, ImageSize picture)
{
    ResizeGeometry plain = resize_geometry(&recipe->policy, picture, NULL);
    double for_plain =
        fmax((double)plain.rows.count / plain.height, (double)plain.columns.count / plain.width);
    double for_crops = sqrt(recipe->crop_area / (double)(picture.height * picture.width));
    double factor = fmin(fmax(for_plain, for_crops), 1);
    return (ImageSize){(int64_t)ceil((double)picture.height * factor),
                       (int64_t)ceil((double)picture.width * factor)};
}

static bool decode(Bytes *pixels, CacheEntry *entry, const CacheRecipe *recipe, int64_t index,
                   Workspace *workspace, Error *err)
{
    Bytes file;
    ImageSize picture;
    if (!image_list_read(&file, recipe->images, index, workspace, err) ||
        !image_measure(&picture, &workspace->images, file, err))
        return false;
    ResizePolicy policy = recipe->policy;
    if (recipe->crop_area > 0) {
        ImageSize kept = shrunken_size(recipe, picture);
        policy = (ResizePolicy){
            SHAPE(policy.sample.type, kept.height, kept.width, policy.sample.dims[2]),
            RESIZE_STRETCH, 1, policy.interpolation, policy.bit_depth};
    }
    ResizeGeometry geometry = resize_geometry(&policy, picture, NULL);
    if (!scratch_reserve(&workspace->pixels, shape_bytes(policy.sample), err) ||
        !image_render(workspace->pixels.data, policy.sample, &workspace->images, file,
                      policy.bit_depth, &geometry, err))
        return false;
    *pixels = (Bytes){workspace->pixels.data, shape_bytes(policy.sample)};
    *entry =
        (CacheEntry){.picture = picture, .kept = {policy.sample.dims[0], policy.sample.dims[1]}};
    return true;
}

static bool add_image(ImageCacheWriter *writer, int64_t index, Workspace *workspace, Error *err)
{
    CacheEntry *entry = &writer->entries[index];
    Bytes bytes;
    bool decoded = decode(&bytes, entry, writer->recipe, index, workspace, err);
    if (!image_list_check_unchanged(writer->recipe->images, index,
                                    decoded ? &workspace->file_version : NULL, err))
        return false;
    if (!decoded) {
        if (err->kind != ERROR_INPUT)
            return fail_within(err, "%s", image_list_path(writer->recipe->images, index).text);
        bytes = (Bytes){err->message, strlen(err->message) + 1};
    }
    entry->offset = atomic_fetch_add(&writer->end, round_up((int64_t)bytes.size, PIXEL_ALIGNMENT));
    return write_at(writer->descriptor, bytes, entry->offset, err);
}

static void *add_images(void *argument)
{
    ImageCacheWriter *writer = argument;
    Workspace workspace = {0};
    Error error;
    bool well = true;
    while (well && !atomic_load(&writer->failed)) {
        int64_t index = atomic_fetch_add(&writer->next_image, 1);
        if (index >= writer->recipe->images->count)
            break;
        well = add_image(writer, index, &workspace, &error);
    }
    if (!well && !atomic_exchange(&writer->failed, true))
        *writer->err = error;
    workspace_release(&workspace);
    return NULL;
}

/* Decodes on all cores. The header is written last. */
static bool write_images(FILE *file, const char *partial, void *subject, Error *err)
{
    (void)partial;
    const ImageCacheSite *site = subject;
    const CacheRecipe *recipe = site->recipe;
    int descriptor = fileno(file);
    size_t table_bytes = recipe->images->count * sizeof(CacheEntry);
    ImageCacheWriter writer = {.recipe = recipe,
                               .descriptor = descriptor,
                               .entries = calloc(1, table_bytes),
                               .end = (int64_t)(sizeof(CacheHeader) + table_bytes),
                               .err = err};
    if (!writer.entries)
        return fail_memory(err, "no memory for its table");
    parallel_for(system_cores(), add_images, &writer);
    bool written =
        !atomic_load(&writer.failed) &&
        write_at(descriptor, (Bytes){writer.entries, table_bytes}, sizeof(CacheHeader), err);
    CacheHeader header = {site->key, XXH3_64bits(writer.entries, table_bytes),
                          atomic_load(&writer.end)};
    free(writer.entries);
    if (written && ftruncate(descriptor, header.file_bytes) != 0)
        written = fail_writing(err);
    written = written && write_at(descriptor, (Bytes){&header, sizeof header}, 0, err);
    return written || fail_within(err, "%s", site->path);
}

static bool refresh(void *subject, Error *err)
{
    ImageCacheSite *site = subject;
    site->key = key_of(site->recipe);
    CacheBuild job = {site->folder, site->path, is_current, write_images, site};
    return cache_refresh(&job, site->arena, err);
}

bool image_cache_open(ImageCache *cache, const char *folder, CacheRecipe recipe,
                      const DataRequest *request, Error *err)
{
    cache->recipe = recipe;
    const char *root = recipe.images->root;
    uint64_t name = root ? XXH3_64bits_withSeed(root, strlen(root), hash_recipe(&recipe))
                         : hash_recipe(&recipe) ^ image_list_hash(recipe.images);
    ScratchArena arena = {0};
    const char *path = arena_format(&arena, "%s/%016" PRIx64 ".images", folder, name);
    ImageCacheSite site = {&recipe, folder, path, .arena = &arena};
    bool opened =
        host_shared_compute(&site.key, sizeof site.key, request->host_shared, refresh, &site, err);
    if (opened && !map_if_current(&cache->file, &site))
        opened = fail(err, "%s was replaced or cannot be mapped; start the run again", path);
    if (opened)
        cache->source = data_files_add_cache(request->files, path);
    return opened;
}

bool image_cache_check(const ImageCache *cache, int64_t index, Error *err)
{
    read_guard_note(cache->source);
    const CacheEntry *entry = &entries_of(&cache->file)[index];
    int longest = (int)smaller((int64_t)cache->file.size - entry->offset, sizeof err->message);
    return entry->kept.height > 0 ||
           refuse(err, "%.*s", longest, (const char *)cache->file.bytes + entry->offset);
}

bool image_cache_load(void *sample, const ImageCache *cache, int64_t index, const RandomCrop *crop,
                      Workspace *workspace, Error *err)
{
    if (!image_cache_check(cache, index, err))
        return false;
    const CacheEntry *entry = &entries_of(&cache->file)[index];
    const uint8_t *pixels = cache->file.bytes + entry->offset;
    const ResizePolicy *policy = &cache->recipe.policy;
    if (cache->recipe.crop_area == 0) {
        memcpy(sample, pixels, shape_bytes(policy->sample));
        return true;
    }
    /* The geometry is chosen on the original, so that it is the one that no cache would give. */
    ResizeGeometry geometry = resize_geometry(policy, entry->picture, crop);
    double down = (double)entry->kept.height / (double)entry->picture.height;
    double across = (double)entry->kept.width / (double)entry->picture.width;
    geometry.top *= down;
    geometry.height *= down;
    geometry.left *= across;
    geometry.width *= across;
    return image_resample(sample, policy->sample, &workspace->images, pixels, entry->kept,
                          &geometry, err);
}
