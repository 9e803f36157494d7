/* A cache's name comes from its recipe and the images' folder, so that a new cache of changed files
 * takes the place of the stale one. Jobs that still map the old one keep it until they end. */
#include "data/sources/image_cache.h"

#include "base/arena.h"
#include "base/os/extensions.h"
#include "data/read_guard.h"
#include "data/sources/image_cache_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

typedef struct ImageCacheSite {
    const CacheRecipe *recipe;
    const char *folder;
    const char *path;
    const char *partial;
    const char *lock;
} ImageCacheSite;

static uint64_t hash_recipe(const CacheRecipe *recipe)
{
    const ResizePolicy *fit = &recipe->fit;
    const int64_t *dims = fit->sample.dims;
    int64_t whole[] = {CACHE_VERSION, fit->sample.type, dims[0],           dims[1],
                       dims[2],       fit->resize,      fit->interpolation};
    double real[] = {fit->crop_fraction, recipe->crop_area};
    return XXH3_64bits_withSeed(real, sizeof real, XXH3_64bits(whole, sizeof whole));
}

static uint64_t key_of(const CacheRecipe *recipe)
{
    uint64_t key = hash_recipe(recipe) ^ image_list_hash(recipe->images);
    for (int64_t i = 0; i < recipe->images->count; i++) {
        FileVersion file = image_list_version(recipe->images, i);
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

static bool map_if_current(MappedFile *file, const ImageCacheSite *site, uint64_t key)
{
    if (!file_map(file, site->path, &(Error){0}))
        return false;
    const CacheHeader *header = (const CacheHeader *)file->bytes;
    size_t table_bytes = site->recipe->images->count * sizeof(CacheEntry);
    if (file->size >= sizeof *header + table_bytes && header->key == key &&
        header->file_bytes == (int64_t)file->size &&
        header->entries_hash == XXH3_64bits(entries_of(file), table_bytes))
        return true;
    file_unmap(file);
    return false;
}

static bool is_current(const ImageCacheSite *site, uint64_t key)
{
    MappedFile file;
    bool current = map_if_current(&file, site, key);
    file_unmap(&file);
    return current;
}

static bool refuse_folder(const char *verb, Error *err)
{
    return refuse(err, "cannot %s it: %s; name another folder", verb, strerror(errno));
}

static bool build(const ImageCacheSite *site, uint64_t key, Error *err)
{
    unlink(site->partial); /* of a job that was killed */
    int descriptor = open(site->partial, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return refuse_folder("create", err);
    bool built = image_cache_write(descriptor, site->recipe, key, err) &&
                 (rename(site->partial, site->path) == 0 || refuse_folder("replace", err));
    close(descriptor);
    if (!built)
        unlink(site->partial);
    return built;
}

/* A second job waits for the first, and then finds the work done. */
static bool build_alone(const ImageCacheSite *site, uint64_t key, Error *err)
{
    int lock = open(site->lock, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (lock < 0)
        return refuse_folder("create", err);
    bool built = (file_lock(lock, true) || refuse_folder("lock", err)) &&
                 (is_current(site, key) || build(site, key, err));
    close(lock);
    return built;
}

static bool refresh(uint64_t *key, void *subject, Error *err)
{
    const ImageCacheSite *site = subject;
    *key = key_of(site->recipe);
    return is_current(site, *key) ||
           (folder_make(site->folder, err) &&
            (build_alone(site, *key, err) || fail_within(err, "%s", site->path)));
}

bool image_cache_open(ImageCache *cache, const char *folder, CacheRecipe recipe,
                      const DataRequest *request, Error *err)
{
    cache->recipe = recipe;
    const char *root = recipe.images->root;
    uint64_t name = XXH3_64bits_withSeed(root, strlen(root), hash_recipe(&recipe));
    Arena arena = {0};
    const char *path = arena_format(&arena, "%s/%016" PRIx64 ".images", folder, name);
    ImageCacheSite site = {&recipe, folder, path, arena_format(&arena, "%s.partial", path),
                           arena_format(&arena, "%s.lock", path)};
    uint64_t key;
    bool opened = host_shared_obtain_hash(&key, request->host_shared, refresh, &site, err) &&
                  (map_if_current(&cache->file, &site, key) ||
                   fail(err, "%s was replaced or cannot be mapped; start the run again", path));
    if (opened)
        cache->source = data_files_add_cache(request->files, path);
    arena_free(&arena);
    return opened;
}

void image_cache_close(ImageCache *cache)
{
    file_unmap(&cache->file);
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
    const ResizePolicy *fit = &cache->recipe.fit;
    if (cache->recipe.crop_area == 0) {
        memcpy(sample, pixels, shape_bytes(fit->sample));
        return true;
    }
    /* The framing is chosen on the original, so that it is the one that no cache would give. */
    Framing framing = fit_framing(fit, entry->picture, crop);
    double down = (double)entry->kept.height / (double)entry->picture.height;
    double across = (double)entry->kept.width / (double)entry->picture.width;
    framing.top *= down;
    framing.height *= down;
    framing.left *= across;
    framing.width *= across;
    return image_resample(sample, fit->sample, workspace->images, pixels, entry->kept, &framing,
                          err);
}
