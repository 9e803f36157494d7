/* Sharded safetensors: a JSON index whose weight_map names the file that holds each tensor. */
#include "base/config/text_file.h"
#include "base/words.h"
#include "model/io/safetensors.h"

#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { MAX_SHARDS = 4096 };

bool safetensors_is_index(const char *path)
{
    return strcmp(path_suffix(path), ".json") == 0;
}

/* Adds each file of the map to `files` as a key, once. */
static bool list_files(json_t *files, json_t *map, Error *err)
{
    if (!json_object_size(map))
        return refuse(err, "it has no weight_map; name a safetensors file, or the folder of one");
    for (void *at = json_object_iter(map); at; at = json_object_iter_next(map, at)) {
        const char *file = json_string_value(json_object_iter_value(at));
        if (!file || strchr(file, '/'))
            return refuse(err, "its weight_map must name a file of the same folder for %s",
                          word_quoted(json_object_iter_key(at)).text);
        json_object_set_new(files, file, json_null());
    }
    if (json_object_size(files) > MAX_SHARDS)
        return refuse(err, "it names more files than the limit of %d", MAX_SHARDS);
    return true;
}

static bool add_shard(Safetensors *stored, const char *path, Error *err)
{
    int number = stored->shard_count;
    Safetensors *shard = &stored->shards[number];
    if (!safetensors_open_file(shard, path, err))
        return false;
    stored->shard_count++;
    json_t *tensors = shard->tensors;
    for (void *at = json_object_iter(tensors); at; at = json_object_iter_next(tensors, at)) {
        const char *name = json_object_iter_key(at);
        if (json_object_get(stored->tensors, name))
            return refuse(err, "two of its files hold %s; save the model again, in an empty folder",
                          word_quoted(name).text);
        json_object_set_new(json_object_iter_value(at), SHARD_KEY, json_integer(number));
        json_object_set(stored->tensors, name, json_object_iter_value(at));
    }
    return true;
}

static bool open_shards(Safetensors *stored, json_t *files, const char *folder, Arena *arena,
                        Error *err)
{
    stored->tensors = json_object();
    stored->shards = calloc(json_object_size(files), sizeof *stored->shards);
    if (!stored->shards)
        return fail_memory(err, "no memory to open its files");
    for (void *at = json_object_iter(files); at; at = json_object_iter_next(files, at))
        if (!add_shard(stored, arena_format(arena, "%s/%s", folder, json_object_iter_key(at)), err))
            return false;
    stored->metadata = json_incref(stored->shards[0].metadata);
    return true;
}

static bool check_complete(const Safetensors *stored, json_t *map, Error *err)
{
    for (void *at = json_object_iter(map); at; at = json_object_iter_next(map, at))
        if (!json_object_get(stored->tensors, json_object_iter_key(at)))
            return refuse(err, "it lists %s in %s, which lacks it; copy the whole folder again",
                          word_quoted(json_object_iter_key(at)).text,
                          json_string_value(json_object_iter_value(at)));
    return true;
}

bool safetensors_open_index(Safetensors *stored, const char *path, Error *err)
{
    *stored = (Safetensors){0};
    ScratchArena arena = {0};
    json_auto_t *index = NULL;
    json_auto_t *files = json_object();
    if (!text_file_read_object(&index, NULL, &arena, path, err))
        return false;
    json_t *map = json_object_get(index, "weight_map");
    const char *folder = dirname(arena_format(&arena, "%s", path));
    if (list_files(files, map, err) && open_shards(stored, files, folder, &arena, err) &&
        check_complete(stored, map, err))
        return true;
    safetensors_close(stored);
    return fail_within(err, "%s", path);
}

uint64_t safetensors_fingerprint(const char *path)
{
    if (!safetensors_is_index(path))
        return file_fingerprint(path);
    Safetensors stored = {0};
    if (!safetensors_open_index(&stored, path, &(Error){0}))
        return 0;
    /* A sum, since the order of an index's entries means nothing. */
    uint64_t fingerprint = 0;
    for (int i = 0; i < stored.shard_count; i++)
        fingerprint += XXH3_64bits(stored.shards[i].file.bytes, stored.shards[i].file.size);
    safetensors_close(&stored);
    return fingerprint;
}
