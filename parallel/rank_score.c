/* Passes over a split that change no weight. */
#include "base/system.h"
#include "data/text/prompt.h"
#include "parallel/rank.h"

#include <stdlib.h>

/* Runs the evaluation program on this rank's part of a split, and calls `after` for each shard. */
static bool visit_shards(Rank *rank, Split split, bool (*after)(Rank *, void *, Error *),
                         void *context, Error *err)
{
    const Job *job = rank->job;
    int64_t shards = divide_up(dataset_info(job->dataset)->samples[split], job->recipe.batch.micro);
    LoaderPlan plan = {.split = split,
                       .steps = {0, 1},
                       .shards = range_part(shards, rank->team->size, rank->team->rank)};
    Loader *loader;
    if (!rank_new_loader(&loader, rank, plan, err))
        return false;
    bool visited = true;
    for (int64_t i = 0; visited && i < plan.shards.count; i++)
        visited = rank_feed_shard(rank, loader, err) &&
                  routine_run(&rank->evaluation[rank->rung], NULL, rank->device, err) &&
                  after(rank, context, err);
    loader_free(loader);
    return visited;
}

static bool check_team(Rank *rank, void *context, Error *err)
{
    (void)context;
    return team_healthy(rank->team, err);
}

static void read_score(Score *score, const Tally *tally, const Model *model, int64_t samples)
{
    const ExactSum *sums = tally_sums(tally);
    double targets = exact_value(&sums[METRIC_TARGETS]);
    score->not_finite = tally->not_finite;
    score->loss = tally->not_finite
                      ? NAN
                      : exact_value(&sums[METRIC_LOSS]) / exact_value(&sums[METRIC_WEIGHT]);
    bool is_text = model->format.text.objective;
    score->samples = is_text ? samples : (int64_t)targets;
    score->targets = is_text ? (int64_t)targets : 0;
    score->damaged = tally->counts.damaged;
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
    Tally *tally = malloc(tally_bytes(model->scores));
    bool scored = (tally || fail_memory(err, "no memory for the scores")) &&
                  rank_clear_tally(rank, model->scores, err) &&
                  visit_shards(rank, split, check_team, NULL, err) &&
                  rank_sum_tally(rank, model->scores, err) &&
                  rank->backend->download(rank->device, tally, rank->memory.tally,
                                          tally_bytes(model->scores), err);
    const DatasetInfo *data = dataset_info(rank->job->dataset);
    double target_bytes = data->text.target_bytes[split];
    if (scored) {
        read_score(score, tally, model, data->samples[split]);
        score->bits_per_byte = target_bytes > 0 ? score->loss / M_LN2 / target_bytes : 0;
    }
    free(tally);
    score->seconds = system_seconds() - start;
    return scored;
}

typedef struct Prediction {
    Predicted *report;
    void *context;
    float *outputs; /* of a shard */
    int64_t reported;
} Prediction;

static bool report_shard(Rank *rank, void *context, Error *err)
{
    Prediction *prediction = context;
    const Job *job = rank->job;
    if (!rank->backend->download(rank->device, prediction->outputs, rank->memory.measures,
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
    Prediction prediction = {report, context, malloc(rank->job->model.scores * sizeof(float)), 0};
    bool predicted = (prediction.outputs || fail_memory(err, "no memory for the outputs")) &&
                     visit_shards(rank, SPLIT_TEST, report_shard, &prediction, err);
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
    bool predicted = rank_upload_shard(rank, batch, err) &&
                     routine_run(&rank->evaluation[rank->rung], NULL, rank->device, err) &&
                     rank->backend->download(rank->device, logits, rank->memory.measures,
                                             model->scores * sizeof *logits, err);
    free(batch);
    return predicted;
}
