/* Passes over a split that change no weight. */
#include "base/os/system.h"
#include "data/text/prompt.h"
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
        visited = rank_feed_micro_batch(rank, loader, err) &&
                  routine_run(&rank->evaluation[rank->length_bucket], NULL, rank->device, err) &&
                  after(rank, context, err);
    loader_free(loader);
    return visited;
}

static bool check_group(Rank *rank, void *context, Error *err)
{
    (void)context;
    return group_healthy(rank->group, err);
}

static void read_score(Score *score, const StepStats *step_stats, const Model *model,
                       int64_t samples)
{
    const ExactSum *sums = step_stats_sums(step_stats);
    double targets = exact_value(&sums[METRIC_TARGETS]);
    score->not_finite = step_stats->not_finite;
    score->loss = step_stats->not_finite
                      ? NAN
                      : exact_value(&sums[METRIC_LOSS]) / exact_value(&sums[METRIC_WEIGHT]);
    bool is_text = model->format.text.objective;
    score->samples = is_text ? samples : (int64_t)targets;
    score->targets = is_text ? (int64_t)targets : 0;
    score->damaged = step_stats->counts.damaged;
    score->accuracy = model->format.values ? NAN : exact_value(&sums[METRIC_CORRECT]) / targets;
    score->top_accuracy = NAN;
    if (model->scores <= CLASS_SCORES)
        return;
    score->top_accuracy = exact_value(&sums[CLASS_SCORES]) / targets;
    const ExactSum *correct = &sums[CLASS_SCORES + 1];
    const ExactSum *all = correct + model->signature.outputs;
    for (int64_t c = 0; score->classes && c < model->signature.outputs; c++)
        score->classes[c] =
            (ClassScore){(int64_t)exact_value(&correct[c]), (int64_t)exact_value(&all[c])};
}

bool rank_evaluate(Score *score, Rank *rank, Split split, Error *err)
{
    double start = system_seconds();
    const Model *model = &rank->job->model;
    StepStats *step_stats = malloc(step_stats_bytes(model->scores));
    bool scored = (step_stats || fail_memory(err, "no memory for the scores")) &&
                  rank_clear_step_stats(rank, model->scores, err) &&
                  visit_micro_batches(rank, split, check_group, NULL, err) &&
                  rank_sum_step_stats(rank, model->scores, err) &&
                  rank->backend->download(rank->device, step_stats, rank->memory.step_stats,
                                          step_stats_bytes(model->scores), err);
    const DatasetInfo *data = dataset_info(rank->job->dataset);
    double target_bytes = data->text.target_bytes[split];
    if (scored) {
        read_score(score, step_stats, model, data->samples[split]);
        score->bits_per_byte = target_bytes > 0 ? score->loss / M_LN2 / target_bytes : 0;
    }
    free(step_stats);
    score->seconds = system_seconds() - start;
    return scored;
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
                                 job->model.scores * sizeof(float), err))
        return false;
    int64_t left = dataset_info(job->dataset)->samples[SPLIT_TEST] - prediction->reported;
    for (int64_t i = 0; i < smaller(left, job->recipe.batch.micro); i++)
        prediction->report(prediction->context, prediction->reported++,
                           prediction->outputs + i * job->model.signature.outputs);
    return true;
}

bool rank_predict(Rank *rank, Predicted *report, void *context, Error *err)
{
    PendingPrediction prediction = {report, context,
                                    malloc(rank->job->model.scores * sizeof(float)), 0};
    bool predicted = (prediction.outputs || fail_memory(err, "no memory for the outputs")) &&
                     visit_micro_batches(rank, SPLIT_TEST, report_micro_batch, &prediction, err);
    free(prediction.outputs);
    return predicted;
}

bool rank_predict_token(float *logits, Rank *rank, Tokens tokens, int64_t row, Error *err)
{
    const Model *model = &rank->job->model;
    void *batch = calloc(model->batch.bytes, 1);
    if (!batch)
        return fail_memory(err, "no memory for a prompt");
    prompt_fill(batch, &model->format, tokens, row);
    bool predicted = rank_upload_micro_batch(rank, batch, err) &&
                     routine_run(&rank->evaluation[rank->length_bucket], NULL, rank->device, err) &&
                     rank->backend->download(rank->device, logits, rank->memory.stats,
                                             model->scores * sizeof *logits, err);
    free(batch);
    return predicted;
}
