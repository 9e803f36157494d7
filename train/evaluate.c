/* Evaluation and prediction: forward passes that change no weight. */
#include "base/os/system.h"
#include "train/job/precision.h"
#include "train/rank.h"

#include <stdlib.h>

static Range micro_batches_of(const Rank *rank, Split split, int index)
{
    const Job *job = rank->job;
    int64_t all = divide_up(dataset_info(job->dataset)->samples[split], job->recipe.batch.micro);
    return range_part(all, rank->group->size, index);
}

/* The samples that rank `index` evaluates. Rank 0 has the first, and no rank has more. */
static Range samples_of(const Rank *rank, Split split, int index)
{
    int64_t all = dataset_info(rank->job->dataset)->samples[split];
    int64_t micro = rank->job->recipe.batch.micro;
    Range part = micro_batches_of(rank, split, index);
    int64_t first = smaller(part.first * micro, all);
    return (Range){first, smaller(part.count * micro, all - first)};
}

/* Runs the evaluation program on this rank's part of a split, and calls `after` for each
 * micro-batch. */
static bool visit_micro_batches(Rank *rank, Split split, bool (*after)(Rank *, void *, Error *),
                                void *context, Error *err)
{
    LoaderPlan plan = {.split = split,
                       .steps = {0, 1},
                       .micro_batches = micro_batches_of(rank, split, rank->group->rank)};
    Loader *loader;
    if (!rank_new_loader(&loader, rank, plan, err))
        return false;
    bool visited = true;
    for (int64_t i = 0; visited && i < plan.micro_batches.count; i++)
        visited =
            rank_feed_micro_batch(rank, loader, err) &&
            profiled_program_run(&rank->evaluation[rank->length_bucket], NULL, rank->device, err) &&
            after(rank, context, err);
    loader_free(loader);
    return visited;
}

/* A rank's samples go to the start of its predictions. */
typedef struct Keeper {
    Predictions *predictions;
    int64_t kept;
    int64_t wanted; /* 0 where the job keeps none */
} Keeper;

static bool download_field(void *to, Rank *rank, const char *name, int64_t bytes, Error *err)
{
    const void *field =
        batch_field_data(&rank->job->model.batch, rank->buffers[REGION_BATCH], name);
    return rank->backend->download(rank->device, to, field, bytes, err);
}

/* Only sums follow the loss's input in an evaluation's graph, so nothing has taken its memory. */
static bool keep_micro_batch(Rank *rank, void *context, Error *err)
{
    Keeper *keeper = context;
    if (!group_healthy(rank->group, err))
        return false;
    int64_t rows = smaller(rank->job->recipe.batch.micro, keeper->wanted - keeper->kept);
    if (!rows)
        return true;
    Predictions *to = keeper->predictions;
    int64_t first = keeper->kept;
    keeper->kept += rows;
    int64_t bytes = rows * to->width * (int64_t)sizeof(float);
    const Value *logits = rank->job->model.evaluation[rank->length_bucket]->loss->in[0];
    if (!rank->backend->download(rank->device, to->outputs + first * to->width,
                                 (char *)rank->buffers[logits->region] + logits->offset, bytes,
                                 err))
        return false;
    if (!download_field(to->labels + first, rank, "labels", rows * (int64_t)sizeof(int32_t), err))
        return false;
    return !to->values ||
           download_field(to->values + first * to->width, rank, "values", bytes, err);
}

/* Appends the other ranks' rows to those of rank 0. They travel through the step statistics, which
 * have been read by now. */
static bool gather_rows(void *rows, int64_t row_bytes, Rank *rank, Split split, Error *err)
{
    ProcessGroup *group = rank->group;
    char *vector = (char *)rank->memory.step_stats;
    int64_t slice = job_gather_bytes(rank->job) / group->size / 8 * 8;
    int64_t own_bytes = samples_of(rank, split, group->rank).count * row_bytes;
    int64_t most_bytes = samples_of(rank, split, 1).count * row_bytes;
    for (int64_t done = 0; done < most_bytes; done += slice) {
        group_heartbeat(group, ACTIVITY_WORKING);
        if (group->rank > 0 && done < own_bytes &&
            !rank->backend->upload(rank->device, vector + group->rank * slice, (char *)rows + done,
                                   smaller(slice, own_bytes - done), err))
            return false;
        if (!rank->comm->transport->all_gather(rank->comm, vector, slice, err))
            return false;
        for (int other = 1; group->rank == 0 && other < group->size; other++) {
            Range part = samples_of(rank, split, other);
            int64_t bytes = smaller(slice, part.count * row_bytes - done);
            char *to = (char *)rows + part.first * row_bytes + done;
            if (bytes > 0 &&
                !rank->backend->download(rank->device, to, vector + other * slice, bytes, err))
                return false;
        }
    }
    return true;
}

static bool gather_predictions(Predictions *predictions, Rank *rank, Split split, Error *err)
{
    predictions_activate(predictions, samples_of(rank, split, rank->group->rank).count);
    if (rank->group->size == 1)
        return true;
    int64_t row_bytes = predictions->width * (int64_t)sizeof(float);
    if (!gather_rows(predictions->labels, sizeof(int32_t), rank, split, err))
        return false;
    if (predictions->values && !gather_rows(predictions->values, row_bytes, rank, split, err))
        return false;
    return gather_rows(predictions->outputs, row_bytes, rank, split, err);
}

static void read_evaluation(Evaluation *evaluation, const StepStats *stats, const Job *job,
                            Split split)
{
    const ExactSum *sums = step_stats_sums(stats);
    Totals *totals = &evaluation->totals;
    *totals = (Totals){
        .loss = stats->not_finite
                    ? NAN
                    : exact_value(&sums[METRIC_LOSS]) / exact_value(&sums[METRIC_WEIGHT]),
        .targets = exact_value(&sums[METRIC_TARGETS]),
        .correct = exact_value(&sums[METRIC_CORRECT]),
        .is_evaluation = true,
    };
    evaluation->not_finite = stats->not_finite;
    evaluation->samples = (int64_t)totals->targets;
    evaluation->damaged = stats->counts.damaged;
    evaluation->targets_key = "samples";
    evaluation->targets_noun = "sample";
    if (job->task->read_evaluation)
        job->task->read_evaluation(evaluation, sums, job, split);
}

static bool sum_split(StepStats *stats, Rank *rank, Split split, Keeper *keeper, Error *err)
{
    int64_t sums = rank->job->model.eval_outputs;
    if (!rank_clear_step_stats(rank, sums, err))
        return false;
    if (!visit_micro_batches(rank, split, keep_micro_batch, keeper, err))
        return false;
    if (!rank_sum_step_stats(rank, sums, err))
        return false;
    return rank->backend->download(rank->device, stats, rank->memory.step_stats,
                                   step_stats_bytes(sums), err);
}

/* Rank 0 makes room for all samples, and the others for their own. */
static bool prepare_keeper(Keeper *keeper, Rank *rank, Split split, Error *err)
{
    Predictions all = job_predictions(rank->job, split);
    if (!all.count)
        return true;
    Predictions *predictions = keeper->predictions;
    keeper->wanted = samples_of(rank, split, rank->group->rank).count;
    predictions->kind = all.kind;
    predictions->width = all.width;
    predictions->count = rank->group->rank == 0 ? all.count : keeper->wanted;
    return predictions_allocate(predictions, err);
}

static bool evaluate(Evaluation *evaluation, StepStats *stats, Predictions *predictions, Rank *rank,
                     Split split, Error *err)
{
    Keeper keeper = {.predictions = predictions};
    if (!prepare_keeper(&keeper, rank, split, err) || !sum_split(stats, rank, split, &keeper, err))
        return false;
    bool gathers = predictions->outputs && !stats->not_finite;
    if (gathers && !gather_predictions(predictions, rank, split, err))
        return false;
    read_evaluation(evaluation, stats, rank->job, split);
    if (!gathers || !evaluation->predictions)
        return true;
    dataset_restore_units(predictions->outputs, predictions->values,
                          SHAPE(TYPE_F32, predictions->count, predictions->width),
                          rank->job->dataset, split);
    return predictions_score(&evaluation->totals, evaluation->classes, predictions, err);
}

bool rank_evaluate(Evaluation *evaluation, Rank *rank, Split split, Error *err)
{
    double start = system_seconds();
    StepStats *stats = malloc(step_stats_bytes(rank->job->model.eval_outputs));
    if (!stats)
        return fail_memory(err, "no memory for an evaluation");
    Predictions own = {0};
    Predictions *predictions = evaluation->predictions ? evaluation->predictions : &own;
    bool evaluated = evaluate(evaluation, stats, predictions, rank, split, err);
    predictions_free(&own);
    free(stats);
    evaluation->seconds = system_seconds() - start;
    return evaluated;
}

typedef struct PendingPrediction {
    Predicted *report;
    void *context;
    float *outputs; /* of a micro-batch */
    int64_t reported;
} PendingPrediction;

static bool report_micro_batch(Rank *rank, void *context, Error *err)
{
    PendingPrediction *prediction = context;
    const Job *job = rank->job;
    if (!rank->backend->download(rank->device, prediction->outputs, rank->memory.stats,
                                 job->model.eval_outputs * sizeof(float), err))
        return false;
    for (int64_t i = 0; i < job->model.eval_outputs; i++)
        if (!precision_check_forward(job, isfinite(prediction->outputs[i]), err))
            return false;
    Shape rows = SHAPE(TYPE_F32, job->recipe.batch.micro, job->model.meta.outputs);
    dataset_restore_units(prediction->outputs, NULL, rows, job->dataset, SPLIT_TEST);
    int64_t left = dataset_info(job->dataset)->samples[SPLIT_TEST] - prediction->reported;
    for (int64_t i = 0; i < smaller(left, job->recipe.batch.micro); i++)
        prediction->report(prediction->context, prediction->reported++,
                           prediction->outputs + i * job->model.meta.outputs);
    return true;
}

bool rank_predict(Rank *rank, Predicted *report, void *context, Error *err)
{
    PendingPrediction prediction = {report, context,
                                    malloc(rank->job->model.eval_outputs * sizeof(float)), 0};
    bool predicted = (prediction.outputs || fail_memory(err, "no memory for the outputs")) &&
                     visit_micro_batches(rank, SPLIT_TEST, report_micro_batch, &prediction, err);
    free(prediction.outputs);
    return predicted;
}
