/* One device's part of a job: its memory and its compiled programs. All ranks of a group call each
 * function here together, unless it says otherwise. */
#pragma once

#include "data/loader.h"
#include "train/buckets.h"
#include "train/buffers.h"
#include "train/profile/profiler.h"

/* The part of the training pass that completes one bucket of gradients, as in DDP. A chunk
 * is CHUNK elements of the flat vector of weights. */
typedef struct BucketPrograms {
    Range chunks;
    ProfiledProgram forward_backward[MAX_LENGTH_BUCKETS];
    ProfiledProgram start_sum, add_to_sum; /* the integer sum, in a step's first round and later */
} BucketPrograms;

/* An UpdatePhase, compiled. */
typedef struct PhaseProgram {
    ProfiledProgram program;
    double *squared_norms;
    int squared_norms_per_chunk;
} PhaseProgram;

typedef struct Rank {
    const Job *job;
    ProcessGroup *group;
    const Backend *backend;
    Device *device;
    Communicator *comm;
    Arena arena;
    Timer *timer;       /* if training */
    Profiler *profiler; /* if profiling */
    int64_t step;       /* the one being queued */

    bool training;
    void *buffers[BUFFER_COUNT];
    UpdateMemory memory; /* the same buffers, by name */
    Range own_chunks;    /* the slice of the weights that this rank updates */
    Counts counts;       /* of the micro-batches fed since the step statistics were cleared */
    int length_bucket;   /* of the micro-batch fed last */

    ProfiledProgram evaluation[MAX_LENGTH_BUCKETS];
    BucketPrograms gradient_buckets[MAX_BUCKETS];
    int bucket_count;
    PhaseProgram phases[MAX_PHASES];
    int phase_count;
} Rank;

/* rank_close follows even a failed rank_open. */
bool rank_open(Rank *rank, const Job *job, ProcessGroup *group, bool training, Error *err);
void rank_close(Rank *rank, bool failed);
/* The part of rank_open that allocates and compiles. Only the communicator's `allocate` involves
 * others. */
bool rank_prepare(Rank *rank, Error *err);

/* Shared buffers get only their addresses here. They take memory in rank_commit_pages. */
bool rank_allocate(Rank *rank, Error *err);
bool rank_commit_pages(Rank *rank, BufferPlacement placement, Error *err);
/* After this, the rank runs no program. */
bool rank_discard_scratch(Rank *rank, Error *err);
/* These two are for one rank alone. The stride is in bytes, from one rank's buffer to the next. */
int64_t rank_scratch_stride(const Rank *rank, int buffer);
UpdateTables rank_tables_in(void *const buffers[BUFFER_COUNT]);

/* Gives every device the state in rank 0's snapshot, which may then be discarded if training. The
 * others pass NULL. */
bool rank_restore(Rank *rank, Snapshot *snapshot, StepState *state, Error *err);
/* For rank 0 alone: a snapshot to fill until the next step, at the least cost. It borrows the
 * devices' vectors where the host can read them, and else those of `snapshot`. */
Snapshot rank_borrow_snapshot(const Rank *rank, const Snapshot *snapshot);
/* These fill rank 0's snapshot: with the weights and running statistics, and with the optimizer
 * state. The others pass NULL. */
bool rank_gather_weights(Rank *rank, Snapshot *snapshot, Error *err);
bool rank_gather_optimizer_state(Rank *rank, Snapshot *snapshot, Error *err);

/* All-gathers `chunks`, which may be empty, of a vector that the communicator allocated. */
bool rank_gather_chunks(Rank *rank, void *vector, Range chunks, int64_t chunk_bytes, Error *err);

/* A loader for this rank, with its part of the host's workers. */
bool rank_new_loader(Loader **loader, const Rank *rank, LoaderPlan plan, Error *err);

/* Not collective. rank_feed_* upload the loader's next micro-batch; rank_feed_training times it. */
bool rank_run(Rank *rank, const ProfiledProgram *program, Error *err);
bool rank_upload_micro_batch(Rank *rank, const void *batch, Error *err);
bool rank_feed_micro_batch(Rank *rank, Loader *loader, Error *err);
bool rank_feed_training(Rank *rank, Loader *loader, Error *err);
bool rank_clear_step_stats(Rank *rank, int64_t stat_count, Error *err);

/* Work queued from now on counts as `use`. rank_time_parallel does nothing on one device. */
bool rank_time(Rank *rank, TimeUse use, Error *err);
bool rank_time_parallel(Rank *rank, TimeUse use, Error *err);

/* The step statistics are the sums behind the metrics, BatchNorm's moments and the loader's counts.
 * rank_sum_step_stats uploads those counts and all-reduces it all. `first` and `end` are in bytes.
 */
bool rank_sum_step_stats(Rank *rank, int64_t stat_count, Error *err);
bool rank_upload_counts(Rank *rank, Error *err);
bool rank_all_reduce_stats(Rank *rank, int64_t first, int64_t end, Error *err);

bool rank_evaluate(Evaluation *evaluation, Rank *rank, Split split, Error *err);

typedef void Predicted(void *context, int64_t sample, const float *outputs);

/* Reports each sample of the test split in turn. For a group of one. */
bool rank_predict(Rank *rank, Predicted *report, void *context, Error *err);

/* A language model's logits for token `row` of one sequence. For a group of one. */
bool rank_predict_token(float *logits, Rank *rank, Tokens tokens, int64_t row, Error *err);
