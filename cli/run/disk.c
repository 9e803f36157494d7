#include "cli/run/disk.h"

enum {
    TENSOR_HEADER_BYTES = 128,
    STEP_HASH_BYTES = 8,
    LOGGED_STEP_BYTES = 1200, /* in metrics.jsonl and the event file */
    TOKEN_BYTES = 100,        /* in tokenizer.json, with its merge */
    OTHER_BYTES = 200 << 10,  /* mostly report.html and validation.json */
};

static int64_t times_due(const Job *job, int64_t period)
{
    return period ? divide_up(job->timeline.steps, period) : 0;
}

static int64_t record_bytes(const Job *job)
{
    const TextInfo *text = &dataset_info(job->dataset)->text;
    int64_t lines = times_due(job, job->log_every) + times_due(job, job->eval_every);
    return OTHER_BYTES + job->timeline.steps * STEP_HASH_BYTES + lines * LOGGED_STEP_BYTES +
           (text->tokenizer ? text->vocabulary * TOKEN_BYTES : 0);
}

DiskEstimate disk_estimate(const Job *job, int64_t keep)
{
    const Model *model = &job->model;
    DiskEstimate disk = {0};
    for (const Weight *weight = model->weights; weight < model->weights + model->weight_count;
         weight++) {
        int64_t bytes = shape_bytes(weight->shape) + TENSOR_HEADER_BYTES;
        bool is_trained = weight->kind == WEIGHT_PARAMETER;
        if (is_trained || !model->has_lora)
            disk.weights += bytes;
        if (is_trained)
            disk.checkpoint += bytes * job->optimizer.state_count;
    }
    disk.checkpoint += disk.weights;
    bool has_best = dataset_info(job->dataset)->samples[SPLIT_VALID] > 0;
    int64_t others = record_bytes(job) + disk.weights * (1 + has_best);
    int64_t most_saved = job->checkpoint_every ? job->timeline.steps : 0;
    disk.kept = others + smaller(keep, most_saved) * disk.checkpoint;
    /* An old checkpoint goes only once the new one is whole. */
    disk.peak = others + smaller(larger(keep, 1) + 1, most_saved) * disk.checkpoint;
    return disk;
}
