#include "base/memory.h"
#include "data/dataset_private.h"
#include "data/read_guard.h"

#include <stdlib.h>

const char *const split_names[SPLIT_COUNT + 1] = {"train", "valid", "test", NULL};

typedef struct DatasetOpening {
    Dataset *dataset;
    DataRequest request;
} DatasetOpening;

static bool open_guarded(void *subject, Error *err)
{
    const DatasetOpening *opening = subject;
    Dataset *dataset = opening->dataset;
    bool opened = dataset->source->modality->open(dataset, &opening->request, err);
    /* A change may also be why a file looked damaged. */
    return data_files_check(&dataset->files, err) && opened;
}

bool dataset_open(Dataset **dataset, const DataSettings *settings, DataRequest request, Error *err)
{
    *dataset = NULL;
    if (request.targets->check && !request.targets->check(settings, err))
        return false;
    Dataset *opened = MEMORY_NEW(Dataset);
    opened->settings = settings;
    opened->source = data_source(settings);
    opened->targets = request.targets;
    opened->info.notes.arena = opened->files.arena = &opened->arena;
    if (!request.text.tokenizer)
        request.text.tokenizer = settings->tokenizer.path.text;
    request.files = &opened->files;
    request.notes = &opened->info.notes;
    opened->report_damage = request.report_damage;
    if (!read_guard_run(&opened->files, open_guarded, &(DatasetOpening){opened, request}, err)) {
        dataset_free(opened);
        return false;
    }
    *dataset = opened;
    return true;
}

bool dataset_open_rows(Dataset **dataset, DataSettings *settings, DataRequest request, Texts paths,
                       Arena *arena, Error *err)
{
    settings->train = settings->valid = (SplitFiles){0};
    settings->test =
        (SplitFiles){.path_count = paths.count, .paths = ARENA_NEW(arena, Path, paths.count)};
    for (int i = 0; i < paths.count; i++)
        settings->test.paths[i].text = paths.values[i];
    EvalRequest evaluating = *request.evaluating;
    evaluating.opens[SPLIT_TEST] = true;
    request.evaluating = &evaluating;
    request.is_unlabelled = true;
    return dataset_open(dataset, settings, request, err);
}

void dataset_free(Dataset *dataset)
{
    if (!dataset)
        return;
    for (int split = 0; split < SPLIT_COUNT; split++) {
        samples_close(&dataset->stored[split]);
        free(dataset->views[split].reported);
        corpus_close(&dataset->text.stored[split]);
    }
    tokenizer_free(dataset->text.vocabulary.tokenizer);
    free(dataset->holdout_order);
    free(dataset->class_samples);
    free(dataset->scale_and_shift);
    arena_free(&dataset->arena);
    free(dataset);
}

const DatasetInfo *dataset_info(const Dataset *dataset)
{
    return &dataset->info;
}

DataFile *dataset_files(int64_t *count, Arena *arena, const Dataset *dataset)
{
    DataFile *files = NULL;
    *count = 0;
    for (int i = 0; i < dataset->files.count; i++) {
        DataFile file = *dataset->files.items[i];
        if (file.cache_inode)
            continue;
        file.path = arena_format(arena, "%s", file.path);
        ARENA_APPEND(arena, files, *count, file);
    }
    for (Split split = 0; split < SPLIT_COUNT; split++) {
        const Samples *samples = &dataset->stored[split];
        for (int64_t i = 0; i < samples->count && samples->source->file_of; i++) {
            DataFile file = samples->source->file_of(arena, samples, i);
            if (!file.cache_inode)
                ARENA_APPEND(arena, files, *count, file);
        }
    }
    return files;
}

bool dataset_check_labels(const Dataset *dataset, int64_t outputs, Error *err)
{
    return dataset->source->modality->check_labels(dataset, outputs, err);
}
