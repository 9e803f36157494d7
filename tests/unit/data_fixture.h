/* What the tests of the data layer share: a scratch folder, files in it, and a recipe. */
#pragma once

#include "base/os/files.h"
#include "data/dataset_private.h"
#include "data/loader.h"

#include <ftw.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#undef fail /* cmocka has its own */
#include <cmocka.h>

#define IDX_PAIR "format: idx\ntrain: {images: x, labels: y}\n"
#define NPY_PAIR "format: npy\ntrain: {images: x, labels: y}\n"

static Arena arena;
static Error error;
static char *folder;
static DataRequest request = {.targets = &class_targets};

static inline const char *path_of(const char *name)
{
    return arena_format(&arena, "%s/%s", folder, name);
}

static inline int make_folder(void **state)
{
    (void)state;
    folder = mkdtemp(arena_format(&arena, "%s/lockstep-data-XXXXXX", P_tmpdir));
    return folder ? 0 : -1;
}

static inline int remove_entry(const char *path, const struct stat *status, int kind,
                               struct FTW *at)
{
    (void)status;
    (void)kind;
    (void)at;
    return remove(path);
}

static inline int remove_folder(void **state)
{
    (void)state;
    enum { OPEN_FOLDERS = 8 };
    int status = nftw(folder, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
    arena_free(&arena);
    request = (DataRequest){.targets = &class_targets};
    return status;
}

/* A test that starts in an empty folder. */
#define FRESH_TEST(test) cmocka_unit_test_setup_teardown(test, make_folder, remove_folder)

static inline void assert_succeeds(bool succeeded)
{
    if (!succeeded) {
        fail_msg("%s", error.message);
        abort(); /* not reached, but cmocka does not declare that */
    }
}

/* The path, in a folder that now exists. */
static inline const char *new_path(const char *name)
{
    const char *path = path_of(name);
    int folder_length = (int)(strrchr(path, '/') - path);
    assert_succeeds(folder_make(arena_format(&arena, "%.*s", folder_length, path), &error));
    return path;
}

static inline void write_file(const char *name, Bytes head, Bytes tail)
{
    FILE *file = fopen(new_path(name), "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(head.data, 1, head.size, file), head.size);
    assert_int_equal(fwrite(tail.data, 1, tail.size, file), tail.size);
    assert_int_equal(fclose(file), 0);
}

#define TEXT(literal) ((Bytes){literal, sizeof(literal) - 1})
#define VALUES(Type, ...) ((Bytes){(Type[]){__VA_ARGS__}, sizeof((Type[]){__VA_ARGS__})})

static inline Bytes zeros(size_t size)
{
    return (Bytes){arena_allocate(&arena, size), size};
}

static inline void write_npy_header(const char *name, int version, const char *header, Bytes values)
{
    size_t prefix = version == 1 ? 10 : 12;
    size_t length = strlen(header);
    char *head = arena_format(&arena, "%-*s%s", (int)prefix, "\x93NUMPY", header);
    uint8_t numbers[] = {version, 0, length % 256, length / 256, 0, 0};
    memcpy(head + 6, numbers, prefix - 6);
    write_file(name, (Bytes){head, prefix + length}, values);
}

static inline void write_npy(const char *name, const char *descr, const char *shape, Bytes values)
{
    const char *header = arena_format(
        &arena, "{'descr': '%s', 'fortran_order': False, 'shape': (%s), }  \n", descr, shape);
    write_npy_header(name, 1, header, values);
}

static inline bool read_settings(DataSettings **settings, const char *yaml)
{
    *settings = ARENA_NEW(&arena, DataSettings, 1);
    Item *root;
    SourcePosition start = {.file = "r.yaml", .folder = folder};
    return document_parse(&root, &arena, yaml, strlen(yaml), start, &error) &&
           settings_read(*settings, &data_section, root, "data", &arena, &error);
}

static inline bool try_open(Dataset **dataset, const char *yaml)
{
    DataSettings *settings;
    return read_settings(&settings, yaml) && dataset_open(dataset, settings, request, &error);
}

static inline Dataset *open_data(const char *yaml)
{
    Dataset *dataset = NULL;
    assert_succeeds(try_open(&dataset, yaml));
    return dataset;
}

static inline uint64_t fingerprint_of(const char *yaml)
{
    Dataset *dataset = open_data(yaml);
    uint64_t fingerprint = dataset_info(dataset)->fingerprint;
    dataset_free(dataset);
    return fingerprint;
}

static inline void assert_mentions(const char *phrase)
{
    if (!strstr(error.message, phrase))
        fail_msg("\"%s\" lacks \"%s\"", error.message, phrase);
}

static inline void assert_refused(const char *yaml, const char *phrase)
{
    Dataset *dataset;
    if (try_open(&dataset, yaml))
        fail_msg("no refusal with \"%s\"", phrase);
    assert_int_equal(error.kind, ERROR_INPUT);
    assert_mentions("r.yaml:");
    assert_mentions(phrase);
}

/* As it is scored. */
static inline void load_sample(void *sample, int32_t *label, const Dataset *dataset, Split split,
                               int64_t index)
{
    Workspace workspace = {0};
    const View *view = &dataset->views[split];
    LoadArgs args = {view_index(view, index), &workspace, NULL};
    assert_succeeds(view->samples->source->load(sample, view->samples, args, &error));
    *label = view->samples->labels[args.index];
    workspace_release(&workspace);
}

/* The training set is these samples, end to end, in this shape. */
static inline void assert_samples(const char *yaml, Shape shape, Bytes expected)
{
    Dataset *dataset = open_data(yaml);
    const DatasetInfo *info = dataset_info(dataset);
    assert_true(shape_equal(info->format.shape, shape));
    assert_int_equal(info->samples[SPLIT_TRAIN] * shape_bytes(shape), expected.size);
    uint8_t *found = arena_allocate(&arena, expected.size);
    for (int64_t i = 0; i < info->samples[SPLIT_TRAIN]; i++)
        load_sample(found + i * shape_bytes(shape), &(int32_t){0}, dataset, SPLIT_TRAIN, i);
    assert_memory_equal(found, expected.data, expected.size);
    dataset_free(dataset);
}

static inline BatchLayout layout_of(const Dataset *dataset, LoaderPlan plan)
{
    return batch_layout(&dataset_info(dataset)->format, plan.micro_batch_size);
}

/* Copies of all that the plan yields. */
static inline uint8_t **end_readback(const Dataset *dataset, LoaderPlan plan)
{
    int64_t count = plan.steps.count * plan.micro_batches.count;
    uint8_t **batches = ARENA_NEW(&arena, uint8_t *, count);
    Loader *loader;
    assert_succeeds(loader_new(&loader, dataset, plan, &error));
    for (int64_t i = 0; i < count; i++) {
        const void *batch;
        assert_succeeds(loader_next(&batch, loader, &error));
        batches[i] = arena_copy(&arena, batch, layout_of(dataset, plan).bytes);
    }
    loader_free(loader);
    return batches;
}

static inline void *part_of(uint8_t *batch, BatchLayout layout, const char *name)
{
    return batch_field_data(&layout, batch, name);
}

static inline LoaderPlan training_plan(int64_t micro, int64_t micro_batches, int64_t steps)
{
    return (LoaderPlan){.training = true,
                        .seed = 7,
                        .global_batch = micro * micro_batches,
                        .micro_batch_size = micro,
                        .steps = {0, steps},
                        .micro_batches = {0, micro_batches}};
}

/* The whole split as one micro-batch, with a place to spare. */
static inline LoaderPlan evaluation_plan(const Dataset *dataset, Split split)
{
    return (LoaderPlan){.split = split,
                        .micro_batch_size = dataset_info(dataset)->samples[split] + 1,
                        .steps = {0, 1},
                        .micro_batches = {0, 1}};
}

static inline void assert_yields(const Dataset *dataset, LoaderPlan plan, uint8_t **expected)
{
    uint8_t **found = end_readback(dataset, plan);
    for (int64_t i = 0; i < plan.steps.count * plan.micro_batches.count; i++)
        assert_memory_equal(found[i], expected[i], layout_of(dataset, plan).bytes);
}

/* Also for a run that starts at the last step. Returns what they all yield. */
static inline uint8_t **collect_with_any_workers(const Dataset *dataset, LoaderPlan plan)
{
    uint8_t **batches = end_readback(dataset, plan);
    for (plan.workers = 1; plan.workers < 8; plan.workers *= 2)
        assert_yields(dataset, plan, batches);
    plan.steps = (Range){plan.steps.count - 1, 1};
    assert_yields(dataset, plan, batches + plan.steps.first * plan.micro_batches.count);
    return batches;
}
