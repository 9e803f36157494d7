/* IDX, the format of MNIST: two zero bytes, a type code, the rank, a 32-bit size for each
 * dimension, then the values. Everything is big-endian, and the whole may be gzipped. */
#include "base/os/system.h"
#include "data/sources/array_pair.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum {
    MAGIC_BYTES = 4,
    READ_BUFFER_BYTES = 128 * 1024,
    MOST_INFLATION = 1032, /* deflate spends at least 2 bits on 258 bytes */
};

static const struct {
    uint8_t code;
    NumberKind kind;
    int width;
} types[] = {
    {0x08, NUMBER_UNSIGNED, 1}, {0x09, NUMBER_SIGNED, 1}, {0x0B, NUMBER_SIGNED, 2},
    {0x0C, NUMBER_SIGNED, 4},   {0x0D, NUMBER_FLOAT, 4},  {0x0E, NUMBER_FLOAT, 8},
};

static bool check_stream(gzFile stream, Error *err)
{
    int status;
    gzerror(stream, &status);
    if (status == Z_ERRNO)
        return refuse(err, "reading it failed: %s", strerror(errno));
    if (status == Z_MEM_ERROR)
        return fail_memory(err, "no memory to inflate it");
    return status == Z_OK || refuse(err, "its gzip stream is %s; download it again",
                                    status == Z_BUF_ERROR ? "cut short" : "damaged");
}

static bool read_exactly(void *bytes, size_t size, gzFile stream, const char *part, Error *err)
{
    size_t found = gzfread(bytes, 1, size, stream);
    if (!check_stream(stream, err))
        return false;
    return found == size ||
           refuse(err, "it is cut short, after %zu of the %zu bytes of its %s; download it again",
                  found, size, part);
}

static bool read_header(Array *array, gzFile stream, Error *err)
{
    uint8_t magic[MAGIC_BYTES];
    if (!read_exactly(magic, sizeof magic, stream, "magic number", err))
        return false;
    int type = 0;
    while (type < COUNT_OF(types) && types[type].code != magic[2])
        type++;
    if (magic[0] || magic[1] || type == COUNT_OF(types) || magic[3] == 0)
        return refuse(err,
                      "it is not an IDX file: it starts with %02x %02x %02x %02x, not with the "
                      "likes of 00 00 08 03; check the path and data.format",
                      magic[0], magic[1], magic[2], magic[3]);
    int rank = magic[3];
    uint32_t sizes[MAX_RANK];
    if (!array_check_rank(rank, err) ||
        !read_exactly(sizes, rank * sizeof *sizes, stream, "dimensions", err))
        return false;
    array->kind = types[type].kind;
    array->width = types[type].width;
    array->big_endian = true;
    array->shape.rank = rank;
    for (int i = 0; i < rank; i++)
        array->shape.dims[i] = __builtin_bswap32(sizes[i]); /* the file is big-endian */
    return true;
}

static bool check_promise(const Array *array, gzFile stream, Error *err)
{
    int64_t bytes = array_bytes(array);
    int64_t file_bytes = (int64_t)array->file.size;
    int64_t room = gzdirect(stream) ? file_bytes - gztell(stream) : file_bytes * MOST_INFLATION;
    if (bytes > room)
        return refuse(err,
                      "its header promises %s values, more than a file of %" PRId64 " bytes can "
                      "hold; it is cut short or damaged, so download it again",
                      shape_text(array->shape).text, file_bytes);
    if (bytes > system_memory_bytes())
        return refuse(err,
                      "its header promises %s, more than this machine's memory of %s; save it as "
                      ".npy, which is read from disk as needed",
                      bytes_text(bytes).text, bytes_text(system_memory_bytes()).text);
    return true;
}

typedef struct Inflation {
    const Array *array;
    gzFile stream;
} Inflation;

static bool read_values(SharedResult *values, void *subject, Error *err)
{
    const Array *array = ((const Inflation *)subject)->array;
    gzFile stream = ((const Inflation *)subject)->stream;
    int64_t bytes = array_bytes(array);
    values->bytes.size = bytes;
    values->owned = malloc(larger(bytes, 1));
    if (!values->owned)
        return fail_memory(err, "no memory for its %s", bytes_text(bytes).text);
    if (!read_exactly(values->owned, bytes, stream, "values", err))
        return false;
    /* Reading on to the end also makes zlib compare the checksum. */
    if (gzgetc(stream) != -1)
        return refuse(err,
                      "it has trailing bytes after the %s values that its header promises; "
                      "download it again, or correct the header",
                      shape_text(array->shape).text);
    return check_stream(stream, err);
}

static bool parse_idx(Array *array, const char *path, const HostShared *host_shared, Error *err)
{
    gzFile stream = gzopen(path, "rbe");
    if (!stream)
        return refuse(err, "opening it failed: %s", strerror(errno));
    gzbuffer(stream, READ_BUFFER_BYTES);
    SharedResult values = {0};
    bool parsed = read_header(array, stream, err) && check_promise(array, stream, err);
    parsed = parsed && array_check_limits(array, err);
    Inflation inflation = {array, stream};
    parsed = parsed && host_shared_obtain(&values, host_shared, read_values, &inflation, err);
    array->values = values.bytes.data;
    array->buffer = values.owned;
    gzclose(stream);
    file_unmap(&array->file);
    return parsed;
}

static bool open_idx(Samples *samples, const OpenArgs *args, Error *err)
{
    return array_pair_open(samples, args, parse_idx, err);
}

const Source idx_source = {"idx",
                           &array_modality,
                           .open = open_idx,
                           .load = array_pair_load,
                           .close = array_pair_close,
                           .has_numeric_targets = true,
                           .resizes_arrays = true};
