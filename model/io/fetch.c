#include "model/io/fetch.h"

#include "base/hub/repository.h"
#include "model/io/config.h"
#include "model/io/image_config.h"
#include "model/io/preprocessor.h"

static bool fetch_object(json_t **object, HubRepository *repository, const char *name, Error *err)
{
    bool is_present;
    if (!hub_fetch(&is_present, repository, name, err))
        return false;
    ScratchArena arena = {0};
    return config_read(object, is_present ? hub_snapshot(&arena, repository) : NULL, name, err);
}

static bool is_of_language(const json_t *config)
{
    return json_object_get(config, "model_type") && json_object_get(config, "vocab_size") &&
           !json_object_get(config, "vision_config");
}

/* A fault of the index itself is left to its reader. */
static bool fetch_shards(HubRepository *repository, json_t *index, Error *err)
{
    json_t *map = json_object_get(index, "weight_map");
    for (void *at = json_object_iter(map); at; at = json_object_iter_next(map, at)) {
        const char *name = json_string_value(json_object_iter_value(at));
        bool is_present = true;
        if (name && !hub_fetch(&is_present, repository, name, err))
            return false;
        if (!is_present) {
            hub_explain_absence(err, repository, name);
            return false;
        }
    }
    return true;
}

static bool fetch_tensors(HubRepository *repository, Error *err)
{
    bool is_whole;
    json_auto_t *index = NULL;
    if (!hub_fetch(&is_whole, repository, FILE_WEIGHTS, err) ||
        (!is_whole && !fetch_object(&index, repository, FILE_WEIGHTS_INDEX, err)))
        return false;
    if (!is_whole && !index) {
        hub_explain_absence(err, repository,
                            FILE_WEIGHTS "; pickles are not read, so name a model "
                                         "or a revision that has safetensors");
        return false;
    }
    if (!fetch_shards(repository, index, err))
        return false;
    hub_remember(repository);
    return true;
}

static bool fetch(Path *weights, bool only_describes, Arena *arena, Error *err)
{
    if (!hub_is_reference(weights->text))
        return true;
    ScopedRepository repository = {0};
    json_auto_t *config = NULL;
    if (!hub_open(&repository, weights->text, err) ||
        !fetch_object(&config, &repository, FILE_CONFIG, err))
        return false;
    if (is_of_language(config) && !only_describes &&
        !hub_fetch_optional(&repository, FILE_GENERATION_CONFIG, err))
        return false;
    if (image_config_has_type(json_text_at(config, "model_type")) &&
        !hub_fetch_optional(&repository, FILE_PREPROCESSOR, err))
        return false;
    bool needs_tensors = !only_describes || !is_of_language(config);
    if (needs_tensors && !fetch_tensors(&repository, err))
        return false;
    weights->text = hub_snapshot(arena, &repository);
    return true;
}

bool weights_fetch(Path *weights, Arena *arena, Error *err)
{
    return fetch(weights, false, arena, err);
}

bool weights_fetch_description(Path *weights, Arena *arena, Error *err)
{
    return fetch(weights, true, arena, err);
}
