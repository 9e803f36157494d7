#include "model/io/weights.h"

#include <fnmatch.h>
#include <stdlib.h>

enum { UNUSED_NAMES_LISTED = 8 };

/* What state dicts hold beside weights. */
static const char *const buffers[] = {
    "*.num_batches_tracked",
    "*.attn.bias", /* GPT-2's causal mask, and the score of what it hides */
    "*.attn.masked_bias",
    "*.rotary_emb.inv_freq",
    "*embeddings.position_ids",
    "*embeddings.token_type_ids",
    "n_averaged", /* of PyTorch's AveragedModel */
    "*total_ops", /* left by the profiler thop */
    "*total_params",
    "optimizer.*", /* of our checkpoints */
    "checksum",
};

static bool check_tied(const Safetensors *stored, const char *name, const char *tied_name,
                       Shape shape, Error *err)
{
    int64_t count = shape_elements(shape);
    float *both = malloc(2 * count * sizeof *both);
    if (!both)
        return fail_memory(err, "no memory to read %s", tied_name);
    bool tied = safetensors_read(both, stored, name, shape, err) &&
                safetensors_read(both + count, stored, tied_name, shape, err);
    if (tied && memcmp(both, both + count, count * sizeof *both) != 0)
        tied =
            refuse(err, "%s differs from %s, and Lockstep's model ties the two", tied_name, name);
    free(both);
    return tied;
}

/* Leaves each tied tensor in the file's list once, under the weight's own name. */
static bool merge_tied_names(Safetensors *stored, const Model *model, Naming naming, Error *err)
{
    for (int w = 0; w < model->weight_count; w++) {
        const Weight *weight = &model->weights[w];
        json_t *entry =
            weight->tied_name ? json_object_get(stored->tensors, weight->tied_name) : NULL;
        if (!entry)
            continue;
        const char *name = naming_apply(naming, weight);
        if (json_object_get(stored->tensors, name) &&
            !check_tied(stored, name, weight->tied_name, weight->shape, err))
            return false;
        json_object_set(stored->tensors, name, entry);
        json_object_del(stored->tensors, weight->tied_name);
    }
    return true;
}

bool weights_match_names(Naming *naming, Safetensors *stored, const Model *model, Error *err)
{
    /* Goes by the first weight that the file has under either name, other than a tied one. */
    *naming = (Naming){0};
    for (int w = 0; w < model->weight_count && !naming->mapped; w++) {
        const Weight *weight = &model->weights[w];
        if (weight->tied_name)
            continue;
        if (json_object_get(stored->tensors, weight->name))
            break;
        naming->mapped = json_object_get(stored->tensors, weight->mapped_name) != NULL;
    }
    return merge_tied_names(stored, model, *naming, err);
}

int weights_discard(Safetensors *stored, const char *glob)
{
    int count = 0;
    for (void *at = json_object_iter(stored->tensors); at;) {
        const char *name = json_object_iter_key(at);
        at = json_object_iter_next(stored->tensors, at);
        if (fnmatch(glob, name, 0) == 0) {
            json_object_del(stored->tensors, name);
            count++;
        }
    }
    return count;
}

/* The tensors that are still on the file's list. */
static const char *remaining_names(Arena *arena, const Safetensors *stored)
{
    json_t *tensors = stored->tensors;
    const char *list = "";
    size_t listed = 0;
    for (void *at = json_object_iter(tensors); at && listed < UNUSED_NAMES_LISTED;
         at = json_object_iter_next(tensors, at), listed++)
        list =
            arena_format(arena, "%s%s%.100s", list, listed ? ", " : "", json_object_iter_key(at));
    if (json_object_size(tensors) > listed)
        list = arena_format(arena, "%s and %zu more", list, json_object_size(tensors) - listed);
    return list;
}

bool weights_take(Snapshot *snapshot, const Model *model, Naming naming, Safetensors *stored,
                  Error *err)
{
    bool read = state_dict_read(snapshot, model, naming, stored, err);
    for (int w = 0; w < model->weight_count; w++)
        json_object_del(stored->tensors, naming_apply(naming, &model->weights[w]));
    for (int i = 0; i < COUNT_OF(buffers); i++)
        weights_discard(stored, buffers[i]);
    if (!read && json_object_size(stored->tensors)) {
        ScratchArena arena = {0};
        error_append(err, "its tensors that the model lacks are %s",
                     remaining_names(&arena, stored));
    }
    if (!read)
        return false;
    const Weight *broken = snapshot_find_not_finite(snapshot, model);
    return !broken || refuse(err, "%s holds a value that is not finite", broken->name);
}

bool weights_check_all_taken(const Safetensors *stored, Error *err)
{
    if (!json_object_size(stored->tensors))
        return true;
    ScratchArena arena = {0};
    return refuse(err, "the model would leave these of its weights unused: %s",
                  remaining_names(&arena, stored));
}

bool weights_load(Snapshot *snapshot, const Model *model, const char *path, Error *err)
{
    ScopedSafetensors stored = {0};
    if (!state_dict_open(&stored, path, err))
        return false;
    Naming naming;
    bool loaded = weights_match_names(&naming, &stored, model, err) &&
                  weights_take(snapshot, model, naming, &stored, err) &&
                  weights_check_all_taken(&stored, err);
    return loaded || fail_within(err, "%s", path);
}

bool weights_read_updates(int64_t *updates, const Model *model, const char *path, Error *err)
{
    ScopedSafetensors stored = {0};
    if (!safetensors_open(&stored, path, err))
        return false;
    *updates = 0;
    for (int w = 0; w < model->weight_count; w++)
        if (model->weights[w].kind == WEIGHT_COUNTER)
            *updates = larger(*updates, safetensors_integer(&stored, model->weights[w].name));
    return true;
}

bool weights_save(uint64_t *fingerprint, const char *path, const Model *model,
                  const Snapshot *snapshot, bool for_timm, Error *err)
{
    ScratchArena arena = {0};
    json_auto_t *metadata = json_pack("{s:s, s:s}", "format", "pt", WEIGHTS_META_KEY,
                                      weights_meta_text(&arena, &model->meta));
    return state_dict_save(fingerprint, path, model, snapshot, (Naming){.mapped = for_timm},
                           metadata, NULL, err);
}
