#include "model/io/safetensors.h"

#include "base/half.h"
#include "base/json.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "safetensors is little-endian");

enum { LENGTH_BYTES = 8, MAX_HEADER_BYTES = 16 << 20 };

static bool parse_header(Safetensors *stored, Error *err)
{
    const MappedFile *file = &stored->file;
    if (file->size >= 2 && (!memcmp(file->bytes, "PK", 2) || !memcmp(file->bytes, "\x80\x02", 2)) &&
        (file->size <= LENGTH_BYTES || file->bytes[LENGTH_BYTES] != '{'))
        return refuse(err, "this looks like the work of torch.save; save the state_dict with "
                           "safetensors.torch.save_file instead");
    if (file->size <= LENGTH_BYTES || file->bytes[LENGTH_BYTES] != '{')
        return refuse(err, "this is not a safetensors file");
    uint64_t length;
    memcpy(&length, file->bytes, sizeof length);
    if (length > MAX_HEADER_BYTES)
        return refuse(err, "its header is past the limit of %d MiB", MAX_HEADER_BYTES >> 20);
    if (length > file->size - LENGTH_BYTES)
        return refuse(err, "the file is cut short within its header; copy it again");

    json_error_t problem;
    stored->tensors = json_loadb((const char *)file->bytes + LENGTH_BYTES, length,
                                 JSON_REJECT_DUPLICATES, &problem);
    if (!stored->tensors)
        return refuse(err, "its header is damaged: %s", json_problem(&problem));
    stored->metadata = json_incref(json_object_get(stored->tensors, "__metadata__"));
    json_object_del(stored->tensors, "__metadata__");
    stored->data = file->bytes + LENGTH_BYTES + length;
    stored->data_size = file->size - LENGTH_BYTES - length;
    return true;
}

bool safetensors_open_file(Safetensors *stored, const char *path, Error *err)
{
    *stored = (Safetensors){0};
    if (!file_map(&stored->file, path, err))
        return false;
    if (parse_header(stored, err))
        return true;
    safetensors_close(stored);
    return fail_within(err, "%s", path);
}

bool safetensors_open(Safetensors *stored, const char *path, Error *err)
{
    if (safetensors_is_index(path))
        return safetensors_open_index(stored, path, err);
    return safetensors_open_file(stored, path, err);
}

void safetensors_close(Safetensors *stored)
{
    for (int i = 0; i < stored->shard_count; i++)
        safetensors_close(&stored->shards[i]);
    free(stored->shards);
    json_decref(stored->tensors);
    json_decref(stored->metadata);
    file_unmap(&stored->file);
    *stored = (Safetensors){0};
}

/* The file that has an entry's bytes. */
static const Safetensors *holder_of(const Safetensors *stored, const json_t *entry)
{
    if (!stored->shards)
        return stored;
    return &stored->shards[json_integer_at(entry, SHARD_KEY)];
}

int64_t safetensors_extent(const Safetensors *stored, const char *name, int axis)
{
    const json_t *dims = json_object_get(json_object_get(stored->tensors, name), "shape");
    return larger(json_integer_value(json_array_get(dims, axis)), 0);
}

static float from_f64(const uint8_t *bytes)
{
    double value;
    memcpy(&value, bytes, sizeof value);
    return (float)value;
}

static float from_f32(const uint8_t *bytes)
{
    float value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

static float from_bf16(const uint8_t *bytes)
{
    return bf16_to_float((uint16_t)(bytes[0] | bytes[1] << 8));
}

static float from_f16(const uint8_t *bytes)
{
    return half_to_float((uint16_t)(bytes[0] | bytes[1] << 8));
}

/* A loop of its own for each type, which the compiler vectorizes. */
#define DEFINE_READER(type, size)                                               \
    static void read_##type(float *values, const uint8_t *bytes, int64_t count) \
    {                                                                           \
        _Pragma("omp simd") for (int64_t i = 0; i < count; i++) values[i] =     \
            from_##type(bytes + i * (size));                                    \
    }
DEFINE_READER(f32, 4)
DEFINE_READER(bf16, 2)
DEFINE_READER(f16, 2)
DEFINE_READER(f64, 8)

static const struct FloatType {
    const char *name;
    int64_t bytes;
    void (*read)(float *values, const uint8_t *bytes, int64_t count);
} float_types[] = {
    {"F32", 4, read_f32}, {"BF16", 2, read_bf16}, {"F16", 2, read_f16}, {"F64", 8, read_f64}};

static bool check_shape(const json_t *dims, const char *name, Shape wanted, Error *err)
{
    if (json_array_size(dims) > MAX_RANK)
        return refuse(err, "%s has %zu dimensions, but the model's is %s", name,
                      json_array_size(dims), shape_text(wanted).text);
    Shape found = {wanted.type, (int)json_array_size(dims), {0}};
    for (int i = 0; i < found.rank; i++)
        found.dims[i] = json_integer_value(json_array_get(dims, i));
    if (!shape_equal(found, wanted))
        return refuse(err, "%s is %s, but the model's is %s", name, shape_text(found).text,
                      shape_text(wanted).text);
    return true;
}

bool safetensors_read(float *values, const Safetensors *stored, const char *name, Shape shape,
                      Error *err)
{
    json_t *entry = json_object_get(stored->tensors, name);
    if (!entry)
        return refuse(err, "it has no tensor %s", name);
    const char *dtype = NULL;
    json_t *dims = NULL;
    json_int_t begin = 0;
    json_int_t end = 0;
    if (json_unpack(entry, "{s:s, s:o, s:[II!]}", "dtype", &dtype, "shape", &dims, "data_offsets",
                    &begin, &end) != 0)
        return refuse(err, "the header's entry for %s is damaged", name);
    if (!check_shape(dims, name, shape, err))
        return false;

    const struct FloatType *type = NULL;
    for (int i = 0; i < COUNT_OF(float_types); i++)
        if (strcmp(dtype, float_types[i].name) == 0)
            type = &float_types[i];
    if (!type)
        return refuse(err, "%s has the type %s; save it as F32, BF16, F16 or F64", name, dtype);
    int64_t count = shape_elements(shape);
    if (begin < 0 || end < begin || end - begin != count * type->bytes)
        return refuse(err, "the header's offsets for %s do not match its shape", name);
    const Safetensors *holder = holder_of(stored, entry);
    if ((uint64_t)end > holder->data_size)
        return refuse(err, "%s is cut short before the end of %s; copy it again",
                      stored->shards ? "one of its files" : "the file", name);
    type->read(values, holder->data + begin, count);
    return true;
}

int64_t safetensors_integer(const Safetensors *stored, const char *name)
{
    const char *dtype = NULL;
    json_int_t begin = 0;
    json_int_t end = 0;
    int64_t value = 0;
    json_t *entry = json_object_get(stored->tensors, name);
    const Safetensors *holder = holder_of(stored, entry);
    if (json_unpack(entry, "{s:s, s:[II!]}", "dtype", &dtype, "data_offsets", &begin, &end) == 0 &&
        strcmp(dtype, "I64") == 0 && begin >= 0 && (uint64_t)end <= holder->data_size &&
        end - begin == sizeof value)
        memcpy(&value, holder->data + begin, sizeof value);
    return value;
}

static json_t *describe_entry(Shape shape, int64_t offset)
{
    static const char *const dtypes[] = {
        [TYPE_F32] = "F32", [TYPE_F64] = "F64", [TYPE_U8] = "U8",
        [TYPE_U16] = "U16", [TYPE_I32] = "I32", [TYPE_I64] = "I64"};
    json_t *dims = json_integers(shape.dims, shape.rank);
    return json_pack("{s:s, s:o, s:[II]}", "dtype", dtypes[shape.type], "shape", dims,
                     "data_offsets", (json_int_t)offset, (json_int_t)offset + shape_bytes(shape));
}

Bytes safetensors_header(Arena *arena, const TensorEntry *entries, int count, json_t *metadata)
{
    json_auto_t *header = json_pack("{s:O}", "__metadata__", metadata);
    int64_t offset = 0;
    for (int i = 0; i < count; i++) {
        json_object_set_new(header, entries[i].name, describe_entry(entries[i].shape, offset));
        offset += shape_bytes(entries[i].shape);
    }
    size_t text_size = json_dumpb(header, NULL, 0, JSON_COMPACT);
    uint64_t length = round_up((int64_t)text_size, 8);
    char *bytes = arena_allocate(arena, LENGTH_BYTES + length);
    memcpy(bytes, &length, LENGTH_BYTES);
    memset(bytes + LENGTH_BYTES, ' ', length);
    json_dumpb(header, bytes + LENGTH_BYTES, text_size, JSON_COMPACT);
    return (Bytes){bytes, LENGTH_BYTES + length};
}
