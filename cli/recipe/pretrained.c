#include "cli/recipe/pretrained.h"

#include "base/hub/reference.h"
#include "base/os/extensions.h"
#include "cli/recipe/merge.h"
#include "cli/recipe/recipe.h"
#include "cli/run/folder.h"
#include "model/io/config.h"
#include "model/io/fetch.h"

/* An evaluation's batch only bounds its devices. `predict` often has one sample, and pads the rest.
 */
enum { EVAL_BATCH = 256, PREDICT_BATCH = 8 };

static bool names_weights(const char *subject)
{
    if (hub_is_reference(subject))
        return true;
    if (!path_is_folder(subject))
        return glob_matches("*.safetensors?(.index.json)", path_name(subject));
    bool has_weights = folder_has(subject, FILE_WEIGHTS) || folder_has(subject, FILE_CONFIG) ||
                       folder_has(subject, FILE_WEIGHTS_INDEX);
    return has_weights && !folder_has(subject, FILE_RECIPE);
}

bool subject_is_pretrained(const char *subject)
{
    return names_weights(subject) || (file_exists(subject) && !path_is_folder(subject));
}

static bool load_weights(Item **root, Arena *arena, const char *weights,
                         const char *const *overrides, int override_count, Error *err)
{
    SourcePosition place;
    if (!recipe_override_place(&place, arena, err))
        return false;
    place.layer--;
    if (!document_parse_value(root, arena, "{model: {weights: subject}}", place, "", err))
        return false;
    item_find(item_find(*root, "model"), "weights")->text = weights;
    Item *sweep;
    return recipe_override(root, &sweep, arena, overrides, override_count, err);
}

/* The keys of `data` that suit the weights, and a classifier's task. */
static bool imply_data(const char **data, const char **task, const Item *root, const char *weights,
                       Arena *arena, Error *err)
{
    const Item *type = item_find(item_find(root, "model"), "type");
    int index = type && type->kind == ITEM_SCALAR ? words_find(model_types, type->text) : -1;
    *data = "format: image_folder";
    if (index < 0 || !(families[index]->transformers || families[index]->transformers_image))
        return true;
    ModelSettings model = {.weights = {weights}};
    json_auto_t *config = NULL;
    if (!weights_fetch_description(&model.weights, arena, err) ||
        !config_read(&config, config_folder(arena, &model), FILE_CONFIG, err))
        return false;
    *task = config_head(config).task;
    if (families[index]->input == INPUT_TOKENS)
        *data = *task ? "format: table, columns: {text: text, label: label}" : "format: text";
    return true;
}

bool recipe_load_pretrained(Item **root, Arena *arena, const char *subject, bool is_predicting,
                            const char *const *overrides, int override_count, Error *err)
{
    Item *stated;
    const char *data = "";
    const char *task = NULL;
    bool loaded = names_weights(subject)
                      ? load_weights(&stated, arena, subject, overrides, override_count, err) &&
                            imply_data(&data, &task, stated, subject, arena, err)
                      : recipe_load(&stated, arena, subject, overrides, override_count, err);
    if (!loaded)
        return false;
    const char *defaults = arena_format(
        arena,
        "{task: %s, data: {%s}, batch: {global: %d}, lr: {base: 0}, train: {duration: 1 step}}",
        task ? task : "null", data, is_predicting ? PREDICT_BATCH : EVAL_BATCH);
    SourcePosition place = {.file = stated->place.file, .folder = "/"};
    if (!document_parse_value(root, arena, defaults, place, "", err))
        return false;
    merge_layer(root, arena, stated);
    Item *section = item_find(*root, "data");
    if (section->kind == ITEM_MAP && !item_given(item_find(section, "train"))) {
        Item *none = item_scalar(arena, NO_TRAINING_SET);
        none->place = place;
        item_put(arena, section, "train", none);
    }
    return true;
}
