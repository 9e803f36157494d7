/* Evaluation and prediction: forward passes that change no weight. */
#include "base/os/system.h"
#include "data/text/prompt.h"
#include "train/job/precision.h"
#include "train/rank.h"

#include <stdlib.h>

/* Runs the evaluation program on this rank's part of a split, and calls `after` for each
 * micro-batch. */
static bool visit_micro_batches(Rank *rank, Split split, bool (*after)(Rank *, void *, Error *),
                                void *context, Error *err)
{
    const Job *job = rank->job;
    int64_t micro_batches =
        divide_up(dataset_info(job->dataset)->samples[split], job->recipe.batch.micro);
    LoaderPlan plan = {.split = split,
                       .steps = {0, 1},
                       .micro_batches =
                           range_part(micro_batches, rank->group->size, rank->group->rank)};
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

static bool check_group(Rank *rank, void *context, Error *err)
{
    (void)context;
    return group_healthy(rank->group, err);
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

static bool sum_split(StepStats *stats, Rank *rank, Split split, Error *err)
{
    int64_t sums = rank->job->model.eval_outputs;
    if (!rank_clear_step_stats(rank, sums, err))
        return false;
    if (!visit_micro_batches(rank, split, check_group, NULL, err))
        return false;
    if (!rank_sum_step_stats(rank, sums, err))
        return false;
    return rank->backend->download(rank->device, stats, rank->memory.step_stats,
                                   step_stats_bytes(sums), err);
}

bool rank_evaluate(Evaluation *evaluation, Rank *rank, Split split, Error *err)
{
    double start = system_seconds();
    StepStats *stats = malloc(step_stats_bytes(rank->job->model.eval_outputs));
    if (!stats)
        return fail_memory(err, "no memory for an evaluation");
    bool summed = sum_split(stats, rank, split, err);
    if (summed)
        read_evaluation(evaluation, stats, rank->job, split);
    free(stats);
    evaluation->seconds = system_seconds() - start;
    return summed;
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

bool rank_predict_token(float *logits, Rank *rank, Tokens tokens, int64_t row, Error *err)
{
    const Model *model = &rank->job->model;
    ScratchArena arena = {0};
    void *batch = arena_allocate(&arena, model->batch.bytes);
    prompt_fill(batch, &model->format, tokens, row);
    return rank_upload_micro_batch(rank, batch, err) &&
           profiled_program_run(&rank->evaluation[rank->length_bucket], NULL, rank->device, err) &&
           rank->backend->download(rank->device, logits, rank->memory.stats,
                                   model->eval_outputs * sizeof *logits, err);
}
