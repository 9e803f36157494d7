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

/* 0 for one that is not needed. */
int64_t block_bytes(const Job *job, int block, bool training);

/* Whether collectives work on it. */
bool block_is_collective(int block);

/* What a step sends to the owners and back, summed over the slices. */
int64_t blocks_exchanged_bytes(const Job *job);

int64_t blocks_bytes(const Job *job, bool training);

/* For training: one device's blocks, and all that the host holds but the data. */
int64_t blocks_device_bytes(const Job *job);
int64_t blocks_host_bytes(const Job *job);
