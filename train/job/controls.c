#include "train/job/controls.h"

#include "base/portable_math.h"

static void note_group(Job *job, const ParameterGroup *group)
{
    int64_t tensors = 0;
    int64_t parameters = 0;
    for (int w = 0; w < job->model.weight_count; w++) {
        if (job->optimizer.rules[w].group != group)
            continue;
        tensors++;
        parameters += shape_elements(job->model.weights[w].shape);
    }
    ShortText decay = {""};
    if (group->weight_decay != SETTING_AUTO)
        decay = short_text(", weight decay %g", group->weight_decay);
    notes_add(&job->notes, "group", "%s%s: lr x %g%s, for %s in %s",
              word_quoted(group->weights.values[0]).text,
              group->weights.count > 1 ? " and others" : "", group->lr_factor, decay.text,
              counted(parameters, "trained parameter").text, counted(tensors, "tensor").text);
}

static void note_layer_decay(Job *job)
{
    double decay = job->recipe.lr.layer_decay;
    int depth = job->optimizer.head_depth;
    if (!depth) {
        notes_add(&job->notes, "layers",
                  "lr.layer_decay changes nothing, as only the head has weights");
        return;
    }
    notes_add(&job->notes, "layers", "lr x %g for each of %s below the head, down to x %.3g", decay,
              counted(depth, "block").text, portable_pow(decay, depth));
}

static void note_ema(Job *job)
{
    double decay = job->recipe.train.ema;
    double last = schedule_ema_decay(decay, job->timeline.steps - 1);
    notes_add(&job->notes, "ema",
              "an average of the weights is validated and saved; its decay warms up to %.6g%s",
              last, last < decay ? " by the last step" : "");
}

static bool check_patience(Job *job, Error *err)
{
    const TrainSettings *train = &job->recipe.train;
    if (!dataset_info(job->dataset)->samples[SPLIT_VALID])
        return settings_refuse(err, &train->origin, "patience",
                               "it counts validations, and there is no data.valid; set that, "
                               "such as to 10%%");
    if (!job->eval_every)
        return settings_refuse(err, &train->origin, "patience",
                               "it counts validations, and train.eval_every is never; set that, "
                               "such as to 1 epoch");
    notes_add(&job->notes, "patience", "it stops after %s without a better %s, which take %s",
              counted(train->patience, "validation").text, job_best_by(job)->name,
              counted(train->patience * job->eval_every, "step").text);
    return true;
}

bool controls_check(Job *job, Error *err)
{
    const Recipe *recipe = &job->recipe;
    for (int g = 0; g < recipe->optimizer.groups.count; g++)
        note_group(job, &recipe->optimizer.groups.values[g]);
    if (recipe->lr.layer_decay > 0)
        note_layer_decay(job);
    if (job->optimizer.has_ema)
        note_ema(job);
    return !recipe->train.patience || check_patience(job, err);
}
