#include "model/state_dict.h"

#include <stdlib.h>

enum { UNUSED_NAMES_LISTED = 8 };

/* The tensors of a file, and where each lies in the snapshot. */
typedef struct Contents {
    Arena arena;
    TensorEntry *entries;
    float **values; /* NULL for one that is not read */
    int count;
} Contents;

static Shape file_shape(Shape shape)
{
    const int64_t *dims = shape.dims;
    return shape.rank == 4 ? SHAPE(shape.type, dims[0], dims[3], dims[1], dims[2]) : shape;
}

static void add_entry(Contents *contents, const char *name, Shape shape, float *values)
{
    contents->entries[contents->count] = (TensorEntry){name, file_shape(shape), NULL};
    contents->values[contents->count++] = values;
}

const char *naming_apply(Arena *arena, Naming naming, const Weight *weight)
{
    return arena_format(arena, "%s%s", naming.prefix ? naming.prefix : "",
                        naming.aliased ? weight->alias : weight->name);
}

static Contents list_contents(const Model *model, const Snapshot *snapshot, Naming naming)
{
    Contents contents = {0};
    size_t most = (size_t)model->weight_count * (1 + MAX_SLOTS) + 1;
    contents.entries = ARENA_NEW(&contents.arena, TensorEntry, most);
    contents.values = ARENA_NEW(&contents.arena, float *, most);
    for (int w = 0; w < model->weight_count; w++) {
        const Weight *weight = &model->weights[w];
        bool is_left_out = naming.left_out && naming.left_out[w];
        add_entry(&contents, naming_apply(&contents.arena, naming, weight), weight->shape,
                  weight->kind == WEIGHT_COUNTER || is_left_out
                      ? NULL
                      : snapshot_values(snapshot, weight));
    }
    for (int slot = 0; naming.slot_names && slot < MAX_SLOTS && naming.slot_names[slot]; slot++) {
        for (int w = 0; w < model->weight_count; w++) {
            const Weight *weight = &model->weights[w];
            if (weight->kind != WEIGHT_PARAMETER)
                continue;
            const char *name = arena_format(&contents.arena, "optimizer.%s.%s",
                                            naming.slot_names[slot], weight->name);
            add_entry(&contents, name, weight->shape, snapshot->slots[slot] + weight->offset);
        }
    }
    return contents;
}

/* Filters are [K, C, R, S] in files and [K, R, S, C] in memory. `shape` is the file's. */
static void convert_layout(float *to, const float *from, Shape shape, bool to_file)
{
    int64_t count = shape_elements(shape);
    if (shape.rank != 4) {
        memcpy(to, from, count * sizeof *to);
        return;
    }
    int64_t channels = shape.dims[1];
    int64_t taps = shape.dims[2] * shape.dims[3];
    int64_t rows = to_file ? taps : channels;
    int64_t columns = to_file ? channels : taps;
    for (int64_t filter = 0; filter < count; filter += rows * columns)
        for (int64_t row = 0; row < rows; row++)
            for (int64_t column = 0; column < columns; column++)
                to[filter + column * rows + row] = from[filter + row * columns + column];
}

static bool read_entry(float *values, const TensorEntry *entry, const Safetensors *stored,
                       Error *err)
{
    float *as_stored = malloc(shape_bytes(entry->shape));
    if (!as_stored)
        return fail_memory(err, "no memory to read %s", entry->name);
    bool read = safetensors_read(as_stored, stored, entry->name, entry->shape, err);
    if (read)
        convert_layout(values, as_stored, entry->shape, false);
    free(as_stored);
    return read;
}

/* The names of the file's tensors that the model lacks, or NULL if there are none. */
static const char *unused_names(Contents *contents, const Safetensors *stored)
{
    json_t *unused = json_copy(stored->tensors);
    for (int i = 0; i < contents->count; i++)
        json_object_del(unused, contents->entries[i].name);
    const char *list = NULL;
    size_t listed = 0;
    for (void *at = json_object_iter(unused); at && listed < UNUSED_NAMES_LISTED;
         at = json_object_iter_next(unused, at), listed++)
        list = arena_format(&contents->arena, "%s%s%s", list ? list : "", list ? ", " : "",
                            json_object_iter_key(at));
    if (json_object_size(unused) > listed)
        list = arena_format(&contents->arena, "%s and %zu more", list,
                            json_object_size(unused) - listed);
    json_decref(unused);
    return list;
}

bool state_dict_read(Snapshot *snapshot, const Model *model, Naming naming,
                     const Safetensors *stored, Warnings *warnings, Error *err)
{
    Contents contents = list_contents(model, snapshot, naming);
    bool read = true;
    for (int i = 0; read && i < contents.count; i++)
        if (contents.values[i])
            read = read_entry(contents.values[i], &contents.entries[i], stored, err);
    const char *unused = warnings ? unused_names(&contents, stored) : NULL;
    if (unused && read)
        warnings_add(warnings, "the model does not use these tensors of its weights: %s", unused);
    else if (unused)
        error_append(err, "its tensors that the model lacks are %s", unused);
    arena_free(&contents.arena);
    return read;
}

bool state_dict_lay_out(FileImage *image, const Model *model, const Snapshot *snapshot,
                        Naming naming, json_t *metadata, const TensorEntry *last, Error *err)
{
    Contents contents = list_contents(model, snapshot, naming);
    if (last)
        contents.entries[contents.count] = *last;
    bool made = safetensors_lay_out(image, contents.entries, contents.count + (last != NULL),
                                    metadata, err);
    for (int i = 0; made && i < contents.count; i++) {
        const TensorEntry *entry = &contents.entries[i];
        if (contents.values[i])
            convert_layout(entry->data, contents.values[i], entry->shape, true);
        else /* a counter, and so one of the model's own weights, which come first */
            *(int64_t *)entry->data = model->weights[i].momentum > 0 ? snapshot->state.updates : 0;
    }
    arena_free(&contents.arena);
    return made;
}
