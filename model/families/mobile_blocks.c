#include "model/families/mobile_blocks.h"

#include <inttypes.h>
#include <math.h>

static const char *timm_block(Arena *arena, const MobileStage *stages, int stage, int64_t block)
{
    (void)stages;
    return arena_format(arena, "blocks.%d.%" PRId64, stage, block);
}

const MobileNames mobile_timm_names = {
    .stem = {"conv_stem", "bn1"},
    .separable = {{".conv_dw", ".bn1"}, {".conv_pw", ".bn2"}},
    .inverted = {{".conv_pw", ".bn1"}, {".conv_dw", ".bn2"}, {".conv_pwl", ".bn3"}},
    .last = {"conv_head", "bn2"},
    .block = timm_block,
};

int64_t mobile_scale_channels(double width, int64_t channels)
{
    enum { MULTIPLE = 8 };
    double wanted = (double)channels * width;
    int64_t rounded = larger(MULTIPLE, (int64_t)(wanted + MULTIPLE / 2.0) / MULTIPLE * MULTIPLE);
    return (double)rounded < 0.9 * wanted ? rounded + MULTIPLE : rounded;
}

MobileSizes mobile_sizes(const MobileDesign *design, double width, double depth)
{
    MobileSizes sizes = {.stem = mobile_scale_channels(width, MOBILE_STEM_CHANNELS),
                         .last = design->last_channels(width)};
    for (int i = 0; i < MOBILE_STAGES; i++) {
        MobileStage *stage = &sizes.stages[i];
        *stage = design->stages[i];
        stage->channels = mobile_scale_channels(width, stage->channels);
        stage->blocks = (int64_t)ceil((double)stage->blocks * depth);
    }
    return sizes;
}

/* A unit's names within a block, or within the model: the design's, and timm's. */
typedef struct UnitPlace {
    const char *const *names;
    const char *const *timm_names;
} UnitPlace;

#define PLACE(design, member) ((UnitPlace){(design)->names->member, mobile_timm_names.member})

static const Scope top = {"", ""};

static Scope block_scope(Arena *arena, const MobileDesign *design, int stage, int64_t block)
{
    return (Scope){design->names->block(arena, design->stages, stage, block),
                   timm_block(arena, design->stages, stage, block)};
}

static UnitPlace projection_place(const MobileDesign *design, const MobileStage *stage)
{
    return stage->expansion == 1 ? PLACE(design, separable[1]) : PLACE(design, inverted[2]);
}

typedef struct MobileBuilder {
    Builder *builder;
    const MobileDesign *design;
    Scope scope;         /* that the next units are named within */
    int64_t block_index; /* among all the blocks */
    int64_t block_count;
} MobileBuilder;

static Value *unit(const MobileBuilder *network, Value *x, UnitPlace place, ConvUnit shape)
{
    Arena *arena = network->builder->graph->arena;
    shape.conv = scope_append(arena, network->scope, place.names[0], place.timm_names[0]);
    shape.norm = scope_append(arena, network->scope, place.names[1], place.timm_names[1]);
    shape.fan_out_is_per_group = network->design->fan_out_is_per_group;
    return conv_unit(network->builder, x, shape, network->design->momentum);
}

static ConvUnit pointwise(int64_t channels, Activation activation)
{
    return (ConvUnit){.channels = channels, .kernel = 1, .stride = 1, .activation = activation};
}

static Value *gate_layer(const MobileBuilder *network, Value *x, const char *name, int64_t channels,
                         Activation activation)
{
    Builder *builder = network->builder;
    Initializer kaiming = {.spread = sqrt(2 / (double)channels), .is_normal = true};
    ConvParameters conv = {{{1, 1}, {1, 1}, {0, 0}}, .groups = 1};
    builder_enter(builder, scope_append(builder->graph->arena, network->scope, name, name));
    x = builder_conv(builder, x, channels, conv, (LayerOptions){.initializer = &kaiming});
    return graph_activation(builder->graph, x, activation);
}

/* Squeeze-and-excitation (Hu et al., 2017): each channel is scaled by what the means of all say. */
static Value *squeeze_excite(const MobileBuilder *network, Value *x, int64_t squeezed)
{
    if (!x)
        return NULL;
    Builder *builder = network->builder;
    Scope scope = scope_append(builder->graph->arena, network->scope, ".se", ".se");
    int64_t channels = shape_columns(x->shape);
    builder_enter(builder, scope);
    Value *gate = convnet_global_pool(builder, x); /* [samples, 1, 1, channels] */
    gate = gate_layer(network, gate, ".se.conv_reduce", squeezed, network->design->activation);
    gate = gate_layer(network, gate, ".se.conv_expand", channels, ACTIVATION_SIGMOID);
    if (!gate)
        return NULL;
    builder_enter(builder, scope);
    x = graph_multiply(builder->graph, x, gate);
    builder_summarize(builder, "squeeze-excite", x);
    return x;
}

/* x: [samples, h, w, inputs] -> [samples, h / stride, w / stride, stage->channels] */
static Value *inverted_residual(const MobileBuilder *network, Value *x, const MobileStage *stage,
                                int stride)
{
    enum { SQUEEZE_RATIO = 4 };
    const MobileDesign *design = network->design;
    int64_t inputs = shape_columns(x->shape);
    int64_t hidden = inputs * stage->expansion;
    bool expands = stage->expansion > 1;
    ConvUnit depthwise = {.channels = hidden,
                          .kernel = stage->kernel,
                          .stride = stride,
                          .groups = hidden,
                          .activation = design->activation};

    Value *y = x;
    if (expands) /* [samples, h, w, hidden] */
        y = unit(network, y, PLACE(design, inverted[0]), pointwise(hidden, design->activation));
    y = unit(network, y, expands ? PLACE(design, inverted[1]) : PLACE(design, separable[0]),
             depthwise); /* [samples, h / stride, w / stride, hidden] */
    if (design->squeezes_and_excites)
        y = squeeze_excite(network, y, inputs / SQUEEZE_RATIO);
    y = unit(network, y, projection_place(design, stage),
             pointwise(stage->channels, ACTIVATION_NONE));

    if (stride != 1 || inputs != stage->channels ||
        (!network->block_index && design->first_block_has_no_shortcut))
        return y;
    /* For these families, timm's rate would reach model.drop_path one block after the last. */
    y = builder_drop_path(network->builder, y, network->block_index, network->block_count + 1);
    return convnet_residual(network->builder, network->scope, y, x, ACTIVATION_NONE);
}

Value *mobile_features(Builder *builder, Value *x, const MobileDesign *design,
                       const MobileSizes *sizes)
{
    MobileBuilder network = {builder, design, .scope = top};
    for (int s = 0; s < MOBILE_STAGES; s++)
        network.block_count += sizes->stages[s].blocks;
    ConvUnit stem = {
        .channels = sizes->stem, .kernel = 3, .stride = 2, .activation = design->activation};
    x = unit(&network, x, PLACE(design, stem), stem); /* [samples, h / 2, w / 2, stem] */
    for (int s = 0; s < MOBILE_STAGES; s++) {
        const MobileStage *stage = &sizes->stages[s];
        for (int64_t i = 0; x && i < stage->blocks; i++, network.block_index++) {
            network.scope = block_scope(builder->graph->arena, design, s, i);
            builder_begin_block(builder);
            x = inverted_residual(&network, x, stage, i ? 1 : stage->stride);
            builder_end_block(builder);
        }
    }
    network.scope = top;
    return unit(&network, x, PLACE(design, last), pointwise(sizes->last, design->activation));
}

static int64_t stored_channels(const Safetensors *stored, Scope scope, UnitPlace place)
{
    ShortText name = short_text("%s%s.weight", scope.name, place.names[0]);
    ShortText timm_name = short_text("%s%s.weight", scope.mapped_name, place.timm_names[0]);
    return larger(safetensors_extent(stored, name.text, 0),
                  safetensors_extent(stored, timm_name.text, 0));
}

void mobile_read_channels(MobileSizes *sizes, const MobileDesign *design, const Safetensors *stored)
{
    ScratchArena arena = {0};
    sizes->stem = stored_channels(stored, top, PLACE(design, stem));
    sizes->last = stored_channels(stored, top, PLACE(design, last));
    for (int s = 0; s < MOBILE_STAGES; s++) {
        MobileStage *stage = &sizes->stages[s];
        Scope scope = block_scope(&arena, design, s, stage->blocks - 1);
        stage->channels = stored_channels(stored, scope, projection_place(design, stage));
    }
}

bool mobile_has_width(const MobileDesign *design, const MobileSizes *found, double width)
{
    MobileSizes sizes = mobile_sizes(design, width, 1);
    for (int s = 0; s < MOBILE_STAGES; s++)
        if (found->stages[s].channels != sizes.stages[s].channels)
            return false;
    return found->stem == sizes.stem && found->last == sizes.last;
}

bool mobile_find_factor(double *factor, MobileFactorTest *fits, const MobileDesign *design,
                        const MobileSizes *found)
{
    static const int denominators[] = {20, 100, 1000};
    if (*factor > 0 && fits(design, found, *factor))
        return true;
    for (int i = 0; i < COUNT_OF(denominators); i++) {
        for (int parts = 1; parts <= MAX_MOBILE_FACTOR * denominators[i]; parts++) {
            *factor = (double)parts / denominators[i];
            if (fits(design, found, *factor))
                return true;
        }
    }
    return false;
}
