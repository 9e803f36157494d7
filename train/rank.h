/* One device's part of a job: its memory and its compiled programs. All ranks of a group call each
 * function here together, unless it says otherwise. */
#pragma once

#include "data/loader.h"
#include "train/buffers.h"
#include "train/profile/profiler.h"

/* It computes a round's first micro-batch, the update and evaluations, and is in use unless a
 * function here says otherwise. The streams of a round's other micro-batches follow it. */
enum { MAIN_STREAM = 0 };

/* A Stage, compiled for each stream and length bucket. */
typedef struct StagePrograms {
    Stage stage;
    ProfiledProgram (*forward_backward)[MAX_LENGTH_BUCKETS];
} StagePrograms;

/* The work on one bucket, all of it on the sum's stream. */
typedef struct BucketPrograms {
    /* A step's gradients join the integer sum in `turns` calls of `accumulate`. The first one
     * overwrites the sum, and the last may have fewer micro-batches to add. */
    int64_t turns;
    ProfiledProgram first, middle, last;
    ProfiledProgram narrow[MAX_STREAMS]; /* casts a stream's gradients for the wire */
    /* A bucket that is gathered in fp32 may end in weights that have a low-precision copy. */
    bool has_copies;
    ProfiledProgram cast_copies;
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
    Buckets buckets;     /* if training; this rank updates its slice of each */
    Counts counts;       /* of the micro-batches fed since the step statistics were cleared */
    int length_bucket;   /* of the micro-batch fed last */

    int stream;     /* in use */
    int sum_stream; /* adds up and sends gradients; the main one unless collectives overlap */
    int fed;        /* streams that have a micro-batch in this round */
    int length_buckets[MAX_STREAMS]; /* of those */
    int stale_buckets; /* the last so many: their new weights have yet to be gathered */

    ProfiledProgram evaluation[MAX_LENGTH_BUCKETS];
    StagePrograms stages[MAX_STAGES];
    int stage_count;
    BucketPrograms bucket_programs[MAX_BUCKETS];
    PhaseProgram phases[MAX_PHASES];
    int phase_count;
    ProfiledProgram swap_average;
} Rank;

/* rank_close follows even a failed rank_open. */
bool rank_open(Rank *rank, const Job *job, ProcessGroup *group, bool training, Error *err);
void rank_close(Rank *rank, bool failed);
/* The part of rank_open that allocates and compiles. Only the communicator's `allocate` involves
 * others. */
bool rank_prepare(Rank *rank, Error *err);
/* Its parts, for one rank alone. rank_compile takes calls that are no graph's, for the stream in
 * use. The last addends are what the update has left to add of a slice. */
bool rank_compile(ProfiledProgram *program, Rank *rank, const Call *calls, int count, Error *err);
bool rank_prepare_buckets(Rank *rank, Error *err);
Addends rank_last_addends(const Rank *rank, int bucket);

/* Shared buffers get only their addresses here. They take memory in rank_commit_pages. */
bool rank_allocate(Rank *rank, Error *err);
bool rank_commit_pages(Rank *rank, BufferPlacement placement, Error *err);
/* After this, the rank runs no program. */
bool rank_discard_scratch(Rank *rank, Error *err);
/* These four are for one rank alone. The stride is in bytes, from one rank's buffer to the next. */
void *rank_stream_buffer(const Rank *rank, int stream, int buffer);
Range rank_slice(const Rank *rank, int bucket);
int64_t rank_scratch_stride(const Rank *rank, int buffer);
UpdateTables rank_tables_in(void *const buffers[BUFFER_COUNT]);

/* Gives every device the state in rank 0's snapshot, which may then be discarded if training, and
 * loses LoRA's base. The others pass NULL. */
bool rank_restore(Rank *rank, Snapshot *snapshot, StepState *state, Error *err);
/* For rank 0 alone: a snapshot to fill until the next step, at the least cost. It borrows the
 * devices' vectors where the host can read them, and else those of `snapshot`. */
Snapshot rank_borrow_snapshot(const Rank *rank, const Snapshot *snapshot);
/* These fill rank 0's snapshot: with the weights and running statistics, and with the optimizer
 * state. The others pass NULL. */
bool rank_gather_weights(Rank *rank, Snapshot *snapshot, Error *err);
bool rank_gather_optimizer_state(Rank *rank, Snapshot *snapshot, Error *err);

/* All-gathers a bucket, which starts at `first` in memory that the communicator allocated. */
bool rank_gather_bucket(Rank *rank, int bucket, void *first, DataType type, Error *err);

/* A loader for this rank, with its part of the host's workers. */
bool rank_new_loader(Loader **loader, const Rank *rank, LoaderPlan plan, Error *err);

/* Not collective. rank_feed_micro_batch uploads the loader's next one. */
bool rank_run(Rank *rank, const ProfiledProgram *program, Error *err);
bool rank_upload_micro_batch(Rank *rank, const void *batch, Error *err);
bool rank_feed_micro_batch(Rank *rank, Loader *loader, Error *err);
bool rank_clear_step_stats(Rank *rank, int64_t stat_count, Error *err);

/* Not collective either (rank_streams.c). rank_feed_round gives each stream its micro-batch, if the
 * rank has one left, and the next two act on those streams. */
bool rank_feed_round(Rank *rank, Loader *loader, int64_t round, Error *err);
bool rank_await_weights(Rank *rank, Range buckets, Error *err);
bool rank_run_stage(Rank *rank, const StagePrograms *stage, Error *err);
void rank_use_stream(Rank *rank, int stream);
/* Work on `later` from now on waits for the work on `earlier` so far. */
bool rank_order_streams(Rank *rank, int earlier, int later, Error *err);
/* The sum's stream waits until this round's stage has completed its gradients, on all streams. */
bool rank_await_gradients(Rank *rank, const Stage *stage, Error *err);
/* Ends rank_await_weights for a bucket, once the sum's stream gets here. */
bool rank_publish_weights(Rank *rank, int bucket, Error *err);

/* Whether the sum has a stream of its own, so that collectives run beside the passes. */
static inline bool rank_overlaps(const Rank *rank)
{
    return rank->sum_stream != MAIN_STREAM;
}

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
