#include "model/state_dict.h"

#include <stdlib.h>
#include <xxhash.h>

enum { UNUSED_NAMES_LISTED = 8 };

/* The tensors of a file, and where each lies in the snapshot. */
typedef struct Contents {
    Arena arena;
    TensorEntry *entries;
    float **values; /* NULL for a counter */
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

static Contents list_contents(const Model *model, const Snapshot *snapshot,
                              const char *const *slot_names)
{
    Contents contents = {0};
    size_t most = (size_t)model->weight_count * (1 + MAX_SLOTS) + 1;
    contents.entries = ARENA_NEW(&contents.arena, TensorEntry, most);
    contents.values = ARENA_NEW(&contents.arena, float *, most);
    for (int w = 0; w < model->weight_count; w++) {
        const Weight *weight = &model->weights[w];
        add_entry(&contents, weight->name, weight->shape,
                  weight->kind == WEIGHT_COUNTER ? NULL : snapshot_values(snapshot, weight));
    }
    for (int slot = 0; slot_names && slot < MAX_SLOTS && slot_names[slot]; slot++) {
        for (int w = 0; w < model->weight_count; w++) {
            const Weight *weight = &model->weights[w];
            if (weight->kind != WEIGHT_PARAMETER)
                continue;
            const char *name =
                arena_format(&contents.arena, "optimizer.%s.%s", slot_names[slot], weight->name);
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

bool state_dict_read(Snapshot *snapshot, const Model *model, const char *const *slot_names,
                     const Safetensors *stored, Warnings *warnings, Error *err)
{
    Contents contents = list_contents(model, snapshot, slot_names);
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
                        const char *const *slot_names, json_t *metadata, const TensorEntry *last,
                        Error *err)
{
    Contents contents = list_contents(model, snapshot, slot_names);
    if (last)
        contents.entries[contents.count] = *last;
    bool made = safetensors_lay_out(image, contents.entries, contents.count + (last != NULL),
                                    metadata, err);
    for (int i = 0; made && i < contents.count; i++) {
        const TensorEntry *entry = &contents.entries[i];
        if (contents.values[i])
            convert_layout(entry->data, contents.values[i], entry->shape, true);
        else
            memcpy(entry->data, &snapshot->state.updates, sizeof snapshot->state.updates);
    }
    arena_free(&contents.arena);
    return made;
}

bool weights_load(Snapshot *snapshot, const Model *model, const char *path, Warnings *warnings,
                  Error *err)
{
    Safetensors stored;
    if (!safetensors_open(&stored, path, err))
        return false;
    bool read = state_dict_read(snapshot, model, NULL, &stored, warnings, err);
    safetensors_close(&stored);
    if (!read)
        return fail_within(err, "%s", path);
    const Weight *broken = snapshot_find_not_finite(snapshot, model);
    return !broken || refuse(err, "%s: %s holds a value that is not finite", path, broken->name);
}

bool weights_save(uint64_t *fingerprint, const char *path, const Model *model,
                  const Snapshot *snapshot, Error *err)
{
    json_t *metadata = json_pack("{s:s}", "format", "pt");
    FileImage image;
    bool made = state_dict_lay_out(&image, model, snapshot, NULL, metadata, NULL, err);
    json_decref(metadata);
    if (!made)
        return false;
    *fingerprint = XXH3_64bits(image.bytes, image.size);
    bool saved = file_replace(path, (Bytes){image.bytes, image.size}, err);
    free(image.bytes);
    return saved;
}
