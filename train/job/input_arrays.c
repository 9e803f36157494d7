/* Fits a model of images or vectors and its data to each other, which is mostly to take from
 * model.weights what the recipe leaves to them. */
#include "train/job/input.h"

#include "base/config/numeral.h"
#include "data/table/table.h"
#include "model/io/config.h"
#include "model/io/pretrained.h"

#include <inttypes.h>

static const char data_keys[] = "size channels resize crop_fraction interpolation";

/* The key's field, if it applies and the recipe does not state it; else NULL. */
static const Field *unstated_field(const void *settings, const Section *section, const char *key)
{
    const Field *first = section->fields;
    Choice kind = *(const Choice *)((const char *)settings + first->offset);
    return settings_given(settings, key) ? NULL
                                         : section_find_for(section, key, first->choices[kind]);
}

static void copy_unstated_keys(void *settings, const void *from, const Section *section,
                               const char *keys)
{
    for (int i = 0; i < section->field_count; i++) {
        const Field *field = &section->fields[i];
        if (words_include(keys, field->key) &&
            unstated_field(settings, section, field->key) == field)
            memcpy((char *)settings + field->offset, (const char *)from + field->offset,
                   field->size);
    }
}

static void copy_own_keys(ModelSettings *model, const ModelSettings *from)
{
    const Family *family = model_family(model);
    for (int i = 0; from->type == model->type && i < family->field_count; i++)
        copy_unstated_keys(model, from, &model_section, family->fields[i].key);
}

static void inherit_from_run(Recipe *recipe, const Recipe *run)
{
    copy_own_keys(&recipe->model, &run->model);
    copy_unstated_keys(&recipe->model, &run->model, &model_section, "names");
    if (run->model.norm == NORM_GROUP)
        copy_unstated_keys(&recipe->model, &run->model, &model_section, "norm");
    if (run->data.format == recipe->data.format)
        copy_unstated_keys(&recipe->data, &run->data, &data_section, data_keys);
    Normalize *normalize = &recipe->data.normalize;
    if (!normalize->origin.stated && run->data.normalize.mean.count) {
        normalize->mean = run->data.normalize.mean;
        normalize->std = run->data.normalize.std;
    }
}

/* The first key that the recipe states otherwise than the weights have it, or NULL. */
static const char *find_contradiction(const ModelSettings *model, const Architecture *found)
{
    const Family *family = model_family(model);
    if (model->type != found->model.type)
        return family->structure_key ? family->structure_key : "type";
    for (int i = 0; i < family->field_count; i++) {
        const Field *field = &family->fields[i];
        bool differs =
            memcmp(model->own + field->offset, found->model.own + field->offset, field->size) != 0;
        if (differs && words_include(found->timm->shape_keys, field->key) &&
            settings_given(&model->origin, field->key))
            return field->key;
    }
    if (model->names != found->model.names && settings_given(&model->origin, "names"))
        return "names";
    bool lacks_statistics = found->model.norm == NORM_GROUP && model->norm != NORM_GROUP;
    return lacks_statistics && settings_given(&model->origin, "norm") ? "norm" : NULL;
}

static bool inherit_architecture(Job *job, const Architecture *found, Error *err)
{
    ModelSettings *model = &job->recipe.model;
    /* Reading the tensors will say which of them do not fit. */
    if (!found->timm)
        return true;
    const char *key = find_contradiction(model, found);
    if (key)
        return settings_refuse(
            err, &model->origin, key,
            "model.weights are those of %s; leave this key out, or set it to null",
            architecture_text(&job->arena, found));
    copy_unstated_keys(model, &found->model, &model_section, found->timm->shape_keys);
    copy_unstated_keys(model, &found->model, &model_section, "norm names");
    if (found->tells_all_keys)
        copy_own_keys(model, &found->model);
    return true;
}

typedef struct Inheritance {
    Job *job;
    const char **taken; /* "size 224" */
    int taken_count;
} Inheritance;

/* Reads `value` as the recipe's own would be. It is NULL where the weights do not tell. */
static bool inherit_key(Inheritance *inheritance, void *settings, const Section *section,
                        const char *key, const char *timm_key, Item *value, Error *err)
{
    const Field *field = unstated_field(settings, section, key);
    if (!value || !field)
        return true;
    Arena *arena = &inheritance->job->arena;
    const char *text = item_line(arena, value);
    if (!field->type->read((char *)settings + field->offset, field, value, key, arena, err))
        return settings_refuse(err, &inheritance->job->recipe.model.origin, "weights",
                               "their %s is %s, which Lockstep does not implement; state %s.%s",
                               timm_key, word_quoted(text).text, section->name, key);
    ARENA_APPEND(arena, inheritance->taken, inheritance->taken_count,
                 arena_format(arena, "%s %s", key, text));
    return true;
}

static Item *word_item(Arena *arena, const char *word)
{
    return word ? item_scalar(arena, word) : NULL;
}

static Item *number_item(Arena *arena, double number)
{
    return item_scalar(arena, arena_format(arena, "%s", numeral_text(number).text));
}

static Item *count_item(Arena *arena, int64_t count)
{
    return count ? item_scalar(arena, arena_format(arena, "%" PRId64, count)) : NULL;
}

static Item *size_item(Arena *arena, Shape input)
{
    if (input.rank != 3)
        return NULL;
    if (input.dims[0] == input.dims[1])
        return count_item(arena, input.dims[0]);
    Item *pair = item_new(arena, ITEM_LIST);
    item_append(arena, pair, count_item(arena, input.dims[0]));
    item_append(arena, pair, count_item(arena, input.dims[1]));
    return pair;
}

static bool inherit_preprocessing(Inheritance *inheritance, const Pretrained *pretrained,
                                  Error *err)
{
    Arena *arena = &inheritance->job->arena;
    const WeightsMeta *start = &pretrained->meta;
    int64_t channels = pretrained->architecture.channels;
    if (!channels && start->input.rank == 3)
        channels = shape_columns(start->input);
    /* Arrays stay as they are stored. Once the recipe resizes them, grey is repeated for RGB. */
    DataSettings *data = &inheritance->job->recipe.data;
    if (data_source(data)->resizes_arrays) {
        Item *rgb = data->size.height && channels == 3 ? count_item(arena, channels) : NULL;
        return inherit_key(inheritance, data, &data_section, "channels", "in_chans", rgb, err);
    }
    const struct {
        const char *key;
        const char *timm_key;
        Item *value;
    } told[] = {
        {"size", "input_size", size_item(arena, start->input)},
        {"channels", "in_chans", count_item(arena, channels)},
        {"resize", "crop_mode", word_item(arena, start->resize)},
        {"crop_fraction", "crop_pct",
         start->crop_fraction ? number_item(arena, start->crop_fraction) : NULL},
        {"interpolation", "interpolation", word_item(arena, start->interpolation)},
    };
    for (int i = 0; i < COUNT_OF(told); i++)
        if (!inherit_key(inheritance, data, &data_section, told[i].key, told[i].timm_key,
                         told[i].value, err))
            return false;
    return true;
}

static bool inherit_normalization(Inheritance *inheritance, const WeightsMeta *start, Error *err)
{
    Job *job = inheritance->job;
    Normalize *normalize = &job->recipe.data.normalize;
    if (normalize->origin.stated || start->features)
        return true;
    for (int i = 0; i < start->std.count; i++)
        if (!(start->std.values[i] > 0))
            return settings_refuse(err, &job->recipe.model.origin, "weights",
                                   "they come with a std of %g; state data.normalize yourself",
                                   start->std.values[i]);
    bool is_family = model_family(&job->recipe.model)->input == INPUT_IMAGES;
    job->inherits_pixel_scale = start->input.rank ? start->input.type != TYPE_F32 : is_family;
    if (start->mean.count)
        normalize->mean = start->mean;
    if (start->std.count)
        normalize->std = start->std;
    if (start->mean.count || start->std.count)
        ARENA_APPEND(&job->arena, inheritance->taken, inheritance->taken_count, "normalize");
    else
        notes_add(&job->notes, "weights",
                  "they do not tell how their input was normalised; data.normalize can");
    return true;
}

static void note_inheritance(Inheritance *inheritance, const Pretrained *pretrained)
{
    Job *job = inheritance->job;
    if (pretrained->architecture.timm)
        notes_add(&job->notes, "weights", "those of %s",
                  architecture_text(&job->arena, &pretrained->architecture));
    const char *list = NULL;
    for (int i = 0; i < inheritance->taken_count; i++)
        list = list ? arena_format(&job->arena, "%s, %s", list, inheritance->taken[i])
                    : inheritance->taken[i];
    if (list)
        notes_add(&job->notes, "weights", "they give %s", list);
    if (pretrained->regularizer)
        notes_add(&job->notes, "weights", "their %s acts only in training, and is not applied",
                  pretrained->regularizer);
}

static bool recall_features(DataRequest *request, Job *job, Error *err)
{
    if (request->features || !job->saved_folder || !folder_has(job->saved_folder, FILE_FEATURES))
        return true;
    char *text;
    if (!file_read_text(&text, &job->arena, folder_path(job->saved_folder, FILE_FEATURES).text,
                        err))
        return false;
    request->features = text;
    return true;
}

/* Takes the architecture and the preprocessing that the recipe does not state from model.weights,
 * and refuses an architecture that contradicts them. A job that continues or scores a run takes
 * them from that run, and so needs the weights no more. */
static bool inherit_from_weights(DataRequest *request, Job *job, Error *err)
{
    ModelSettings *model = &job->recipe.model;
    if (!model->weights.text)
        return true;
    if (job->saved_recipe) {
        inherit_from_run(&job->recipe, job->saved_recipe);
        return recall_features(request, job, err);
    }
    /* Only rank 0 reads the tensors. A rank that would have inherited something is found out when
     * the ranks compare their settings. */
    bool is_table = data_is_table(&job->recipe.data);
    if (job->group && job->group->rank > 0 && !is_table && !config_folder(&job->arena, model))
        return true;

    Pretrained pretrained;
    if (!pretrained_describe(&pretrained, &job->arena, model, err))
        return settings_fail(err, &model->origin, "weights");
    request->features = pretrained.meta.features;
    Inheritance inheritance = {.job = job};
    Item *dropout = pretrained.dropout >= 0 ? number_item(&job->arena, pretrained.dropout) : NULL;
    if (!inherit_architecture(job, &pretrained.architecture, err) ||
        !inherit_key(&inheritance, model, &model_section, "dropout", "drop_rate", dropout, err) ||
        !inherit_preprocessing(&inheritance, &pretrained, err) ||
        !inherit_normalization(&inheritance, &pretrained.meta, err))
        return false;
    if (job->evaluating && !job->recipe.data.bit_depth)
        job->recipe.data.bit_depth = pretrained.meta.bit_depth;
    note_inheritance(&inheritance, &pretrained);
    return true;
}

/* A run keeps the depth that it began with. New training takes it from its own data. */
static bool before_data(DataRequest *request, Job *job, Error *err)
{
    DataSettings *data = &job->recipe.data;
    if (job->saved_recipe)
        copy_unstated_keys(data, &job->saved_recipe->data, &data_section, "bit_depth");
    request->predates_bit_depth = (job->saved_recipe || job->repeats_run) && !data->bit_depth;
    return inherit_from_weights(request, job, err);
}

static bool after_data(Job *job, Error *err)
{
    (void)err;
    if (!job->recipe.data.bit_depth)
        job->recipe.data.bit_depth = dataset_info(job->dataset)->bit_depth;
    return true;
}

static bool check_source(const Recipe *recipe, Arena *arena, Error *err)
{
    return data_modality(&recipe->data) == &array_modality ||
           settings_refuse(err, &recipe->model.origin, "type", "%s takes no text; use %s",
                           model_types[recipe->model.type],
                           family_list(arena, INPUT_TOKENS, ", ", " or "));
}

static const char *model_key(Arena *arena, const ModelSettings *model)
{
    (void)arena;
    return model->weights.text ? model->weights.text : "";
}

static bool open_paths(Job *job, const WeightsMeta *meta, Texts paths, Error *err)
{
    DataSettings *settings = &job->recipe.data;
    if (meta->features || (data_is_table(settings) && path_is_table(paths.values[0])))
        return job_open_rows(job, meta, paths, (DataRequest){0}, err);
    return dataset_open_unlabelled(&job->dataset, settings, meta->input, paths.values, paths.count,
                                   err);
}

static bool open_unlabelled(DatasetInfo *data, Job *job, const WeightsMeta *meta, Texts paths,
                            Error *err)
{
    if (!job->recipe.data.bit_depth)
        job->recipe.data.bit_depth = meta->bit_depth;
    if (paths.count) {
        if (!open_paths(job, meta, paths, err))
            return false;
        *data = *dataset_info(job->dataset);
    } else {
        /* The graph will not run, and its constants may be anything. */
        data->format = dataset_unlabelled_format(meta->input);
        data->format.scale = data->format.shift =
            ARENA_NEW(&job->arena, float, shape_columns(meta->input));
    }
    data->class_names = meta->class_names;
    data->classes = meta->class_count;
    data->features = meta->features;
    if (meta->features) /* whose recipe has no such key */
        job->recipe.data.normalize = (Normalize){.mean = meta->mean, .std = meta->std};
    return true;
}

const InputSetup array_input = {check_source, before_data, after_data, model_key, open_unlabelled};
