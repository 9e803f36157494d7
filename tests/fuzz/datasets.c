/* The formats of data, each from its files to a micro-batch. The first part picks a recipe. */
#include "data/loader.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/vocabulary.h"

#include <archive.h>
#include <archive_entry.h>
#include <stdlib.h>
#include <zlib.h>

enum { WAYS = 3, VOCABULARY = 1000 };

static DataSettings *settings[WAYS];
static DataRequest requests[WAYS];

static void describe(int way, Arena *arena, const char *yaml, DataRequest request)
{
    settings[way] = ARENA_NEW(arena, DataSettings, 1);
    Item *root;
    Error err;
    SourcePosition start = {.file = "recipe.yaml", .folder = scratch_folder()};
    require(document_parse(&root, arena, yaml, strlen(yaml), start, &err) &&
                settings_read(settings[way], &data_section, root, "data", arena, &err),
            &err);
    requests[way] = request;
}

static void load_micro_batches(const Dataset *dataset, bool training)
{
    int64_t last = dataset_info(dataset)->samples[SPLIT_TRAIN] - 1;
    LoaderPlan plan = {SPLIT_TRAIN,       training,
                       .global_batch = 1, .micro_batch_size = 1,
                       .steps = {0, 1},   .micro_batches = {training ? 0 : last, 1}};
    Loader *loader;
    const void *micro_batch;
    Error err;
    require(loader_new(&loader, dataset, plan, &err) && loader_next(&micro_batch, loader, &err),
            &err);
    loader_free(loader);
}

static bool load(int way, Arena *arena, Error *err)
{
    Warnings warnings = {.arena = arena};
    DataRequest request = requests[way];
    request.warnings = &warnings;
    Dataset *dataset;
    if (!dataset_open(&dataset, settings[way], request, err))
        return false;
    bool fits = dataset_check_labels(dataset, VOCABULARY, err);
    if (fits) {
        load_micro_batches(dataset, true);
        load_micro_batches(dataset, false);
    }
    dataset_free(dataset);
    return fits;
}

static bool run_pair(const Bytes parts[], Arena *arena, Error *err)
{
    scratch_put("x", parts[1]);
    scratch_put("y", parts[2]);
    return load(way_of(parts[0], WAYS), arena, err);
}

static void describe_arrays(Arena *arena, const char *format)
{
    const char *pair = arena_format(arena, "format: %s\ntrain: {images: x, labels: y}\n", format);
    describe(0, arena, pair, (DataRequest){.targets = &class_targets});
    describe(1, arena, pair, (DataRequest){.targets = &value_targets});
    describe(2, arena,
             arena_format(arena, "%svalid: 50%%\naugment: [random_flip, random_erasing]", pair),
             (DataRequest){.targets = &class_targets});
}

static Bytes gzipped(Arena *arena, Bytes plain)
{
    const char *path = scratch_path(arena, "packed");
    gzFile file = gzopen(path, "wb");
    gzwrite(file, plain.data, plain.size);
    gzclose(file);
    return file_contents(arena, path);
}

static void prepare_idx(Arena *arena)
{
    describe_arrays(arena, "idx");
    Bytes images = LITERAL("\0\0\x08\3\0\0\0\4\0\0\0\2\0\0\0\2"
                           "abcdefghijklmnop");
    Bytes labels = LITERAL("\0\0\x08\1\0\0\0\4\0\1\0\1");
    Bytes floats = LITERAL("\0\0\x0D\2\0\0\0\4\0\0\0\1?\x80\0\0\0\0\0\0@\0\0\0@@\0\0");
    Bytes shorts = LITERAL("\0\0\x0B\4\0\0\0\4\0\0\0\1\0\0\0\1\0\0\0\1"
                           "abcdefgh");
    SOW(LITERAL("0"), gzipped(arena, images), gzipped(arena, labels));
    SOW(LITERAL("0"), shorts, floats);
    SOW(LITERAL("1"), floats, floats);
    SOW(LITERAL("2"), images, labels);
}

/* A header that changes its length would no longer be read, so a length of 0 is filled in. */
static Bytes measured(Arena *arena, Bytes npy)
{
    enum { LENGTH_AT = 8, PREFIX = 10 };
    uint8_t *copy = arena_copy(arena, npy.data, npy.size);
    const uint8_t *end = npy.size > PREFIX ? memchr(copy + PREFIX, '\n', npy.size - PREFIX) : NULL;
    if (end && !copy[LENGTH_AT] && !copy[LENGTH_AT + 1])
        memcpy(copy + LENGTH_AT, &(uint16_t){end + 1 - copy - PREFIX}, sizeof(uint16_t));
    return (Bytes){copy, npy.size};
}

static bool run_npy(const Bytes parts[], Arena *arena, Error *err)
{
    return run_pair((Bytes[]){parts[0], measured(arena, parts[1]), measured(arena, parts[2])},
                    arena, err);
}

#define NPY(descr, order, shape, values)                                                           \
    LITERAL("\x93NUMPY\1\0\0\0{'descr': '" descr "', 'fortran_order': " order ", 'shape': (" shape \
            "), }\n" values)

static void prepare_npy(Arena *arena)
{
    describe_arrays(arena, "npy");
    Bytes labels = NPY("|i1", "False", "4,", "\0\1\0\1");
    Bytes halves = NPY("<f2", "True", "4, 2", "\0<\0@\0B\0D\0<\0@\0B\0D");
    SOW(LITERAL("0"), NPY(">f4", "False", "4L, 1L", "?aaa?bbb?ccc?ddd"), labels);
    SOW(LITERAL("0"), NPY("<f8", "False", "1, 1", "aaaaaaa?"),
        NPY("<i8", "False", "1, 1", "\1\0\0\0\0\0\0\0"));
    SOW(LITERAL("1"), halves, halves);
    SOW(LITERAL("2"), NPY("|u1", "False", "4, 2, 2", "abcdefghijklmnop"), labels);
    SOW(LITERAL("2"), NPY(">u2", "True", "4, 1, 2, 1", "abcdefghijklmnop"), labels);
}

static Bytes zipped(Arena *arena, Bytes images, Bytes labels, bool deflates)
{
    const char *path = scratch_path(arena, "packed");
    struct archive *zip = archive_write_new();
    archive_write_set_format_zip(zip);
    archive_write_set_options(zip, deflates ? "compression=deflate" : "compression=store");
    archive_write_open_filename(zip, path);
    for (int i = 0; i < 2; i++) {
        Bytes contents = measured(arena, i ? labels : images);
        struct archive_entry *entry = archive_entry_new();
        archive_entry_set_pathname(entry, i ? "y_train.npy" : "x_train.npy");
        archive_entry_set_filetype(entry, AE_IFREG);
        archive_entry_set_size(entry, (int64_t)contents.size);
        archive_write_header(zip, entry);
        archive_write_data(zip, contents.data, contents.size);
        archive_entry_free(entry);
    }
    archive_write_free(zip);
    return file_contents(arena, path);
}

/* Ways 0 and 1 take the archive as it is. Way 2 makes one of two .npy files, since a changed one
 * would fail its checksum. */
static bool run_npz(const Bytes parts[], Arena *arena, Error *err)
{
    int way = way_of(parts[0], WAYS);
    scratch_put("set.npz", way == 2 ? zipped(arena, parts[1], parts[2], false) : parts[1]);
    return load(way, arena, err);
}

static void prepare_npz(Arena *arena)
{
    DataRequest request = {.targets = &class_targets};
    describe(0, arena, "{format: npz, train: set.npz}", request);
    describe(1, arena, "{format: npz, train: {images: set.npz/x_train, labels: set.npz}}", request);
    describe(2, arena, "{format: npz, train: set.npz, size: [3, 5], channels: 3, resize: pad}",
             request);
    Bytes images = NPY("<u2", "False", "4, 1, 2", "a\1b\2c\3d\4e\5f\6g\7h\0");
    Bytes labels = NPY("|u1", "False", "4, 1", "\0\1\0\1");
    SOW(LITERAL("0"), zipped(arena, images, labels, true));
    SOW(LITERAL("1"), zipped(arena, images, labels, false));
    SOW(LITERAL("2"), images, labels);
    SOW(LITERAL("2"), NPY("<f2", "True", "4, 2, 1", "\0<\0@\0B\0D\0<\0@\0B\0D"), labels);
}

enum { CIFAR_PIXELS = 3 * 32 * 32 };

/* Pixels mean nothing to the parser, so each # of a part stands for an image. */
static Bytes with_images(Arena *arena, Bytes part)
{
    enum { LONGEST_PART = 64 };
    size_t count = smaller((int64_t)part.size, LONGEST_PART);
    uint8_t *file = arena_allocate(arena, count * CIFAR_PIXELS);
    size_t size = 0;
    for (size_t i = 0; i < count; i++) {
        file[size] = ((const uint8_t *)part.data)[i];
        size += file[size] == '#' ? CIFAR_PIXELS : 1;
    }
    return (Bytes){file, size};
}

static bool run_cifar(const Bytes parts[], Arena *arena, Error *err)
{
    scratch_put("train.bin", with_images(arena, parts[1]));
    scratch_put("test.bin", with_images(arena, parts[2]));
    scratch_put("batches.meta.txt", parts[3]);
    scratch_put("fine_label_names.txt", parts[4]);
    return load(way_of(parts[0], WAYS), arena, err);
}

static void prepare_cifar(Arena *arena)
{
    describe(0, arena, "{format: cifar, train: ., test: .}",
             (DataRequest){.targets = &class_targets});
    describe(1, arena, "{format: cifar, train: [train.bin, test.bin]}",
             (DataRequest){.targets = &class_targets});
    describe(2, arena, "{format: cifar, train: train.bin, valid: 50%}",
             (DataRequest){.targets = &class_targets});
    const char *names = "";
    for (int i = 0; i < 100; i++)
        names = arena_format(arena, "%s%d\n", names, i);
    SOW(LITERAL("0"), LITERAL("\1\x40#"), LITERAL("\2\x41#"), {0}, bytes_of(names));
    SOW(LITERAL("1"), LITERAL("\1#"), LITERAL("\2#"),
        LITERAL("a\nb\nc\nd\ne\r\nf\ng\nh\ni\né\n\n"));
    SOW(LITERAL("2"), LITERAL("\1#\1#"));
}

static Bytes with_header(Arena *arena, int32_t magic, int32_t version, int32_t count, Bytes ids)
{
    const int32_t header[256] = {magic, version, count};
    return bytes_joined(arena, (Bytes){header, sizeof header}, ids);
}

static void prepare_tokens(Arena *arena)
{
    DataRequest causal = {.targets = &next_token_targets,
                          .text = {NO_TOKEN, .vocabulary = VOCABULARY}};
    describe(0, arena, "{format: tokens, train: [x, y], sequence_length: 4}", causal);
    describe(1, arena, "{format: tokens, train: x, valid: 50%, sequence_length: 2}", causal);
    describe(
        2, arena, "{format: tokens, train: x, test: y, tokenizer: ., sequence_length: 6}",
        (DataRequest){.targets = &masked_token_targets, .text = {1, .vocabulary = VOCABULARY}});
    scratch_put("vocab.json", vocabulary_json(arena));
    scratch_put("merges.txt", LITERAL(MERGES));
    Bytes narrow = LITERAL("\5\0\6\0\7\0\x08\0\x09\0\0\1");
    Bytes wide = LITERAL("\5\0\0\0\6\0\0\0\7\0\0\0");
    SOW(LITERAL("0"), with_header(arena, 20240520, 1, 6, narrow), narrow);
    SOW(LITERAL("0"), narrow, with_header(arena, 20240801, 7, 3, wide));
    SOW(LITERAL("1"), bytes_joined(arena, narrow, (Bytes){arena_allocate(arena, 4096), 4096}));
    SOW(LITERAL("2"), narrow, narrow);
}

const Target idx_target = {"idx", prepare_idx, run_pair};
const Target npy_target = {"npy", prepare_npy, run_npy};
const Target npz_target = {"npz", prepare_npz, run_npz};
const Target cifar_target = {"cifar", prepare_cifar, run_cifar};
const Target tokens_target = {"tokens", prepare_tokens, run_pair};
