/* The micro-batches of a plan are numbered in the order of their use, and number n is prepared in
 * slot n % slot_count of a ring. Workers claim numbers in turn, and may finish them in any order.
 */
#include "data/loader.h"

#include "base/memory.h"
#include "base/os/extensions.h"
#include "base/os/signals.h"
#include "base/os/system.h"
#include "data/dataset_private.h"
#include "data/read_guard.h"

#include <assert.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { SLOT_ALIGNMENT = 256, SLOTS_PER_WORKER = 2 };

typedef struct LoaderSlot {
    bool ready; /* under the lock; the rest is its worker's until then, and then its user's */
    bool filled;
    Error error;
    uint8_t *batch;
} LoaderSlot;

typedef struct LoaderWorker {
    Loader *loader;
    pthread_t thread;
    Workspace workspace;
} LoaderWorker;

struct Loader {
    const Dataset *dataset;
    LoaderPlan plan;
    BatchLayout layout;
    LengthBuckets buckets;
    int64_t total;
    int slot_count;
    LoaderSlot *slots;
    uint8_t *batches;
    int thread_count;
    int worker_count; /* without threads there is one, which loader_next stands in for */
    LoaderWorker *workers;

    pthread_mutex_t lock;
    pthread_cond_t slot_freed;
    pthread_cond_t slot_ready;
    int64_t claimed;
    int64_t requested; /* the last of these is lent, or waited for; the others' slots are free */
    bool stopping;
};

static LoaderSlot *slot_of(const Loader *loader, int64_t number)
{
    return &loader->slots[number % loader->slot_count];
}

Shuffle micro_batch_epoch(const MicroBatch *batch)
{
    const LoaderPlan *plan = batch->plan;
    int64_t count = batch->dataset->info.samples[plan->split];
    return (Shuffle){plan->seed, PURPOSE_SHUFFLE, batch->step / (count / plan->global_batch),
                     count};
}

int64_t micro_batch_sample(const MicroBatch *batch, int64_t i)
{
    const LoaderPlan *plan = batch->plan;
    if (!plan->training)
        return batch->first + i;
    Shuffle epoch = micro_batch_epoch(batch);
    int64_t step_in_epoch = batch->step % (epoch.count / plan->global_batch);
    int64_t position = step_in_epoch * plan->global_batch + batch->first + i;
    return batch->dataset->settings->shuffle ? shuffle_at(epoch, position) : position;
}

static bool fill_guarded(void *subject, Error *err)
{
    const MicroBatch *batch = subject;
    const Dataset *dataset = batch->dataset;
    /* A change in a file that training does not read would otherwise show only on resuming. */
    if (batch->first == 0 && dataset->files.count)
        read_guard_note(dataset->files.items[batch->step % dataset->files.count]);
    return dataset->source->modality->fill(batch, err);
}

static void fill_slot(LoaderWorker *worker, int64_t number)
{
    const Loader *loader = worker->loader;
    const LoaderPlan *plan = &loader->plan;
    LoaderSlot *slot = slot_of(loader, number);
    int64_t micro_batch = plan->micro_batches.first + number % plan->micro_batches.count;
    MicroBatch batch = {.bytes = slot->batch,
                        .layout = &loader->layout,
                        .buckets = &loader->buckets,
                        .dataset = loader->dataset,
                        .plan = plan,
                        .step = plan->steps.first + number / plan->micro_batches.count,
                        .first = micro_batch * plan->micro_batch_size,
                        .workspace = &worker->workspace};
    slot->filled = read_guard_run(&loader->dataset->files, fill_guarded, &batch, &slot->error);
}

static void *work(void *argument)
{
    LoaderWorker *worker = argument;
    Loader *loader = worker->loader;
    pthread_mutex_lock(&loader->lock);
    while (!loader->stopping && loader->claimed < loader->total) {
        if (loader->claimed >= loader->requested - 1 + loader->slot_count) {
            pthread_cond_wait(&loader->slot_freed, &loader->lock);
            continue;
        }
        int64_t number = loader->claimed++;
        pthread_mutex_unlock(&loader->lock);
        fill_slot(worker, number);
        pthread_mutex_lock(&loader->lock);
        slot_of(loader, number)->ready = true;
        pthread_cond_signal(&loader->slot_ready);
    }
    pthread_mutex_unlock(&loader->lock);
    return NULL;
}

int64_t loader_bytes(const Dataset *dataset, int64_t micro_batch_size, int64_t loaders,
                     int64_t workers)
{
    int64_t slot_bytes = batch_layout(&dataset_info(dataset)->format, micro_batch_size).bytes;
    return shape_bytes(
        SHAPE(TYPE_U8, loaders + SLOTS_PER_WORKER * workers, round_up(slot_bytes, SLOT_ALIGNMENT)));
}

static bool allocate_ring(Loader *loader, int workers, Error *err)
{
    loader->slot_count = 1 + SLOTS_PER_WORKER * workers;
    int64_t bytes = loader_bytes(loader->dataset, loader->plan.micro_batch_size, 1, workers);
    int64_t stride = bytes / loader->slot_count;
    loader->slots = calloc(loader->slot_count, sizeof *loader->slots);
    loader->workers = calloc(larger(workers, 1), sizeof *loader->workers);
    if (bytes <= system_memory_bytes())
        loader->batches = aligned_new(SLOT_ALIGNMENT, bytes);
    if (!loader->slots || !loader->workers || !loader->batches)
        return fail_memory(err, "no memory for %s of input; lower batch.micro or data.workers",
                           bytes_text(bytes).text);
    memset(loader->batches, 0, bytes);
    for (int i = 0; i < loader->slot_count; i++)
        loader->slots[i].batch = loader->batches + i * stride;
    loader->worker_count = (int)larger(workers, 1);
    for (int i = 0; i < loader->worker_count; i++)
        loader->workers[i].loader = loader;
    return true;
}

static bool start_workers(Loader *loader, int workers, Error *err)
{
    int status = 0;
    while (status == 0 && loader->thread_count < workers) {
        LoaderWorker *worker = &loader->workers[loader->thread_count];
        status = thread_create_masked(&worker->thread, work, worker);
        loader->thread_count += status == 0;
    }
    return status == 0 ||
           fail(err, "cannot start a loader thread: %s; lower data.workers", strerror(status));
}

bool loader_new(Loader **loader, const Dataset *dataset, LoaderPlan plan, Error *err)
{
    *loader = NULL;
    assert(!plan.training || plan.global_batch <= dataset_info(dataset)->samples[plan.split]);
    if (!plan.training)
        plan.steps = (Range){0, 1};
    Loader *made = MEMORY_NEW(Loader);
    const SampleFormat *format = &dataset->info.format;
    *made = (Loader){.dataset = dataset,
                     .plan = plan,
                     .layout = batch_layout(format, plan.micro_batch_size),
                     .buckets = batch_length_buckets(format, plan.micro_batch_size),
                     .total = plan.steps.count * plan.micro_batches.count,
                     .lock = PTHREAD_MUTEX_INITIALIZER,
                     .slot_freed = PTHREAD_COND_INITIALIZER,
                     .slot_ready = PTHREAD_COND_INITIALIZER};
    int workers = (int)smaller(plan.workers, made->total);
    if (!allocate_ring(made, workers, err) || !start_workers(made, workers, err)) {
        loader_free(made);
        return false;
    }
    *loader = made;
    return true;
}

static const LoaderSlot *next_slot(Loader *loader)
{
    LoaderSlot *slot = slot_of(loader, loader->requested);
    if (loader->thread_count == 0) {
        fill_slot(loader->workers, loader->requested++);
        return slot;
    }
    pthread_mutex_lock(&loader->lock);
    loader->requested++;
    pthread_cond_signal(&loader->slot_freed);
    while (!slot->ready)
        pthread_cond_wait(&loader->slot_ready, &loader->lock);
    slot->ready = false;
    pthread_mutex_unlock(&loader->lock);
    return slot;
}

bool loader_next(const void **batch, Loader *loader, Error *err)
{
    assert(loader->requested < loader->total);
    const LoaderSlot *slot = next_slot(loader);
    if (!slot->filled)
        *err = slot->error;
    *batch = slot->batch;
    return slot->filled;
}

void loader_free(Loader *loader)
{
    if (!loader)
        return;
    pthread_mutex_lock(&loader->lock);
    loader->stopping = true;
    pthread_cond_broadcast(&loader->slot_freed);
    pthread_mutex_unlock(&loader->lock);
    for (int i = 0; i < loader->thread_count; i++)
        pthread_join(loader->workers[i].thread, NULL);
    pthread_cond_destroy(&loader->slot_ready);
    pthread_cond_destroy(&loader->slot_freed);
    pthread_mutex_destroy(&loader->lock);
    for (int i = 0; i < loader->worker_count; i++)
        workspace_release(&loader->workers[i].workspace);
    free(loader->workers);
    aligned_free(loader->batches);
    free(loader->slots);
    free(loader);
}

/* A worker that has no core of its own only interrupts a device. */
int loader_auto_workers(const Dataset *dataset, int devices, int spare_cores)
{
    int64_t each = dataset->source->modality->workers_per_device(dataset);
    return (int)smaller(larger(spare_cores, 0), each * devices);
}
