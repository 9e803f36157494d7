/* The blocks of memory that each device holds, which `plan` adds up and a rank allocates. */
#pragma once

#include "model/update.h"
#include "parallel/job.h"

/* The graph's regions come first. */
typedef enum Block {
    BLOCK_SUM = REGION_COUNT,
    BLOCK_TALLY,
    BLOCK_STATE,
    BLOCK_SQUARES,
    BLOCK_TRUST_SQUARES,
    BLOCK_LENGTHS,
    BLOCK_DECAYS,
    BLOCK_MOMENTUM,
    BLOCK_SPANS,
    BLOCK_TRUST,
    BLOCK_SLOT, /* the first of MAX_SLOTS */
    BLOCK_COUNT = BLOCK_SLOT + MAX_SLOTS,
} Block;

/* The chunks that each device owns. Chunks of zeros make the slices equal. */
int64_t blocks_slice_chunks(const Job *job);

/* Those of all devices; those that they read and exchange in fp32; and the rest, in bf16. */
Range blocks_all_chunks(const Job *job);
Range blocks_wide_chunks(const Job *job);
Range blocks_narrow_chunks(const Job *job);

/* Whether the devices compute in one memory. They then hold the weights once, and exchange none. */
bool blocks_are_shared(const Job *job);
/* Whether each device can read every other's gradient: so, or because it is alone and no library's
 * transport was asked for. The owner of a slice then adds those up itself, and needs an integer sum
 * only between a step's rounds. */
bool blocks_are_pooled(const Job *job);

typedef enum Home {
    HOME_DEVICE,
    HOME_COLLECTIVE, /* the device's too, but collectives work on it */
    /* These two only where blocks are shared. */
    HOME_COMMON,  /* one for all devices */
    HOME_PASSING, /* beside the other devices', and holding nothing between steps */
} Home;

Home block_home(const Job *job, int block);

/* 0 for one that is not needed. */
int64_t block_bytes(const Job *job, int block, bool training);
/* So many of those come first and are never touched in a common block. */
int64_t block_idle_bytes(const Job *job, int block);

/* What a step sends to the owners and back, summed over the slices. */
int64_t blocks_exchanged_bytes(const Job *job);

/* One device's blocks, with its share of the common ones. */
int64_t blocks_bytes(const Job *job, bool training);

/* The most that the host holds of blocks and of a snapshot. */
int64_t blocks_host_bytes(const Job *job, bool training);
