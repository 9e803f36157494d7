/* Compiles the work on each bucket, which train/gradient_sum.c runs. */
#include "train/rank.h"

/* What one turn adds to a bucket's sum, and how many micro-batches the turns add in all. */
typedef struct SumPlan {
    Addends addends;
    int64_t micro_batches;
} SumPlan;

/* Some chunks of a round's gradients on this rank's streams. */
static Addends own_addends(const Rank *rank, Range chunks, int64_t *sum)
{
    int64_t stride = buffer_stream_stride(rank->job, REGION_ARENA) / (int64_t)sizeof(float);
    return (Addends){chunks, job_streams(rank->job), rank->memory.gradients + chunks.first * CHUNK,
                     stride, sum};
}

/* The rank's slice of a round's gradients on all ranks. Only a lone rank has several streams. */
static Addends shared_addends(const Rank *rank)
{
    Addends addends = own_addends(rank, rank_slice(rank, 0), rank->buffers[BUFFER_SUM]);
    if (rank->group->size > 1) {
        addends.micro_batches = rank->group->size;
        addends.stride = rank_scratch_stride(rank, REGION_ARENA) / (int64_t)sizeof(float);
        addends.gradients -= rank->group->rank * addends.stride;
    }
    return addends;
}

/* Where the ranks' total of its slice ends up, between ranks that pass messages. */
static int64_t *own_sum(const Rank *rank, int bucket)
{
    if (!rank->buckets.sends_gradients)
        return (int64_t *)rank->buffers[BUFFER_WIRE] + rank_slice(rank, bucket).first * CHUNK;
    int64_t earlier_chunks = rank->buckets.at[bucket].chunks.first / rank->group->size;
    return (int64_t *)rank->buffers[BUFFER_SUM] + earlier_chunks * CHUNK;
}

static SumPlan plan_sum(const Rank *rank, int bucket)
{
    const Job *job = rank->job;
    int64_t all = batch_micro_batches(&job->recipe.batch);
    if (buffers_share_gradients(job)) {
        /* The update adds the last round itself. */
        Addends addends = shared_addends(rank);
        return (SumPlan){addends, (job_rounds(job) - 1) * addends.micro_batches};
    }
    if (rank->buckets.sends_gradients) {
        Range slice = rank_slice(rank, bucket);
        Addends arrived = {slice, rank->group->size, rank->buffers[BUFFER_WIRE],
                           slice.count * CHUNK, own_sum(rank, bucket)};
        return (SumPlan){arrived, all};
    }
    Range chunks = rank->buckets.at[bucket].chunks;
    int64_t *sum = (int64_t *)rank->buffers[BUFFER_WIRE] + chunks.first * CHUNK;
    return (SumPlan){own_addends(rank, chunks, sum),
                     job_micro_batches(job, rank->group->rank).count};
}

Addends rank_last_addends(const Rank *rank, int bucket)
{
    if (!buffers_share_gradients(rank->job))
        return (Addends){rank_slice(rank, bucket), .sum = own_sum(rank, bucket)};
    SumPlan plan = plan_sum(rank, bucket);
    plan.addends.micro_batches = batch_micro_batches(&rank->job->recipe.batch) - plan.micro_batches;
    return plan.addends;
}

static Call cast_call(void *to, DataType to_type, void *from, DataType from_type, Range chunks)
{
    Range elements = {chunks.first * CHUNK, chunks.count * CHUNK};
    return (Call){.kernel = KERNEL_CAST,
                  .in = {update_vector(from, from_type, elements)},
                  .out = {update_vector(to, to_type, elements)}};
}

static bool compile_turn(ProfiledProgram *program, Rank *rank, const Bucket *bucket, SumPlan plan,
                         int64_t turn, Error *err)
{
    Addends addends = plan.addends;
    int64_t left = plan.micro_batches - turn * addends.micro_batches;
    addends.micro_batches = smaller(left, addends.micro_batches);
    Call calls[2];
    int count = 0;
    if (bucket_is_narrow(bucket)) {
        char *wire = rank->buffers[BUFFER_WIRE];
        Range arrived = {0, addends.micro_batches * addends.chunks.count};
        calls[count++] = cast_call(wire, TYPE_F32, wire + buffers_arrival_offset(bucket),
                                   bucket->gradient_type, arrived);
    }
    calls[count++] = update_accumulate_call(&rank->memory, &rank->job->model, addends, turn == 0);
    return rank_compile(program, rank, calls, count, err);
}

static bool compile_sum(BucketPrograms *programs, Rank *rank, int index, Error *err)
{
    const Bucket *bucket = &rank->buckets.at[index];
    SumPlan plan = plan_sum(rank, index);
    int64_t turns = programs->turns = divide_up(plan.micro_batches, plan.addends.micro_batches);
    if (turns >= 1 && !compile_turn(&programs->first, rank, bucket, plan, 0, err))
        return false;
    if (turns >= 3 && !compile_turn(&programs->middle, rank, bucket, plan, 1, err))
        return false;
    return turns < 2 || compile_turn(&programs->last, rank, bucket, plan, turns - 1, err);
}

static bool compile_narrowing(BucketPrograms *programs, Rank *rank, const Bucket *bucket,
                              Error *err)
{
    for (int stream = 0; bucket_is_narrow(bucket) && stream < job_streams(rank->job); stream++) {
        float *gradients = rank_stream_buffer(rank, stream, REGION_GRADIENTS);
        Call call = cast_call(rank->buffers[BUFFER_WIRE], bucket->gradient_type,
                              gradients + bucket->chunks.first * CHUNK, TYPE_F32,
                              (Range){0, bucket->chunks.count});
        if (!rank_compile(&programs->narrow[stream], rank, &call, 1, err))
            return false;
    }
    return true;
}

static bool compile_copies(BucketPrograms *programs, Rank *rank, const Bucket *bucket, Error *err)
{
    const UpdateMemory *memory = &rank->memory;
    int64_t first = rank->job->model.fp32_chunks;
    Range copied = {first, bucket->chunks.first + bucket->chunks.count - first};
    programs->has_copies = !buffers_share_gradients(rank->job) && memory->low_precision &&
                           bucket->weight_type == TYPE_F32 && copied.count > 0;
    if (!programs->has_copies)
        return true;
    DataType type = rank->job->model.activation_type;
    Call call = cast_call(memory->low_precision, type, memory->weights, TYPE_F32, copied);
    return rank_compile(&programs->cast_copies, rank, &call, 1, err);
}

bool rank_prepare_buckets(Rank *rank, Error *err)
{
    rank_use_stream(rank, rank->sum_stream);
    for (int b = 0; b < rank->buckets.count; b++) {
        const Bucket *bucket = &rank->buckets.at[b];
        BucketPrograms *programs = &rank->bucket_programs[b];
        if (!compile_sum(programs, rank, b, err) || !compile_narrowing(programs, rank, bucket, err))
            return false;
        if (!compile_copies(programs, rank, bucket, err))
            return false;
    }
    rank_use_stream(rank, MAIN_STREAM);
    return true;
}
