#include "train/job/target_scales.h"

#include "model/io/pretrained.h"

#include <string.h>

static bool parse(TargetScales *scales, Arena *arena, const char *text, int64_t outputs, Error *err)
{
    json_auto_t *json = json_loads(text, 0, NULL);
    *scales = (TargetScales){0};
    bool is_whole = weights_meta_read_numbers(&scales->mean, json, "mean", arena, err) &&
                    weights_meta_read_numbers(&scales->std, json, "std", arena, err) &&
                    scales->mean.count == outputs && scales->std.count == outputs;
    for (int i = 0; is_whole && i < outputs; i++)
        is_whole = scales->std.values[i] > 0;
    return is_whole || refuse(err,
                              "the saved means and deviations of the targets do not fit the "
                              "model's %s; restore the run's files",
                              counted(outputs, "output").text);
}

bool target_scales_apply(Job *job, const char *text, Error *err)
{
    TargetScales scales = {0};
    if (text && !parse(&scales, &job->arena, text, job->model.meta.outputs, err))
        return false;
    job->model.meta.target_scales = text;
    if (job->dataset && !dataset_info(job->dataset)->features)
        dataset_scale_targets(job->dataset, scales);
    return true;
}

/* An export has no place for the scales but the weight and bias of a last linear layer. */
static bool can_fold(const Model *model)
{
    return model->head.count == 2 && model->head.first + 2 == model->weight_count &&
           strcmp(model->layers[model->layer_count - 1].kind, "linear") == 0;
}

static const char *fit(Job *job)
{
    TargetScales scales = dataset_fit_target_scales(&job->arena, job->dataset);
    int64_t count = scales.mean.count;
    json_auto_t *json =
        json_pack("{s:o, s:o}", "mean", weights_meta_per_channel(scales.mean, count), "std",
                  weights_meta_per_channel(scales.std, count));
    return json_exact_text(&job->arena, json);
}

/* A head that is kept goes on in the units that it has. Loading the weights reports any fault. */
static const char *inherit_or_fit(Job *job)
{
    const ModelSettings *settings = &job->recipe.model;
    const WeightsMeta *now = &job->model.meta;
    WeightsMeta head;
    bool has_head = settings->weights.text &&
                    pretrained_read_head(&head, &job->arena, settings, &(Error){0}) &&
                    head.outputs == now->outputs;
    if (job->is_pretrained || (has_head && weights_meta_first_other_class(&head, now) < 0))
        return has_head ? head.target_scales : NULL;
    return can_fold(&job->model) ? fit(job) : NULL;
}

/* A head starts near 0, and a rate for fine-tuning does not take it far. */
static void warn_of_large_targets(Job *job)
{
    enum { LARGE = 30 };
    TargetScales scales = dataset_fit_target_scales(&job->arena, job->dataset);
    double size = 0;
    for (int i = 0; i < scales.mean.count; i++)
        size = fmax(size, fmax(fabs(scales.mean.values[i]), scales.std.values[i]));
    if (size > LARGE)
        warnings_add(&job->warnings,
                     "the targets are about %.3g in size, which a model that starts near 0 is slow "
                     "to reach; scale them to about 1, or end the model in a new linear layer",
                     size);
}

bool target_scales_choose(Job *job, Error *err)
{
    if (job->task->targets->label_kind != LABELS_NUMBERS || !data_is_table(&job->recipe.data) ||
        dataset_info(job->dataset)->features)
        return true;
    if (job->evaluating && !job->is_pretrained)
        return target_scales_apply(job, job->evaluating->target_scales, err);
    const char *run = job->saved_folder;
    char *saved = NULL;
    if (run && folder_has(run, FILE_TARGET_SCALES) &&
        !file_read_text(&saved, &job->arena, folder_path(run, FILE_TARGET_SCALES).text, err))
        return false;
    const char *scales = run && folder_has(run, FILE_DATA) ? saved : inherit_or_fit(job);
    if (scales)
        notes_add(&job->notes, "input", TARGETS_ARE_STANDARDISED);
    else if (!job->evaluating)
        warn_of_large_targets(job);
    return target_scales_apply(job, scales, err);
}

bool target_scales_fold(Snapshot *snapshot, Model *model, Error *err)
{
    if (!model->meta.target_scales)
        return true;
    ScratchArena arena = {0};
    TargetScales scales;
    if (!parse(&scales, &arena, model->meta.target_scales, model->meta.outputs, err))
        return false;
    if (!can_fold(model))
        return refuse(err, "its targets were standardised, and it ends in no linear layer that "
                           "could undo that; use `lockstep predict`");
    const Weight *head = &model->weights[model->head.first];
    float *weight = snapshot_values(snapshot, head);
    float *bias = snapshot_values(snapshot, head + 1);
    int64_t width = shape_columns(head->shape);
    for (int64_t row = 0; row < model->meta.outputs; row++) {
        double std = scales.std.values[row];
        for (int64_t i = row * width; i < (row + 1) * width; i++)
            weight[i] = (float)(weight[i] * std);
        bias[row] = (float)(bias[row] * std + scales.mean.values[row]);
    }
    model->meta.target_scales = NULL;
    return true;
}
