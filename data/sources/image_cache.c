/* A cache's name comes from its recipe and the images' folder, so that a new cache of changed files
 * takes the place of the stale one. */
#include "data/sources/image_cache.h"

#include "data/cache.h"
#include "data/read_guard.h"
#include "data/sources/image_cache_file.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

typedef struct ImageCacheSite {
    const CacheRecipe *recipe;
    const char *folder, *path;
    Arena *arena;
    uint64_t key;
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
    MappedFile file;
    bool current = map_if_current(&file, subject);
    file_unmap(&file);
    return current;
}

static bool write_images(FILE *file, const char *partial, void *subject, Error *err)
{
    (void)partial;
    const ImageCacheSite *site = subject;
    return image_cache_write(fileno(file), site->recipe, site->key, err) ||
           fail_within(err, "%s", site->path);
}

static bool refresh(uint64_t *key, void *subject, Error *err)
{
    ImageCacheSite *site = subject;
    *key = site->key = key_of(site->recipe);
    CacheBuild job = {site->folder, site->path, is_current, write_images, site};
    return cache_refresh(&job, site->arena, err);
}

bool image_cache_open(ImageCache *cache, const char *folder, CacheRecipe recipe,
                      const DataRequest *request, Error *err)
{
    cache->recipe = recipe;
    const char *root = recipe.images->root;
    uint64_t name = XXH3_64bits_withSeed(root, strlen(root), hash_recipe(&recipe));
    Arena arena = {0};
    const char *path = arena_format(&arena, "%s/%016" PRIx64 ".images", folder, name);
    ImageCacheSite site = {&recipe, folder, path, .arena = &arena};
    bool opened = host_shared_obtain_hash(&site.key, request->host_shared, refresh, &site, err);
    if (opened && !map_if_current(&cache->file, &site))
        opened = fail(err, "%s was replaced or cannot be mapped; start the run again", path);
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
