#include "train/job/pretrained.h"

#include "model/io/pretrained.h"
#include "train/job/input.h"

#include <inttypes.h>

/* Gives the model the head that the weights have. A language model's follows from its config. */
static bool adopt_head(WeightsMeta *meta, Job *job, Error *err)
{
    ModelSettings *model = &job->recipe.model;
    *meta = (WeightsMeta){0};
    if (!model->weights.text)
        return settings_refuse(err, &model->origin, "weights",
                               "the recipe names none; set this key, or name the folder of a run");
    if (!job->task->targets->label_kind)
        return true;
    if (!pretrained_read_head(meta, &job->arena, model, err))
        return settings_fail(err, &model->origin, "weights");
    if (!model_field(model, "classes"))
        return true;
    if (!meta->outputs)
        return settings_refuse(err, &model->origin, "weights",
                               "they have no head for %s, and a new one's outputs would be random; "
                               "train it with `lockstep run`",
                               job->task->name);
    if (model->classes && model->classes != meta->outputs)
        return settings_refuse(err, &model->origin, "classes",
                               "model.weights have %" PRId64 " outputs, and a new head's would be "
                               "random; set this key to null, or train it with `lockstep run`",
                               meta->outputs);
    model->classes = meta->outputs;
    return true;
}

bool pretrained_open_split(Job *job, Split split, Error *err)
{
    WeightsMeta meta;
    if (!adopt_head(&meta, job, err))
        return false;
    /* These are for training, and by the data's own order of classes. */
    job->recipe.data.augment = (Variants){0};
    job->recipe.loss.class_weights = (Numbers){0};

    const char **names = ARENA_NEW(&job->arena, const char *, meta.outputs + 1);
    for (int64_t c = 0; meta.class_names && c < meta.outputs; c++)
        names[c] = class_name(&job->arena, &meta, c);
    EvalRequest *evaluating = ARENA_NEW(&job->arena, EvalRequest, 1);
    *evaluating = (EvalRequest){.split = split,
                                .is_pretrained = true,
                                .outputs = meta.outputs,
                                .classes = meta.outputs,
                                .class_names = meta.class_names ? names : NULL};
    evaluating->opens[split] = true;
    evaluating->opens[SPLIT_TRAIN] |= split == SPLIT_VALID && data_holds_out(&job->recipe.data);
    job->evaluating = evaluating;
    return job_open(job, err);
}

/* A run would have had these from its data. */
static void complete_text(Job *job)
{
    ModelSettings *model = &job->recipe.model;
    if (!model->vocab_size)
        model->vocab_size = model_family(model)->transformers->default_vocab_size;
    job->saved_tokenizer = job->recipe.data.tokenizer.path.text;
}

static bool complete_arrays(WeightsMeta *meta, const Job *job, Error *err)
{
    const DataSettings *data = &job->recipe.data;
    bool has_pixels = !meta->input.rank || (meta->input.rank == 3 && meta->input.type != TYPE_F32);
    if (data_source(data)->decodes_images && has_pixels)
        meta->input = SHAPE(meta->input.rank ? meta->input.type : TYPE_U8, data->size.height,
                            data->size.width, data->channels);
    if (meta->features && !data_is_table(data))
        return settings_refuse(err, &data->origin, "format",
                               "model.weights take the rows of a table; use table");
    return meta->input.rank ||
           settings_refuse(err, &job->recipe.model.origin, "weights",
                           "they do not tell the shape of their input; for images, set "
                           "data.format: image_folder and data.size");
}

bool pretrained_open_inputs(Job *job, Texts paths, Error *err)
{
    WeightsMeta meta;
    if (!adopt_head(&meta, job, err) || !job_input(job)->before_data(&(DataRequest){0}, job, err))
        return false;
    if (model_family(&job->recipe.model)->input == INPUT_TOKENS)
        complete_text(job);
    else if (!complete_arrays(&meta, job, err))
        return false;
    return job_open_trained(job, &meta, paths, err);
}
