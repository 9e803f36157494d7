/* Finds copies of a split's image files among those of training. Sizes are known from the listing
 * and rule out most, so few files are read. */
#include "data/dataset_private.h"
#include "data/mapping.h"
#include "data/sources/image_files.h"
#include "data/table/groups.h"

#include <stdlib.h>

/* These bound the start of a run on a million files, or on files that all have one size. */
enum { MOST_COMPARED = 1024, MOST_READ = 4096, MOST_READ_BYTES = 256 << 20 };

/* Some of a split's samples. */
typedef struct Candidates {
    const View *view;
    int64_t count;
    int64_t indices[MOST_READ]; /* in the view */
    uint64_t keys[MOST_READ];
} Candidates;

typedef struct CopySearch {
    const Dataset *dataset;
    Split split;
    struct CopiesFound {
        int64_t count, first;
    } found;
} CopySearch;

static const ImageList *images_of(const View *view)
{
    return &((const ImageFiles *)view->samples->state)->images;
}

static uint64_t size_of(const View *view, int64_t index)
{
    return image_list_version(images_of(view), view_index(view, index)).size;
}

static int by_value(const void *first, const void *second)
{
    uint64_t a = *(const uint64_t *)first, b = *(const uint64_t *)second;
    return (a > b) - (a < b);
}

/* Takes those of `wanted` evenly spaced samples that have one of the sorted `sizes`. */
static void choose(Candidates *chosen, int64_t samples, int64_t wanted, Keys sizes)
{
    int64_t bytes = 0;
    for (int64_t i = 0; i < wanted && chosen->count < MOST_READ && bytes < MOST_READ_BYTES; i++) {
        int64_t index = i * samples / wanted;
        uint64_t size = size_of(chosen->view, index);
        if (!size || !bsearch(&size, sizes.values, sizes.count, sizeof size, by_value))
            continue;
        bytes += (int64_t)size;
        chosen->indices[chosen->count] = index;
        chosen->keys[chosen->count++] = size;
    }
}

/* A file that cannot be read is for loading to report. */
static void hash_contents(Candidates *files)
{
    int64_t kept = 0;
    for (int64_t i = 0; i < files->count; i++) {
        int64_t index = files->indices[i];
        PathText path = image_list_path(images_of(files->view), view_index(files->view, index));
        files->indices[kept] = index;
        files->keys[kept] = 0;
        kept += mapping_hash_file(&files->keys[kept], path.text, &(Error){0});
    }
    files->count = kept;
}

static bool search(void *subject, Error *err)
{
    CopySearch *job = subject;
    const int64_t *samples = job->dataset->info.samples;
    ScratchArena arena = {0};
    Candidates *own = ARENA_NEW(&arena, Candidates, 1), *train = ARENA_NEW(&arena, Candidates, 1);
    own->view = &job->dataset->views[job->split];
    train->view = &job->dataset->views[SPLIT_TRAIN];

    int64_t compared = smaller(samples[job->split], MOST_COMPARED);
    uint64_t sizes[MOST_COMPARED];
    for (int64_t i = 0; i < compared; i++)
        sizes[i] = size_of(own->view, i * samples[job->split] / compared);
    qsort(sizes, compared, sizeof *sizes, by_value);
    choose(train, samples[SPLIT_TRAIN], samples[SPLIT_TRAIN], (Keys){sizes, compared});
    qsort(train->keys, train->count, sizeof *train->keys, by_value);
    choose(own, samples[job->split], compared, (Keys){train->keys, train->count});

    hash_contents(own);
    hash_contents(train);
    SharedKeys shared;
    if (!keys_find_shared(&shared, (Keys){own->keys, own->count}, (Keys){train->keys, train->count},
                          err))
        return false;
    job->found = (struct CopiesFound){shared.count, own->indices[shared.own]};
    return true;
}

bool image_copies_report(const Dataset *dataset, Split split, const DataRequest *request,
                         Error *err)
{
    const View *view = &dataset->views[split];
    const ImageList *train = images_of(&dataset->views[SPLIT_TRAIN]);
    /* Images within a table are told apart by their bytes as it is read. */
    if (!view->samples || train->pack || images_of(view)->pack)
        return true;
    if (train->counts->has_all[split - SPLIT_VALID]) /* which has had its warning */
        return true;
    CopySearch job = {dataset, .split = split};
    if (!host_shared_compute(&job.found, sizeof job.found, request->host_shared, search, &job, err))
        return false;
    ScratchArena arena = {0};
    int64_t samples = dataset->info.samples[split];
    source_report_leak(request,
                       (Leak){split, samples > MOST_COMPARED ? "sampled image" : "image",
                              job.found.count, smaller(samples, MOST_COMPARED),
                              dataset_sample_name(&arena, dataset, split, job.found.first)});
    return true;
}
