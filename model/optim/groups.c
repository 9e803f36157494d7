#include "model/optim/groups.h"

#include "base/config/fields.h"
#include "model/builder.h"

#include <ctype.h>

static const Field fields[] = {
    {FIELD(ParameterGroup, weights), .known_as = "params", .required = true,
     .help = "Globs of the weights' names, as in model.freeze."},
    {FIELD(ParameterGroup, lr_factor), .known_as = "lr lr_scale", .default_text = "1",
     .min = {CLOSED, 0}, .max = {CLOSED, 1e6},
     .help = "What their learning rate is multiplied by, on top of lr.layer_decay."},
    {FIELD(ParameterGroup, weight_decay), .default_text = "auto", .word = "auto",
     .min = {CLOSED, 0},
     .help = "Their weight decay, even if they are biases or norm weights. auto leaves it to "
             "optimizer.weight_decay."},
};

const Section parameter_group_section = {
    "groups", "An entry gives some weights a learning rate or a weight decay of their own.",
    SECTION(ParameterGroup, fields)};

const FieldType field_parameter_groups = LIST_FIELD_TYPE(field_section, ParameterGroup, "list");

static bool is_parameter(const Weight *weight)
{
    return weight->kind == WEIGHT_PARAMETER || weight->kind == WEIGHT_FROZEN;
}

const ParameterGroup *groups_find(ParameterGroups groups, const Weight *weight)
{
    for (int g = 0; g < groups.count; g++)
        for (int i = 0; i < groups.values[g].weights.count; i++)
            if (weight_matches(weight, groups.values[g].weights.values[i]))
                return &groups.values[g];
    return NULL;
}

/* `owners` has the group of each weight. */
static bool check_glob(const ParameterGroup *group, const char *glob, const Model *model,
                       const ParameterGroup *const *owners, Error *err)
{
    bool is_taken = false;
    for (int w = 0; w < model->weight_count; w++) {
        if (!is_parameter(&model->weights[w]) || !weight_matches(&model->weights[w], glob))
            continue;
        if (owners[w] == group)
            return true;
        is_taken = true;
    }
    if (is_taken)
        return settings_refuse(err, &group->origin, "weights",
                               "%s names only weights of earlier groups, and the first match "
                               "counts; move this group before them",
                               word_quoted(glob).text);
    return settings_refuse(err, &group->origin, "weights",
                           "%s names no weight; names are like %s, and a whole module needs "
                           "\".*\" after it; `lockstep plan` lists the modules",
                           word_quoted(glob).text, model->weights[0].name);
}

bool groups_check(ParameterGroups groups, const Model *model, Error *err)
{
    for (int g = 0; g < groups.count; g++) {
        const ParameterGroup *group = &groups.values[g];
        if (!group->weights.count)
            return settings_refuse(err, &group->origin, "weights",
                                   "the list is empty; give a glob, such as \"*.bias\"");
        if (!model_check_globs(group->weights, &group->origin, "weights", err))
            return false;
    }
    ScratchArena arena = {0};
    const ParameterGroup **owners = ARENA_NEW(&arena, const ParameterGroup *, model->weight_count);
    for (int w = 0; w < model->weight_count; w++)
        owners[w] = groups_find(groups, &model->weights[w]);
    for (int g = 0; g < groups.count; g++) {
        const ParameterGroup *group = &groups.values[g];
        for (int i = 0; i < group->weights.count; i++)
            if (!check_glob(group, group->weights.values[i], model, owners, err))
                return false;
    }
    return true;
}

/* The start of a weight's name, up to and with a dot. It is empty for a weight in no block. */
typedef struct BlockName {
    const char *text;
    size_t length;
} BlockName;

static BlockName top_module(const char *name)
{
    return (BlockName){name, strcspn(name, ".") + 1};
}

static bool is_within(const char *name, BlockName block)
{
    return block.length && strncmp(name, block.text, block.length) == 0;
}

/* In timm and transformers a block is the innermost numbered module that is more than one layer:
 * "layer2.0." of "layer2.0.downsample.1.weight". */
static BlockName numbered_block(const char *name)
{
    BlockName block = {name, 0};
    for (const char *dot = name; (dot = strchr(dot, '.')); dot++) {
        size_t digits = strspn(dot + 1, "0123456789");
        const char *end = dot + 1 + digits;
        if (digits && *end == '.' && !words_include("weight bias", end + 1))
            block.length = end + 1 - name;
    }
    return block;
}

/* Whether the layer has a matmul or a convolution, as norms and embeddings do not. */
static bool multiplies(const Model *model, BlockName layer)
{
    size_t length = layer.length - 1;
    for (const LayerSummary *row = model->layers; row < model->layers + model->layer_count; row++)
        if (strncmp(row->name, layer.text, length) == 0 && !row->name[length])
            return row->flops > 0;
    return false;
}

/* In a list it is an entry of the top level, or a copy in a named repeat: "blocks.2.". A lone norm
 * or embedding is none. */
static BlockName listed_block(const Model *model, const Weight *weight)
{
    BlockName block = top_module(weight->name);
    const char *rest = weight->name + block.length;
    if (!strchr(rest, '.'))
        return multiplies(model, block) ? block : (BlockName){0};
    BlockName copy = top_module(rest);
    bool is_named = !isdigit((unsigned char)*weight->name);
    if (is_named && isdigit((unsigned char)*rest) && strchr(rest + copy.length, '.'))
        block.length += copy.length;
    return block;
}

static bool is_in_head(const Model *model, int index)
{
    if (!model->head.count)
        return false;
    /* ConvNeXt's head has a norm before the weights that depend on the classes. */
    BlockName module = top_module(model->weights[model->head.first].declared_name);
    return index >= model->head.first - model->pooler.count ||
           is_within(model->weights[index].declared_name, module);
}

/* timm's rule. The stem or the embeddings, each block and the head have a depth each. What lies
 * between blocks, such as a final norm, stays with the one before it. */
int groups_find_depths(int *depths, const Model *model, const Family *family)
{
    bool is_list = family->structure_key;
    int depth = 0;
    BlockName latest = {0};
    for (int w = 0; w < model->weight_count; w++) {
        const Weight *weight = &model->weights[w];
        BlockName block =
            is_list ? listed_block(model, weight) : numbered_block(weight->declared_name);
        if (!is_list && is_in_head(model, w))
            block = top_module("head.");
        if (is_parameter(weight) && block.length) {
            /* "stages.1.blocks.0." goes on from the stage's downsampling, in "stages.1.". */
            depth += w > 0 && !is_within(block.text, latest);
            latest = block;
        }
        depths[w] = depth;
    }
    return depth;
}
