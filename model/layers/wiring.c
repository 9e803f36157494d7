#include "model/layers/wiring.h"

#include <inttypes.h>
#include <string.h>

/* A name that `from` may use. Each leads to those before it. */
typedef struct Binding {
    const char *name;
    int layer;
    const struct Binding *earlier;
} Binding;

typedef struct Wirer {
    Wiring *wiring;
    BlockDefinitions blocks;
    const Origin *origin;
    Arena *arena;
    json_t *whole_names; /* a set */
    int64_t counted;     /* against MAX_LAYERS */
    int64_t block_items;
} Wirer;

/* One Sequential in the making. A container works on a copy, so its names end with it. */
typedef struct Sequence {
    Wirer *wirer;
    const char *prefix;
    int length;
    int last; /* what the next layer reads, unless it says otherwise */
    const Binding *names;
    bool is_repeated; /* other copies share the prefix, so a name keeps its number before it */
    int depth;
    bool is_in_block;
} Sequence;

static bool extend(Sequence *sequence, Variants layers, Error *err);

static bool count_layers(Wirer *wirer, int count, Error *err)
{
    wirer->counted += count;
    return wirer->counted <= MAX_LAYERS ||
           settings_refuse(err, wirer->origin, "layers",
                           "written out, this is past the limit of %d layers", MAX_LAYERS);
}

static const Binding *find_name(const Sequence *sequence, const char *name)
{
    const Binding *binding = sequence->names;
    while (binding && strcmp(binding->name, name) != 0)
        binding = binding->earlier;
    return binding;
}

static bool bind_name(Sequence *sequence, const char *name, int layer, Error *err)
{
    if (find_name(sequence, name))
        return refuse(err, "%s already names an input or an earlier layer; choose another name",
                      word_quoted(name).text);
    Binding binding = {name, layer, sequence->names};
    sequence->names = arena_copy(sequence->wirer->arena, &binding, sizeof binding);
    return true;
}

static bool refuse_unknown(const Sequence *sequence, const char *name, Error *err)
{
    ScratchArena scratch = {0};
    const char **known = NULL;
    int count = 0;
    for (const Binding *binding = sequence->names; binding; binding = binding->earlier)
        ARENA_APPEND(&scratch, known, count, binding->name);
    ARENA_APPEND(&scratch, known, count, NULL);
    const char *nearest = nearest_word(name, known);
    error_set(err, ERROR_INPUT, "no earlier layer is named %s", word_quoted(name).text);
    if (nearest)
        return fail_remedy(err, "did you mean %s?", nearest);
    if (sequence->is_in_block)
        return fail_remedy(err, "a block sees only its own layers, and its `inputs`");
    return fail_remedy(err,
                       "give a layer above this one `name: %s`; a name within another repeat, "
                       "residual or block is not seen",
                       name);
}

/* Finds the `count` layers that this one reads. */
static bool find_inputs(int **inputs, int count, const Sequence *sequence, const Layer *layer,
                        Error *err)
{
    Texts from = layer->from;
    *inputs = ARENA_NEW(sequence->wirer->arena, int, count);
    **inputs = sequence->last;
    if (larger(from.count, 1) != count)
        return settings_refuse(err, &layer->origin, "from", "it reads %s, and is given %d%s",
                               counted(count, "layer").text, (int)larger(from.count, 1),
                               count == 1 ? "; join them with concat, add or multiply first"
                                          : "; list them here");
    for (int i = 0; i < from.count; i++) {
        const Binding *binding = find_name(sequence, from.values[i]);
        if (!binding) {
            refuse_unknown(sequence, from.values[i], err);
            return settings_fail(err, &layer->origin, "from");
        }
        (*inputs)[i] = binding->layer;
    }
    return true;
}

/* A named layer takes a number too, so that naming one changes no other's. */
static bool take_name(const char **whole, Sequence *sequence, const Layer *layer, Error *err)
{
    Wirer *wirer = sequence->wirer;
    *whole = arena_format(wirer->arena, "%s%d", sequence->prefix, sequence->length++);
    if (layer->name && sequence->is_repeated)
        *whole = arena_format(wirer->arena, "%s.%s", *whole, layer->name);
    else if (layer->name)
        *whole = arena_format(wirer->arena, "%s%s", sequence->prefix, layer->name);
    if (json_object_get(wirer->whole_names, *whole))
        return settings_refuse(err, &layer->origin, "name",
                               "%s already names an earlier layer; choose another name",
                               word_quoted(*whole).text);
    json_object_set_new(wirer->whole_names, *whole, json_null());
    return true;
}

static void append_layer(Sequence *sequence, WiredLayer layer)
{
    Wiring *wiring = sequence->wirer->wiring;
    layer.is_in_block = sequence->is_in_block;
    sequence->last = wiring->count;
    ARENA_APPEND(sequence->wirer->arena, wiring->layers, wiring->count, layer);
}

/* A list within a container. `suffix` follows the container's name in those of its layers. */
static Sequence nested(const Sequence *outer, const char *name, const char *suffix, int input)
{
    Wirer *wirer = outer->wirer;
    return (Sequence){wirer,
                      arena_format(wirer->arena, "%s%s.", name, suffix),
                      .last = input,
                      .names = outer->names,
                      .depth = outer->depth + 1,
                      .is_in_block = outer->is_in_block};
}

static bool wire_single(Sequence *sequence, const char *name, Variant entry, Error *err)
{
    const Layer *layer = entry.settings;
    WiredLayer wired = {(const LayerKind *)entry.section, layer, name, .input_count = 1};
    if (wired.kind->merge) {
        wired.input_count = (int)larger(layer->from.count, 2);
        /* Each further input costs a node. */
        if (!count_layers(sequence->wirer, wired.input_count - 2, err))
            return false;
    }
    if (!find_inputs(&wired.inputs, wired.input_count, sequence, layer, err))
        return false;
    append_layer(sequence, wired);
    return true;
}

static bool wire_residual(Sequence *sequence, const char *name, const Residual *residual,
                          Error *err)
{
    int *input;
    if (!find_inputs(&input, 1, sequence, &residual->layer, err))
        return false;
    Sequence branch = nested(sequence, name, ".layers", *input);
    Sequence shortcut = nested(sequence, name, ".shortcut", *input);
    if (!extend(&branch, residual->layers, err) || !extend(&shortcut, residual->shortcut, err))
        return false;
    int ends[] = {branch.last, shortcut.last};
    append_layer(sequence, (WiredLayer){&residual_layer, &residual->layer, name,
                                        arena_copy(sequence->wirer->arena, ends, sizeof ends),
                                        .input_count = COUNT_OF(ends),
                                        .residual = sequence->wirer->wiring->residuals++});
    return true;
}

/* Without a name, the copies' layers take their numbers in the list around them. */
static bool wire_repeat(Sequence *sequence, const char *name, const Repeat *repeat, Error *err)
{
    int *input;
    if (repeat->layer.from.count) {
        if (!find_inputs(&input, 1, sequence, &repeat->layer, err))
            return false;
        sequence->last = *input;
    }
    for (int64_t i = 0; i < repeat->times; i++) {
        Sequence copy =
            nested(sequence, name ? name : "", short_text(".%" PRId64, i).text, sequence->last);
        if (!name) {
            copy.prefix = sequence->prefix;
            copy.length = sequence->length;
            copy.is_repeated = true;
        }
        if (!count_layers(sequence->wirer, 1, err) || !extend(&copy, repeat->layers, err))
            return false;
        sequence->last = copy.last;
        sequence->length = name ? sequence->length : copy.length;
    }
    return true;
}

static bool wire_block(Sequence *sequence, const char *name, const BlockUse *use, Error *err)
{
    Wirer *wirer = sequence->wirer;
    if (sequence->depth >= DOCUMENT_MAX_DEPTH)
        return settings_refuse(err, &use->layer.origin, NULL,
                               "blocks nest deeper than the limit of %d; none may use itself",
                               DOCUMENT_MAX_DEPTH);
    const BlockDefinition *block;
    int *inputs;
    Variants layers;
    if (!blocks_find(&block, wirer->blocks, use, err) ||
        !find_inputs(&inputs, block->inputs.count, sequence, &use->layer, err) ||
        !count_layers(wirer, block->inputs.count - 1, err) ||
        !block_instantiate(&layers, &wirer->block_items, block, use, wirer->arena, err))
        return false;
    Sequence body = nested(sequence, name, "", inputs[0]);
    body.names = NULL;
    body.is_in_block = true;
    for (int i = 0; i < block->inputs.count; i++)
        if (!bind_name(&body, block->inputs.values[i], inputs[i], err))
            return settings_fail(err, &block->origin, "inputs");
    if (!extend(&body, layers, err))
        return false;
    sequence->last = body.last;
    return true;
}

static bool wire_entry(Sequence *sequence, Variant entry, Error *err)
{
    const Layer *layer = entry.settings;
    bool is_repeat = entry.section == &repeat_section;
    if (is_repeat && !layer->name)
        return count_layers(sequence->wirer, layer->from.count, err) &&
               wire_repeat(sequence, NULL, entry.settings, err);
    const char *name;
    if (!count_layers(sequence->wirer, 1, err) || !take_name(&name, sequence, layer, err))
        return false;
    if (is_repeat)
        return wire_repeat(sequence, name, entry.settings, err);
    if (entry.section == &residual_layer.section)
        return wire_residual(sequence, name, entry.settings, err);
    if (entry.section == &block_use_section)
        return wire_block(sequence, name, entry.settings, err);
    return wire_single(sequence, name, entry, err);
}

static bool extend(Sequence *sequence, Variants layers, Error *err)
{
    for (int i = 0; i < layers.count; i++) {
        const Layer *layer = layers.values[i].settings;
        if (!wire_entry(sequence, layers.values[i], err))
            return false;
        if (layer->name && !bind_name(sequence, layer->name, sequence->last, err))
            return settings_fail(err, &layer->origin, "name");
    }
    return true;
}

/* Such a layer's weights would get no gradient. */
static bool check_all_are_read(const Wiring *wiring, Arena *arena, Error *err)
{
    bool *is_read = ARENA_NEW(arena, bool, wiring->count);
    is_read[wiring->output] = true;
    for (int i = 0; i < wiring->count; i++)
        for (int j = 0; j < wiring->layers[i].input_count; j++)
            is_read[wiring->layers[i].inputs[j]] = true;
    for (int i = 1; i < wiring->count; i++)
        if (!is_read[i])
            return settings_refuse(err, &wiring->layers[i].settings->origin, NULL,
                                   "the output of layer %s is unused; name it in a later layer's "
                                   "`from`, or remove its branch",
                                   wiring->layers[i].name);
    return true;
}

bool wiring_make(Wiring *wiring, Variants layers, BlockDefinitions blocks, const Origin *origin,
                 Arena *arena, Error *err)
{
    static const Binding input = {.name = "input"};
    json_auto_t *whole_names = json_object();
    *wiring = (Wiring){0};
    Wirer wirer = {wiring, blocks, origin, arena, .whole_names = whole_names};
    Sequence model = {&wirer, .prefix = "", .names = &input};
    append_layer(&model, (WiredLayer){.name = input.name});
    if (!extend(&model, layers, err))
        return false;
    wiring->output = model.last;
    return check_all_are_read(wiring, arena, err);
}
