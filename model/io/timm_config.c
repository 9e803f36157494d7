#include "model/io/timm_config.h"

#include "base/columns.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define GROUP_NORM "groupnorm" /* as model_args.norm_layer */

/* The keys of one object. The used ones are read below; the harmless ones are notes for
 * people, follow from the tensors, or act only on new weights or in training. */
typedef struct KnownKeys {
    const char *used;
    const char *harmless;
} KnownKeys;

static const KnownKeys top_keys = {
    "architecture model_args pretrained_cfg num_classes label_names labels",
    "num_features label_descriptions"};

/* The test_ keys suggest a larger size for evaluating, which timm too uses only on request. */
static const KnownKeys pretrained_cfg_keys = {
    "input_size interpolation crop_pct crop_mode mean std num_classes label_names",
    "url file hf_hub_id hf_hub_filename source architecture tag custom_load test_input_size "
    "test_crop_pct min_input_size fixed_input_size pool_size test_pool_size first_conv classifier "
    "label_descriptions license description origin_url paper_name paper_ids notes"};

static const KnownKeys model_args_keys = {
    "num_classes in_chans drop_rate drop_path_rate drop_block_rate",
    "zero_init_last head_init_scale ls_init_value bn_momentum pretrained scriptable exportable "
    "no_jit device dtype"};

/* What holds for every image family. */
static const FixedKey common_fixed[] = {
    {"global_pool", "[\"avg\", \"fast\", \"fastavg\"]"},
    {"label_offset", "[0]"},
    {"features_only", "[false]"},
    {"output_stride", "[32]"},
    {"norm_layer", "[\"batchnorm2d\", \"batchnorm\"]"},
    {"aa_layer", "[null]"},
    {0},
};

static bool refuse_value(const char *key, const json_t *value, const char *complaint, Error *err)
{
    ScratchArena arena = {0};
    return refuse(err, "its %s is %.80s, and %s", key,
                  json_format(&arena, value, JSON_REAL_PRECISION(15)), complaint);
}

static bool check_fixed(const char *name, const json_t *value, const char *values, Arena *arena,
                        Error *err)
{
    json_auto_t *implemented = json_loads(values, 0, NULL);
    for (size_t i = 0; i < json_array_size(implemented); i++)
        if (json_equal(value, json_array_get(implemented, i)))
            return true;
    const char *complaint = arena_format(
        arena, "Lockstep implements only %.*s, so these weights would compute something else",
        (int)strlen(values) - 2, values + 1);
    return refuse_value(name, value, complaint, err);
}

typedef struct KeyChecker {
    const Architecture *architecture;
    Arena *arena;
    const char *path;       /* of the object */
    const KnownKeys *known; /* in it */
    const KnownKeys *also;  /* may be NULL */
} KeyChecker;

static bool is_known(const KnownKeys *known, const char *key)
{
    return known && (words_include(known->used, key) || words_include(known->harmless, key));
}

static bool check_key(const KeyChecker *checker, const char *key, const json_t *value, Error *err)
{
    if (json_is_null(value) || is_known(checker->known, key) || is_known(checker->also, key))
        return true;
    /* A backbone that was saved without head or pooling gets both anew. */
    bool is_empty = json_is_string(value) && !json_string_length(value);
    if (strcmp(key, "global_pool") == 0 && is_empty && !checker->architecture->classes)
        return true;
    const char *name = key_path(checker->arena, checker->path, key);
    const TimmFamily *timm = checker->architecture->timm;
    const char *values = fixed_key_find(timm ? timm->fixed : NULL, key);
    if (!values)
        values = fixed_key_find(common_fixed, key);
    if (values)
        return check_fixed(name, value, values, checker->arena, err);
    return refuse(err,
                  "Lockstep does not know its key %s, which may change what the weights compute; "
                  "if it does not, remove it from the file",
                  word_quoted(name).text);
}

static bool check_object(KeyChecker checker, json_t *object, Error *err)
{
    if (object && !json_is_null(object) && !json_is_object(object))
        return refuse_value(checker.path, object, "must be an object", err);
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at))
        if (!check_key(&checker, json_object_iter_key(at), json_object_iter_value(at), err))
            return false;
    return true;
}

static const char *size_args(const Architecture *architecture)
{
    const TimmFamily *timm = architecture->timm;
    return timm && timm->size_args ? timm->size_args : "";
}

/* Refuses the first key that is unknown, or that asks for another network than `architecture`. */
static bool check_keys(json_t *config, const Architecture *architecture, Arena *arena, Error *err)
{
    json_t *nested = json_object_get(config, "pretrained_cfg");
    /* Before version 0.8, timm wrote the keys of pretrained_cfg at the top. */
    KeyChecker top = {architecture, arena, "", &top_keys, nested ? NULL : &pretrained_cfg_keys};
    KeyChecker cfg = {architecture, arena, "pretrained_cfg", &pretrained_cfg_keys, NULL};
    KnownKeys size_keys = {"", size_args(architecture)};
    KeyChecker args = {architecture, arena, "model_args", &model_args_keys, &size_keys};
    return check_object(top, config, err) && check_object(cfg, nested, err) &&
           check_object(args, json_object_get(config, "model_args"), err);
}

static bool has_shape_of(const ModelSettings *settings, const TimmModel *model)
{
    const Family *family = model_family(settings);
    for (int i = 0; i < family->field_count; i++) {
        const Field *field = &family->fields[i];
        const char *member = (const char *)model->settings + field->offset;
        if (words_include(family->timm->shape_keys, field->key) &&
            memcmp(settings->own + field->offset, member, field->size) != 0)
            return false;
    }
    return true;
}

/* The first of timm's models with these sizes, or NULL. */
static const TimmModel *find_size(const ModelSettings *settings)
{
    const TimmFamily *timm = model_family(settings)->timm;
    for (int i = 0; timm && timm->models[i].name; i++)
        if (has_shape_of(settings, &timm->models[i]))
            return &timm->models[i];
    return NULL;
}

/* timm's GroupNorm always has 32 groups, which only some families' channels allow. */
static bool takes_group_norm(const TimmFamily *timm)
{
    const char *norms = fixed_key_find(timm->fixed, "norm_layer");
    return norms && strstr(norms, "\"" GROUP_NORM "\"");
}

const char *timm_architecture(const ModelSettings *settings)
{
    const TimmFamily *timm = model_family(settings)->timm;
    if (!timm || (settings->norm == NORM_GROUP && !takes_group_norm(timm)))
        return NULL;
    const TimmModel *model = find_size(settings);
    if (model)
        return model->name;
    return timm->describe_size ? timm->models[0].name : NULL;
}

json_t *timm_model_args(const ModelSettings *settings, Shape input)
{
    int64_t channels = shape_columns(input);
    const TimmFamily *timm = model_family(settings)->timm;
    json_auto_t *args = find_size(settings) ? json_object() : timm->describe_size(settings->own);
    if (timm->read_args)
        json_object_set_new(args, "img_size", json_integers(input.dims, 2));
    if (channels != 3)
        json_object_set_new(args, "in_chans", json_integer(channels));
    if (settings->norm == NORM_GROUP)
        json_object_set_new(args, "norm_layer", json_string(GROUP_NORM));
    return json_object_size(args) ? json_incref(args) : NULL;
}

/* The model that a config names, and its family. */
typedef struct NamedModel {
    const TimmModel *model; /* NULL where it names none */
    const TimmFamily *timm;
} NamedModel;

/* What to use in place of a model that Lockstep lacks: those with tensors like its own. */
static const char *suggest_models(Arena *arena, const TimmFamily *timm)
{
    if (!timm)
        return arena_format(arena, "a plain %s", family_list(arena, INPUT_IMAGES, ", ", " or "));
    const char **names = NULL;
    int count = 0;
    for (const TimmModel *model = timm->models; model->name; model++)
        ARENA_APPEND(arena, names, count, model->name);
    ARENA_APPEND(arena, names, count, NULL);
    return words_joined(arena, names);
}

static bool find_model(NamedModel *named, const json_t *config, const Architecture *found,
                       Arena *arena, Error *err)
{
    const json_t *value = json_member(config, "architecture");
    if (!value)
        return true;
    const char *text = json_is_string(value) ? json_string_value(value) : "";
    const char *untagged = arena_format(arena, "%.*s", (int)strcspn(text, "."), text);
    for (const Family *const *family = families; *family; family++) {
        const TimmFamily *timm = (*family)->timm;
        for (int i = 0; timm && timm->models[i].name; i++) {
            *named = (NamedModel){&timm->models[i], timm};
            if (strcmp(untagged, named->model->name) == 0)
                return true;
        }
    }
    const char *reason = strncmp(text, "tf_", 3) == 0 ? ", which pads as TensorFlow does" : "";
    const char *complaint = arena_format(arena, "Lockstep does not have that%s; use %s", reason,
                                         suggest_models(arena, found->timm));
    return refuse_value("architecture", value, complaint, err);
}

/* Whether the config's model_args give its model another size than its name says. */
static bool is_resized(const Architecture *found, json_t *args)
{
    for (void *at = json_object_iter(args); at; at = json_object_iter_next(args, at))
        if (words_include(size_args(found), json_object_iter_key(at)))
            return true;
    return false;
}

/* Also takes from the name and the arguments what the tensors do not show. */
static bool fits_name(Architecture *found, NamedModel named, json_t *args)
{
    const TimmFamily *timm = found->timm;
    if (timm != named.timm)
        return false;
    if (timm->read_args && !timm->read_args(found->model.own, named.model->settings, args))
        return false;
    return is_resized(found, args) || has_shape_of(&found->model, named.model);
}

static bool check_name(Architecture *found, NamedModel named, json_t *args, Arena *arena,
                       Error *err)
{
    if (!named.model || fits_name(found, named, args))
        return true;
    return refuse(err,
                  "its architecture is %s, but the tensors are those of %s; use the config that "
                  "was saved with them",
                  named.model->name, architecture_text(arena, found));
}

static bool says_group_norm(NamedModel named, const json_t *args)
{
    const char *norm = json_text_at(args, "norm_layer");
    return norm ? strcmp(norm, GROUP_NORM) == 0 : named.model && named.model->has_group_norm;
}

static bool check_count(const char *key, const json_t *value, int64_t found, const char *what,
                        Arena *arena, Error *err)
{
    if (!value || !found || json_number_value(value) == (double)found)
        return true;
    const char *complaint = arena_format(
        arena, "the weights have %" PRId64 " %s; use the config that was saved with them", found,
        what);
    return refuse_value(key, value, complaint, err);
}

static bool check_counts(const Architecture *found, const json_t *config, const json_t *cfg,
                         Arena *arena, Error *err)
{
    const json_t *args = json_member(config, "model_args");
    const json_t *classes = json_member(args, "num_classes");
    classes = classes ? classes : json_member(config, "num_classes");
    classes = classes ? classes : json_member(cfg, "num_classes");
    return check_count("num_classes", classes, found->classes, "outputs", arena, err) &&
           check_count("model_args.in_chans", json_member(args, "in_chans"), found->channels,
                       "input channels", arena, err);
}

/* A list, or a map from numbers that may have gaps. */
static bool read_label_names(WeightsMeta *meta, json_t *value, int64_t outputs, Arena *arena,
                             Error *err)
{
    if (!value || !outputs || outputs > MAX_COLUMNS)
        return true;
    const char **names = ARENA_NEW(arena, const char *, outputs);
    size_t found = 0;
    for (int64_t c = 0; c < outputs; c++) {
        const char *number = arena_format(arena, "%" PRId64, c);
        const json_t *name =
            json_is_array(value) ? json_array_get(value, c) : json_object_get(value, number);
        if (json_is_integer(name))
            names[c] = arena_format(arena, "%lld", (long long)json_integer_value(name));
        else if (json_is_string(name))
            names[c] = arena_format(arena, "%s", json_string_value(name));
        found += names[c] != NULL;
        names[c] = names[c] ? names[c] : number;
    }
    bool is_whole = json_is_object(value)
                        ? found == json_object_size(value)
                        : found == (size_t)outputs && found == json_array_size(value);
    if (!is_whole) {
        const char *complaint = arena_format(
            arena, "must name the %" PRId64 " outputs of the weights, in order", outputs);
        return refuse_value("label_names", value, complaint, err);
    }
    meta->class_names = names;
    meta->class_count = outputs;
    return true;
}

static bool read_input_size(Shape *input, const json_t *cfg, Error *err)
{
    const json_t *value = json_member(cfg, "input_size");
    /* An export of a model on vectors has their length alone. */
    if (!value || (input->rank == 1 && json_array_size(value) == 1))
        return true;
    json_int_t channels = 0;
    json_int_t height = 0;
    json_int_t width = 0;
    json_unpack((json_t *)value, "[III!]", &channels, &height, &width);
    if (channels < 1 || height < 1 || width < 1 || json_array_size(value) != 3)
        return refuse_value("input_size", value, "must be [channels, height, width]", err);
    *input = SHAPE(input->type, height, width, channels);
    return true;
}

/* timm's border pads with the mean colour, and so is data.resize's pad only in an export of ours.
 * Otherwise it keeps its name, for the recipe to replace or be refused. */
static bool read_crop_mode(const char **resize, const json_t *cfg, Error *err)
{
    const json_t *value = json_member(cfg, "crop_mode");
    const char *mode = json_is_string(value) ? json_string_value(value) : "";
    if (strcmp(mode, "center") == 0)
        *resize = "crop";
    else if (strcmp(mode, "squash") == 0)
        *resize = "stretch";
    else if (strcmp(mode, "border") == 0)
        *resize = *resize && strcmp(*resize, "pad") == 0 ? "pad" : "border";
    else if (value)
        return refuse_value("crop_mode", value, "must be center, squash or border", err);
    return true;
}

static bool read_preprocessing(WeightsMeta *meta, const json_t *cfg, Arena *arena, Error *err)
{
    const json_t *fraction = json_member(cfg, "crop_pct");
    if (fraction && !(json_number_value(fraction) > 0))
        return refuse_value("crop_pct", fraction, "must be a number above 0", err);
    if (fraction)
        meta->crop_fraction = json_number_value(fraction);
    const json_t *interpolation = json_member(cfg, "interpolation");
    if (interpolation && !json_is_string(interpolation))
        return refuse_value("interpolation", interpolation, "must be the name of a filter", err);
    if (interpolation)
        meta->interpolation = arena_format(arena, "%s", json_string_value(interpolation));
    return read_input_size(&meta->input, cfg, err) && read_crop_mode(&meta->resize, cfg, err) &&
           weights_meta_read_numbers(&meta->mean, cfg, "mean", arena, err) &&
           weights_meta_read_numbers(&meta->std, cfg, "std", arena, err);
}

/* Those of timm's PretrainedCfg, which it uses for the keys that a config lacks. */
static void assume_defaults(WeightsMeta *meta)
{
    meta->input = SHAPE(TYPE_U8, 224, 224, 3);
    meta->resize = "crop";
    meta->crop_fraction = 0.875;
    meta->interpolation = "bicubic";
    weights_meta_assume_imagenet(meta);
}

static void read_regularizers(Pretrained *pretrained, const json_t *args)
{
    static const char *const keys[] = {"drop_rate", "drop_path_rate", "drop_block_rate"};
    bool has_dropout =
        !pretrained->architecture.timm || model_field(&pretrained->architecture.model, "dropout");
    if (has_dropout && json_is_number(json_member(args, keys[0])))
        pretrained->dropout = json_number_value(json_member(args, keys[0]));
    for (int i = has_dropout; i < COUNT_OF(keys); i++)
        if (json_number_value(json_member(args, keys[i])) > 0)
            pretrained->regularizer = keys[i];
}

bool timm_config_read(Pretrained *pretrained, Arena *arena, json_t *config, Error *err)
{
    WeightsMeta *meta = &pretrained->meta;
    Architecture *found = &pretrained->architecture;
    const json_t *nested = json_object_get(config, "pretrained_cfg");
    const json_t *cfg = nested ? nested : config;
    json_t *args = json_member(config, "model_args");
    NamedModel named = {0};
    if (!find_model(&named, config, found, arena, err) || !check_keys(config, found, arena, err) ||
        !check_name(found, named, args, arena, err) ||
        !check_counts(found, config, cfg, arena, err))
        return false;
    if (says_group_norm(named, args))
        pretrained->architecture.model.norm = NORM_GROUP;
    read_regularizers(pretrained, args);
    if (named.model && !pretrained->is_own)
        assume_defaults(meta);

    json_t *names = json_member(config, "label_names");
    names = names ? names : json_member(config, "labels");
    names = names ? names : json_member(cfg, "label_names");
    int64_t outputs = pretrained->is_own ? meta->outputs : found->classes;
    /* The head of a list of layers has no name to find it by. */
    if (!outputs && !found->timm)
        outputs = (int64_t)json_array_size(names);
    return read_label_names(meta, names, outputs, arena, err) &&
           read_preprocessing(meta, cfg, arena, err);
}
