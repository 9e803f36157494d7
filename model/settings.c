#include "model/settings.h"

#include "base/hub/reference.h"
#include "model/families/family.h"
#include "model/lora.h"

#include <assert.h>

static bool read_optional(void *member, const Field *field, const Item *item, const char *path,
                          Arena *arena, Error *err)
{
    OptionalNumber *number = member;
    number->is_given = true;
    return field_number.read(&number->value, field, item, path, arena, err);
}

static Item *write_optional(const void *member, const Field *field, Arena *arena)
{
    return field_number.write(&((const OptionalNumber *)member)->value, field, arena);
}

static json_t *optional_schema(const Field *field)
{
    return field_number.schema(field);
}

const FieldType field_optional_number = {read_optional, write_optional, optional_schema,
                                         .noun = "number"};

static const Field type_field[] = {
    {FIELD(ModelSettings, type), .default_text = "layers", .choices = model_types,
     .help = "A list of layers, or a family with the structure, names and starting values that it "
             "has in torchvision or transformers. Without this key and layers, model.weights "
             "bring their own."},
};

static const Field classifier_fields[] = {
    {FIELD(ModelSettings, classes), .min = {CLOSED, 1}, .max = {CLOSED, INT32_MAX},
     .help = "The head's outputs; by default, as many as the data has classes."},
};

static const Field vocabulary_fields[] = {
    {FIELD(ModelSettings, vocab_size), .min = {CLOSED, 8}, .max = {CLOSED, 1 << 21},
     .help = "The rows of the table of tokens, and the size of a tokenizer that is trained. By "
             "default it is the tokenizer's size, or else 50,265 for roberta, 30,522 for bert and "
             "distilbert, 50,257 for gpt2, 32,000 for llama, 151,936 for qwen2 and qwen3, and "
             "8,192 for text_layers."},
    {FIELD(ModelSettings, initializer_range), .default_text = "0.02", .min = {CLOSED, 0},
     .max = {CLOSED, 10}, .help = "The deviation of the starting weights."},
};

static const char *const namings[] = {"timm", "transformers", NULL};

static const Field names_field[] = {
    {FIELD(ModelSettings, names), .choices = namings,
     .help = "The library whose names the weights have, and which `export` writes for. By default "
             "it is that of model.weights, or else timm, whose ResNets have torchvision's names."},
};

static const char *const norms[] = {"batch", "frozen", "group", NULL};

static const Field norm_field[] = {
    {FIELD(ModelSettings, norm), .default_text = "batch", .choices = norms,
     .known_as = "norm_layer norm_eval freeze_bn",
     .help = "What each BatchNorm is. frozen normalises with the running statistics of "
             "model.weights and never moves them; its weight and bias still train. group is a "
             "GroupNorm of up to 32 groups: it keeps a pretrained weight and bias and drops the "
             "statistics, so the model must be trained again. Both suit batches of any size."},
};

static const Field drop_path_field[] = {
    {FIELD(ModelSettings, drop_path), .default_text = "0", .min = {CLOSED, 0}, .max = {OPEN, 1},
     .known_as = "drop_path_rate stochastic_depth stochastic_depth_prob",
     .help = "Stochastic depth: the chance that a sample skips a residual branch in training. It "
             "rises linearly from 0 in the first block towards this in the last, as in timm."},
};

static const Field recompute_field[] = {
    {FIELD(ModelSettings, recompute), .default_text = "false", .result_neutral = true,
     .known_as = "gradient_checkpointing",
     .help = "Whether each block's forward pass is computed again for its gradient, so that one "
             "block's activations are held at a time. A list of layers is cut into blocks by size. "
             "It costs up to a third more time, and changes no bit."},
};

static const Field weights_fields[] = {
    {FIELD_OF(ModelSettings, weights, &field_path_or_hub), .known_as = "pretrained checkpoint",
     .result_neutral = true,
     .help =
         "A safetensors file to start from, a folder with a model.safetensors or its shards, or "
         "hf://ORG/NAME[@REVISION] on the Hugging Face Hub, "
         "in the names of PyTorch, torchvision, timm or transformers. The model's sizes, and "
         "the preprocessing or tokenizer, come from there unless they are stated. A head for "
         "other classes is made anew. Without this key, all weights start from the seed."},
    {FIELD(ModelSettings, discard),
     .help = "Globs of the tensors of `weights` that are not loaded: \"fc.*\" gives a new head. "
             "Any other weight that the model would leave unused is an error."},
    {FIELD(ModelSettings, freeze),
     .help = "Globs of the weights that are not trained, such as \"layer1.*\", or \"!(fc.*)\" for "
             "all but the head. A BatchNorm whose weight is frozen keeps and uses its statistics."},
    {FIELD(ModelSettings, lora), .known_as = "peft adapter", .section = &lora_section},
};

Section model_section = {"model", "What is trained.", .size = sizeof(ModelSettings)};
static Arena section_arena; /* lives as long as the process */

/* `offset` is that of the fields' struct within ModelSettings. */
static void add_fields(const Field *fields, int count, size_t offset, const char *only)
{
    Field *all = (Field *)model_section.fields;
    for (int i = 0; i < count; i++) {
        Field field = fields[i];
        field.offset += offset;
        field.only = field.only ? field.only : only;
        /* A family's struct fits ModelSettings.own, and has no nested Origin. */
        assert(!offset || (field.offset + field.size <= offsetof(ModelSettings, classes) &&
                           field.type != &field_section));
        ARENA_APPEND(&section_arena, all, model_section.field_count, field);
    }
    model_section.fields = all;
}

/* Families that share a table are neighbours in the registry, and it is added once for them all. */
static void add_families(InputKind input)
{
    for (int type = 0; families[type]; type++) {
        const Family *family = families[type];
        const char *only = model_types[type];
        while (families[type + 1] && families[type + 1]->fields == family->fields)
            only = arena_format(&section_arena, "%s %s", only, model_types[++type]);
        if (family->input == input)
            add_fields(family->fields, family->field_count, offsetof(ModelSettings, own), only);
    }
}

/* The names of the families that pass the test, as Field.only has them. */
static const char *families_that(bool (*test)(const Family *))
{
    const char *list = NULL;
    for (int type = 0; families[type]; type++) {
        const char *name = model_types[type];
        if (test(families[type]))
            list = list ? arena_format(&section_arena, "%s %s", list, name) : name;
    }
    return list;
}

static bool has_classes(const Family *family)
{
    return family->input == INPUT_IMAGES || family_classifies_text(family);
}

static bool has_batch_norm(const Family *family)
{
    return family->has_batch_norm;
}

/* Text is packed, so its first dimension is not the samples that a path is dropped for. */
static bool drops_paths(const Family *family)
{
    return family->input != INPUT_TOKENS;
}

/* In the order of the manual and of recipe.yaml. */
__attribute__((constructor)) static void assemble_section(void)
{
    const char *language_families = family_list(&section_arena, INPUT_TOKENS, " ", " ");
    add_fields(type_field, COUNT_OF(type_field), 0, NULL);
    add_families(INPUT_ARRAYS);
    add_families(INPUT_IMAGES);
    add_fields(classifier_fields, COUNT_OF(classifier_fields), 0, families_that(has_classes));
    add_fields(names_field, COUNT_OF(names_field), 0, families_that(family_has_two_namings));
    add_fields(norm_field, COUNT_OF(norm_field), 0, families_that(has_batch_norm));
    add_fields(drop_path_field, COUNT_OF(drop_path_field), 0, families_that(drops_paths));
    add_fields(vocabulary_fields, COUNT_OF(vocabulary_fields), 0, language_families);
    add_families(INPUT_TOKENS);
    add_fields(recompute_field, COUNT_OF(recompute_field), 0, NULL);
    add_fields(weights_fields, COUNT_OF(weights_fields), 0, NULL);
}

const Field *model_field(const ModelSettings *settings, const char *key)
{
    return section_find_for(&model_section, key, model_types[settings->type]);
}

int64_t model_integer(const ModelSettings *settings, const char *key)
{
    const Field *field = model_field(settings, key);
    return field ? *(const int64_t *)((const char *)settings + field->offset) : -1;
}

TextFormat model_text_format(const ModelSettings *settings)
{
    return model_family(settings)->transformers->text_format(settings->own);
}
