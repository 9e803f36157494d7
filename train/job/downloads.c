#include "train/job/downloads.h"

#include "base/hub/reference.h"
#include "data/tokenizer/fetch.h"
#include "model/families/family.h"
#include "model/io/fetch.h"

bool downloads_resolve(Job *job, Error *err)
{
    ModelSettings *model = &job->recipe.model;
    DataSettings *data = &job->recipe.data;
    /* A run's folder has its own weights and tokenizer, so using it downloads nothing. */
    bool has_own_tokenizer = job->saved_recipe && (job->saved_tokenizer || job->predicting);
    if (has_own_tokenizer)
        hub_locate(&data->tokenizer.path, &job->arena);
    bool takes_text = model_family(model)->input == INPUT_TOKENS;
    bool names_tokenizer = data->tokenizer.path.text || data->tokenizer.train;
    if (takes_text && !names_tokenizer && !has_own_tokenizer &&
        !tokenizer_fetch_beside(model->weights, err))
        return settings_fail(err, &model->origin, "weights");
    if (job->saved_recipe)
        hub_locate(&model->weights, &job->arena);

    if (!tokenizer_fetch(&data->tokenizer.path, &job->arena, err))
        return settings_fail(err, &data->origin, "tokenizer");
    return weights_fetch(&model->weights, &job->arena, err) ||
           settings_fail(err, &model->origin, "weights");
}

bool downloads_restore_weights(Job *job, Error *err)
{
    const char *folder = job->recipe.model.weights.text;
    Path pinned = {folder && job->saved_recipe ? hub_reference_of(&job->arena, folder) : NULL};
    return weights_fetch(&pinned, &job->arena, err);
}
