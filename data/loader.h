/* Prepares micro-batches ahead of their use. A micro-batch's bytes depend on the seed, the step and
 * its place in the global batch, never on who loads it or with how many workers. */
#pragma once

#include "data/dataset.h"

/* For each of `steps` in turn, the loader yields `micro_batches`.
 *
 * In training, an epoch is samples / global_batch steps over that epoch's shuffle, whose remainder
 * is dropped; samples are augmented. Otherwise there is the one step 0, and micro-batch i holds the
 * split's samples from i * micro_batch_size, as they are; the last is filled up with zeros labelled
 * NO_TARGET, or in text with samples of no tokens. */
typedef struct LoaderPlan {
    Split split;
    bool training;
    uint64_t seed;
    int64_t global_batch;
    int64_t micro_batch_size;
    Range steps;
    Range micro_batches; /* may be empty */
    int workers;         /* threads; with none, loader_next does the work */
} LoaderPlan;

typedef struct Loader Loader;

bool loader_new(Loader **loader, const Dataset *dataset, LoaderPlan plan, Error *err);

/* Lends the next micro-batch, laid out by batch_layout, until the next call. Allocates nothing. */
bool loader_next(const void **batch, Loader *loader, Error *err);

/* May be called at any point, and with NULL. */
void loader_free(Loader *loader);

/* What `loaders` loaders hold of micro-batches, with `workers` threads between them. */
int64_t loader_bytes(const Dataset *dataset, int64_t micro_batch_size, int64_t loaders,
                     int64_t workers);

/* What `data.workers: auto` means for a host that runs `devices` devices and has `spare_cores` left
 * over. */
int loader_auto_workers(const Dataset *dataset, int devices, int spare_cores);
