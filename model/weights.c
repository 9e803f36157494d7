#include "model/weights.h"

#include "model/state_dict.h"

#include <inttypes.h>
#include <stdlib.h>

static const json_t *find(Arena *arena, const Safetensors *stored, Naming naming,
                          const Weight *weight)
{
    return json_object_get(stored->tensors, naming_apply(arena, naming, weight));
}

/* Goes by the model's first weight that has only the one name. */
static Naming find_naming(Arena *arena, const Safetensors *stored, const Model *model)
{
    static const char *const prefixes[] = {"", "module.", "_orig_mod.", "model."};
    const Weight *first = &model->weights[model->weights[0].twin != NULL];
    for (int i = 0; i < 2 * COUNT_OF(prefixes); i++) {
        Naming naming = {prefixes[i / 2], .aliased = i % 2};
        if (find(arena, stored, naming, first))
            return naming;
    }
    return (Naming){.prefix = ""};
}

static bool check_tied(const Safetensors *stored, const char *name, const char *twin, Shape shape,
                       Error *err)
{
    int64_t count = shape_elements(shape);
    float *both = malloc(2 * count * sizeof *both);
    bool tied = (both || fail_memory(err, "no memory to read %s", twin)) &&
                safetensors_read(both, stored, name, shape, err) &&
                safetensors_read(both + count, stored, twin, shape, err) &&
                (memcmp(both, both + count, count * sizeof *both) == 0 ||
                 refuse(err, "%s differs from %s, and Lockstep's model ties the two", twin, name));
    free(both);
    return tied;
}

/* Leaves each tied tensor in the file's list once, under the weight's own name. */
static bool merge_twins(Arena *arena, Safetensors *stored, const Model *model, Naming naming,
                        Error *err)
{
    for (int w = 0; w < model->weight_count; w++) {
        const Weight *weight = &model->weights[w];
        const char *twin =
            weight->twin ? arena_format(arena, "%s%s", naming.prefix, weight->twin) : "";
        json_t *entry = json_object_get(stored->tensors, twin);
        if (!weight->twin || !entry)
            continue;
        const char *name = naming_apply(arena, naming, weight);
        if (find(arena, stored, naming, weight) &&
            !check_tied(stored, name, twin, weight->shape, err))
            return false;
        json_object_set(stored->tensors, name, entry);
        json_object_del(stored->tensors, twin);
    }
    return true;
}

/* A head that is the whole model, or that takes other inputs, is a wrong file, not a new task. */
static bool needs_new_head(Arena *arena, const Safetensors *stored, const Model *model,
                           Naming naming, Warnings *warnings)
{
    if (!model->head.count || model->head.first == 0)
        return false;
    const Weight *matrix = &model->weights[model->head.first];
    const json_t *entry = find(arena, stored, naming, matrix);
    const json_t *dims = json_object_get(entry, "shape");
    int64_t classes = json_integer_value(json_array_get(dims, 0));
    if (!entry)
        warnings_add(warnings, "model.weights has no %s, so the head is new", matrix->name);
    else if (json_array_size(dims) == 2 && classes != matrix->shape.dims[0] &&
             json_integer_value(json_array_get(dims, 1)) == matrix->shape.dims[1])
        warnings_add(warnings,
                     "the head of model.weights has %" PRId64 " outputs and the model's %" PRId64
                     ", so %s is new",
                     classes, matrix->shape.dims[0], matrix->name);
    else
        return false;
    return true;
}

enum { COLOURS = 3 };

static bool needs_grey_stem(Arena *arena, const Safetensors *stored, const Model *model,
                            Naming naming)
{
    const Weight *stem = &model->weights[0];
    const json_t *dims = json_object_get(find(arena, stored, naming, stem), "shape");
    return stem->shape.rank == 4 && shape_columns(model->signature.input) == 1 &&
           shape_columns(stem->shape) == 1 &&
           json_integer_value(json_array_get(dims, 1)) == COLOURS;
}

/* As in timm: the sum over the colours acts on grey as the filter does on that grey in RGB. */
static bool read_grey_stem(Arena *arena, Snapshot *snapshot, const Safetensors *stored,
                           const Model *model, Naming naming, Warnings *warnings, Error *err)
{
    const Weight *stem = &model->weights[0];
    const int64_t *dims = stem->shape.dims;
    Shape shape = SHAPE(TYPE_F32, dims[0], COLOURS, dims[1], dims[2]);
    float *coloured = ARENA_NEW(arena, float, shape_elements(shape));
    if (!safetensors_read(coloured, stored, naming_apply(arena, naming, stem), shape, err))
        return false;
    float *grey = snapshot_values(snapshot, stem);
    int64_t taps = dims[1] * dims[2];
    for (int64_t i = 0; i < dims[0] * taps; i++) {
        const float *red = coloured + i / taps * COLOURS * taps + i % taps;
        grey[i] = red[0] + red[taps] + red[2 * taps];
    }
    warnings_add(warnings, "the images are grey, so %s is summed over its colours", stem->name);
    return true;
}

bool weights_load(Snapshot *snapshot, const Model *model, const char *path, bool is_starting_point,
                  Warnings *warnings, Error *err)
{
    Safetensors stored;
    if (!safetensors_open(&stored, path, err))
        return false;
    Arena arena = {0};
    Naming naming = find_naming(&arena, &stored, model);
    bool *left_out = ARENA_NEW(&arena, bool, model->weight_count);
    naming.left_out = left_out;
    if (is_starting_point && needs_new_head(&arena, &stored, model, naming, warnings))
        memset(left_out + model->head.first, true, model->head.count);
    left_out[0] = is_starting_point && needs_grey_stem(&arena, &stored, model, naming);
    bool read =
        merge_twins(&arena, &stored, model, naming, err) &&
        state_dict_read(snapshot, model, naming, &stored, warnings, err) &&
        (!left_out[0] || read_grey_stem(&arena, snapshot, &stored, model, naming, warnings, err));
    arena_free(&arena);
    safetensors_close(&stored);
    if (!read)
        return fail_within(err, "%s", path);
    const Weight *broken = snapshot_find_not_finite(snapshot, model);
    return !broken || refuse(err, "%s: %s holds a value that is not finite", path, broken->name);
}

bool weights_read_updates(int64_t *updates, const Model *model, const char *path, Error *err)
{
    Safetensors stored;
    if (!safetensors_open(&stored, path, err))
        return false;
    *updates = 0;
    for (int w = 0; w < model->weight_count; w++)
        if (model->weights[w].kind == WEIGHT_COUNTER)
            *updates = larger(*updates, safetensors_integer(&stored, model->weights[w].name));
    safetensors_close(&stored);
    return true;
}

bool weights_save(uint64_t *fingerprint, const char *path, const Model *model,
                  const Snapshot *snapshot, bool for_timm, Error *err)
{
    Arena arena = {0};
    json_t *metadata = json_pack("{s:s, s:s}", "format", "pt", SIGNATURE_KEY,
                                 signature_text(&arena, &model->signature));
    arena_free(&arena);
    bool saved = state_dict_save(fingerprint, path, model, snapshot, (Naming){.aliased = for_timm},
                                 metadata, NULL, err);
    json_decref(metadata);
    return saved;
}
