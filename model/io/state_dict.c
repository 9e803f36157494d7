#include "model/io/state_dict.h"

#include "base/os/extensions.h"

#include <stdlib.h>
#include <xxhash.h>

/* The tensors of a file, and where each lies in the snapshot. */
typedef struct TensorList {
    Arena arena;
    TensorEntry *entries;
    float **values; /* NULL for one that is not read */
    int count;
} TensorList;

Shape state_dict_shape(Shape shape)
{
    const int64_t *dims = shape.dims;
    return shape.rank == 4 ? SHAPE(shape.type, dims[0], dims[3], dims[1], dims[2]) : shape;
}

static void add_entry(TensorList *contents, const char *name, Shape shape, float *values)
{
    contents->entries[contents->count] = (TensorEntry){name, state_dict_shape(shape)};
    contents->values[contents->count++] = values;
}

const char *naming_apply(Naming naming, const Weight *weight)
{
    return naming.mapped ? weight->mapped_name : weight->name;
}

/* No model has a module of such a name, and a wrapper may be around any part of one. */
const char *state_dict_plain_name(Arena *arena, const char *name)
{
    static const char wrappers[] =
        "module model _orig_mod _checkpoint_wrapped_module _fsdp_wrapped_module";
    char *parts = arena_format(arena, "%s", name);
    char *plain = arena_allocate(arena, strlen(name) + sizeof "weight");
    char *end = plain;
    for (char *dot; (dot = strchr(parts, '.')); parts = dot + 1) {
        *dot = 0;
        if (!words_include(wrappers, parts))
            end = stpcpy(stpcpy(end, parts), ".");
    }
    /* The first BERTs kept TensorFlow's names for a layer norm's parameters. */
    bool is_old = glob_matches("*LayerNorm.@(gamma|beta)", name);
    stpcpy(end, !is_old ? parts : strcmp(parts, "gamma") == 0 ? "weight" : "bias");
    return plain;
}

static bool unwrap_names(json_t *plain, json_t *tensors, Arena *arena, Error *err)
{
    for (void *at = json_object_iter(tensors); at; at = json_object_iter_next(tensors, at)) {
        const char *name = state_dict_plain_name(arena, json_object_iter_key(at));
        if (json_object_get(plain, name))
            return refuse(err, "it has %s twice, under different prefixes; save one model alone",
                          word_quoted(name).text);
        json_object_set(plain, name, json_object_iter_value(at));
    }
    return true;
}

bool state_dict_open(Safetensors *stored, const char *path, Error *err)
{
    if (!safetensors_open(stored, path, err))
        return false;
    ScratchArena arena = {0};
    json_auto_t *wrapped = stored->tensors;
    stored->tensors = json_object();
    if (unwrap_names(stored->tensors, wrapped, &arena, err))
        return true;
    safetensors_close(stored);
    return fail_within(err, "%s", path);
}

static bool is_of_base(const Model *model, const Weight *weight)
{
    return model->has_lora && weight->kind != WEIGHT_PARAMETER;
}

static bool has_values(const Model *model, Naming naming, int index)
{
    const Weight *weight = &model->weights[index];
    if (weight->kind == WEIGHT_COUNTER || (naming.left_out && naming.left_out[index]))
        return false;
    return naming.is_base ? !weight->is_adapter : !is_of_base(model, weight);
}

static TensorList list_contents(const Model *model, const Snapshot *snapshot, Naming naming)
{
    TensorList contents = {0};
    size_t most = (size_t)model->weight_count * (1 + MAX_OPTIMIZER_STATES);
    contents.entries = ARENA_NEW(&contents.arena, TensorEntry, most);
    contents.values = ARENA_NEW(&contents.arena, float *, most);
    for (int w = 0; w < model->weight_count; w++) {
        const Weight *weight = &model->weights[w];
        const char *name = naming_apply(naming, weight);
        if (naming.prefix)
            name = arena_format(&contents.arena, "%s%s", naming.prefix, name);
        bool is_listed = has_values(model, naming, w) && !is_of_base(model, weight);
        add_entry(&contents, name, weight->shape,
                  is_listed ? snapshot_values(snapshot, weight) : NULL);
    }
    for (int state = 0;
         naming.state_names && state < MAX_OPTIMIZER_STATES && naming.state_names[state]; state++) {
        bool is_current = strcmp(naming.state_names[state], CURRENT_WEIGHTS) == 0;
        for (int w = 0; w < model->weight_count; w++) {
            const Weight *weight = &model->weights[w];
            bool is_statistic = is_current && weight->kind == WEIGHT_STATISTIC;
            if (weight->kind != WEIGHT_PARAMETER && !is_statistic)
                continue;
            const char *name = arena_format(&contents.arena, "optimizer.%s.%s",
                                            naming.state_names[state], weight->name);
            float *vector =
                is_statistic ? snapshot->current_running : snapshot->optimizer_state[state];
            add_entry(&contents, name, weight->shape, vector + weight->offset);
        }
    }
    return contents;
}

void state_dict_convert(float *to, const float *from, Shape shape, bool to_file)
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
    for (int64_t kernel = 0; kernel < count; kernel += rows * columns)
        for (int64_t row = 0; row < rows; row++)
            for (int64_t column = 0; column < columns; column++)
                to[kernel + column * rows + row] = from[kernel + row * columns + column];
}

static bool read_entry(float *values, const TensorEntry *entry, const Safetensors *stored,
                       Error *err)
{
    if (entry->shape.rank != 4)
        return safetensors_read(values, stored, entry->name, entry->shape, err);
    float *as_stored = malloc(shape_bytes(entry->shape));
    if (!as_stored)
        return fail_memory(err, "no memory to read %s", entry->name);
    bool read = safetensors_read(as_stored, stored, entry->name, entry->shape, err);
    if (read)
        state_dict_convert(values, as_stored, entry->shape, false);
    free(as_stored);
    return read;
}

/* The snapshot may keep it in 16 bits, or not at all. */
static bool read_base_weight(Snapshot *snapshot, const Model *model, const Weight *weight,
                             Naming naming, const Safetensors *stored, Error *err)
{
    TensorEntry entry = {naming_apply(naming, weight), state_dict_shape(weight->shape)};
    int64_t count = shape_elements(weight->shape);
    float *values = malloc(count * sizeof *values);
    if (!values)
        return fail_memory(err, "no memory to read %s", entry.name);
    bool read = read_entry(values, &entry, stored, err) &&
                (floats_are_finite(values, count) ||
                 refuse(err, "%s holds a value that is not finite", weight->name));
    if (read)
        snapshot_store(snapshot, model, weight, (Range){0, count}, values);
    free(values);
    return read;
}

bool state_dict_read(Snapshot *snapshot, const Model *model, Naming naming,
                     const Safetensors *stored, Error *err)
{
    TensorList contents = list_contents(model, snapshot, naming);
    bool read = true;
    for (int i = 0; read && i < contents.count; i++)
        if (contents.values[i])
            read = read_entry(contents.values[i], &contents.entries[i], stored, err);
    arena_free(&contents.arena);
    for (int w = 0; read && w < model->weight_count; w++)
        if (has_values(model, naming, w) && is_of_base(model, &model->weights[w]))
            read = read_base_weight(snapshot, model, &model->weights[w], naming, stored, err);
    return read;
}

typedef struct StateDictWriter {
    TensorList contents;
    Bytes header;
    int64_t *counters;
    int counter_count;
    float *kernel; /* room for the longest output channel of a conv weight */
    bool has_checksum;
    XXH3_state_t *hasher;
} StateDictWriter;

/* The counters come first, as their wider type would else not be aligned. */
static void lay_out(StateDictWriter *writer, const Model *model, int64_t updates, json_t *metadata,
                    const char *checksum)
{
    TensorList *contents = &writer->contents;
    TensorEntry *ordered = ARENA_NEW(&contents->arena, TensorEntry, contents->count + 1);
    writer->counters = ARENA_NEW(&contents->arena, int64_t, model->weight_count);
    int count = 0;
    for (int w = 0; w < model->weight_count; w++) {
        if (model->weights[w].kind != WEIGHT_COUNTER || model->has_lora)
            continue;
        writer->counters[writer->counter_count++] = model->weights[w].momentum > 0 ? updates : 0;
        ordered[count++] = contents->entries[w];
    }
    int64_t longest = 0;
    for (int i = 0; i < contents->count; i++) {
        Shape shape = contents->entries[i].shape;
        if (contents->values[i])
            ordered[count++] = contents->entries[i];
        if (shape.rank == 4)
            longest = larger(longest, shape_elements(shape) / shape.dims[0]);
    }
    if (checksum)
        ordered[count++] = (TensorEntry){checksum, SHAPE(TYPE_U8, sizeof(uint64_t))};
    writer->kernel = ARENA_NEW(&contents->arena, float, longest);
    writer->header = safetensors_header(&contents->arena, ordered, count, metadata);
}

static bool put(FILE *file, const StateDictWriter *writer, const void *data, size_t bytes)
{
    XXH3_64bits_update(writer->hasher, data, bytes);
    return fwrite(data, 1, bytes, file) == bytes;
}

static bool put_floats(FILE *file, const StateDictWriter *writer, const float *values, Shape shape)
{
    if (shape.rank != 4)
        return put(file, writer, values, shape_bytes(shape));
    Shape kernel = shape;
    kernel.dims[0] = 1;
    for (int64_t k = 0; k < shape.dims[0]; k++) {
        state_dict_convert(writer->kernel, values + k * shape_elements(kernel), kernel, true);
        if (!put(file, writer, writer->kernel, shape_bytes(kernel)))
            return false;
    }
    return true;
}

static bool fill(FILE *file, void *context)
{
    const StateDictWriter *writer = context;
    const TensorList *contents = &writer->contents;
    XXH3_64bits_reset(writer->hasher);
    bool written = put(file, writer, writer->header.data, writer->header.size) &&
                   put(file, writer, writer->counters, writer->counter_count * sizeof(int64_t));
    for (int i = 0; written && i < contents->count; i++)
        if (contents->values[i])
            written = put_floats(file, writer, contents->values[i], contents->entries[i].shape);
    uint64_t hash = XXH3_64bits_digest(writer->hasher);
    return written && (!writer->has_checksum || fwrite(&hash, sizeof hash, 1, file) == 1);
}

bool state_dict_save(uint64_t *hash, const char *path, const Model *model, const Snapshot *snapshot,
                     Naming naming, json_t *metadata, const char *checksum, Error *err)
{
    StateDictWriter writer = {list_contents(model, snapshot, naming),
                              .has_checksum = checksum != NULL, .hasher = XXH3_createState()};
    lay_out(&writer, model, snapshot->state.updates, metadata, checksum);
    bool saved = (writer.hasher || fail_memory(err, "no memory to write %s", path)) &&
                 file_replace_by(path, fill, &writer, err);
    if (saved)
        *hash = XXH3_64bits_digest(writer.hasher);
    XXH3_freeState(writer.hasher);
    arena_free(&writer.contents.arena);
    return saved;
}
