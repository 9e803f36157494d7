/* A round's micro-batches on a GPU's streams, and the order between those and the sum's stream.
 * With one stream, as on a CPU, only feeding and running are left. */
#include "train/rank.h"

#include <assert.h>

/* Each bucket's weights have the event of its number, and its gradients one on each stream. */
enum { ORDER_EVENT = MAX_BUCKETS, GRADIENT_EVENTS };
static_assert(GRADIENT_EVENTS + MAX_STREAMS * MAX_BUCKETS <= STREAM_EVENTS,
              "the back end has too few events");

void rank_use_stream(Rank *rank, int stream)
{
    if (stream != rank->stream)
        rank->backend->use_stream(rank->device, stream);
    rank->stream = stream;
}

bool rank_order_streams(Rank *rank, int earlier, int later, Error *err)
{
    return earlier == later ||
           (rank->backend->stream_record(rank->device, earlier, ORDER_EVENT, err) &&
            rank->backend->stream_wait(rank->device, later, ORDER_EVENT, err));
}

static int gradient_event(const Stage *stage, int stream)
{
    return GRADIENT_EVENTS + stream * MAX_BUCKETS + (int)stage->completes.first;
}

/* The main stream counts even with no micro-batch, since the last update ran on it. */
static int busy_streams(const Rank *rank)
{
    return (int)larger(rank->fed, 1);
}

static bool publish_gradients(Rank *rank, const Stage *stage, Error *err)
{
    for (int stream = 0; stage->completes.count && stream < busy_streams(rank); stream++)
        if (stream != rank->sum_stream &&
            !rank->backend->stream_record(rank->device, stream, gradient_event(stage, stream), err))
            return false;
    return true;
}

bool rank_await_gradients(Rank *rank, const Stage *stage, Error *err)
{
    for (int stream = 0; stream < busy_streams(rank); stream++)
        if (stream != rank->sum_stream &&
            !rank->backend->stream_wait(rank->device, rank->sum_stream,
                                        gradient_event(stage, stream), err))
            return false;
    return true;
}

bool rank_feed_round(Rank *rank, Loader *loader, int64_t round, Error *err)
{
    int streams = job_streams(rank->job);
    int64_t left = job_micro_batches(rank->job, rank->group->rank).count - round * streams;
    rank->fed = (int)smaller(left, streams);
    if (!rank->fed)
        return true;
    /* A micro-batch overwrites the gradients of the one before, so their last reader must be done:
     * the update, or the sum. */
    int last_reader = round == 0 ? MAIN_STREAM : rank->sum_stream;
    for (int stream = 0; stream < rank->fed; stream++)
        if (!rank_order_streams(rank, last_reader, stream, err))
            return false;
    if (!rank_time(rank, TIME_INPUT, err))
        return false;
    for (int stream = 0; stream < rank->fed; stream++) {
        rank_use_stream(rank, stream);
        if (!rank_feed_micro_batch(rank, loader, err))
            return false;
        rank->length_buckets[stream] = rank->length_bucket;
    }
    rank_use_stream(rank, MAIN_STREAM);
    return true;
}

bool rank_publish_weights(Rank *rank, int bucket, Error *err)
{
    return !rank_overlaps(rank) ||
           rank->backend->stream_record(rank->device, rank->sum_stream, bucket, err);
}

/* Buckets are gathered in order, so the last one's event stands for all. */
bool rank_await_weights(Rank *rank, Range buckets, Error *err)
{
    int last = (int)(buckets.first + buckets.count - 1);
    for (int stream = 0; stream < rank->fed; stream++)
        if (!rank->backend->stream_wait(rank->device, stream, last, err))
            return false;
    return true;
}

bool rank_run_stage(Rank *rank, const StagePrograms *stage, Error *err)
{
    bool resumes = rank->fed && timer_use(rank->timer) != TIME_COMPUTE;
    if (resumes && !rank_time(rank, TIME_COMPUTE, err))
        return false;
    for (int stream = 0; stream < rank->fed; stream++) {
        rank_use_stream(rank, stream);
        if (!rank_run(rank, &stage->forward_backward[stream][rank->length_buckets[stream]], err))
            return false;
    }
    rank_use_stream(rank, MAIN_STREAM);
    return publish_gradients(rank, &stage->stage, err);
}
