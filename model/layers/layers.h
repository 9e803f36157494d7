/* The kinds of layer that a recipe can list in model.layers. */
#pragma once

#include "model/builder.h"

/* The start of every layer's settings. */
typedef struct Layer {
    Origin origin;
    const char *name; /* NULL where it goes by its number */
    Texts from;       /* empty where it reads the layer before */
} Layer;

extern const FieldType field_layer_name;

// clang-format off
#define LAYER_NAME_FIELD \
    {FIELD_OF(Layer, name, &field_layer_name), .help = "For `from`, and for its weights."}
/* The start of every layer's table. */
#define LAYER_FIELDS \
    LAYER_NAME_FIELD, {FIELD(Layer, from), .help = "What it reads; by default, the layer before."}
/* The rest of the Section of a layer that has no other keys. */
#define NO_SETTINGS SECTION(Layer, layer_fields)
// clang-format on
extern const Field layer_fields[2];

#define WIDTH_BOUNDS .min = {CLOSED, 1}, .max = {CLOSED, INT32_MAX}
#define WINDOW_BOUNDS(least) .min = {CLOSED, least}, .max = {CLOSED, 65536}
#define RATE_BOUNDS .min = {CLOSED, 0}, .max = {OPEN, 1}

/* What flows between layers. */
typedef enum LayerLayout {
    LAYOUT_IMAGE = BIT(0),  /* [samples, height, width, channels] */
    LAYOUT_TOKENS = BIT(1), /* [samples, tokens, features] */
    LAYOUT_VECTOR = BIT(2), /* [samples, features] */
    LAYOUT_TEXT = BIT(3),   /* [tokens, features], with the samples packed one after another */
    LAYOUT_IDS = BIT(4),    /* [tokens], packed likewise */
    LAYOUTS_BY_SAMPLE = LAYOUT_IMAGE | LAYOUT_TOKENS | LAYOUT_VECTOR,
    LAYOUTS_OF_FEATURES = LAYOUTS_BY_SAMPLE | LAYOUT_TEXT,
} LayerLayout;

LayerLayout layout_of(const Builder *builder, Shape x);
/* "an image (8x8x3)" */
ShortText layout_text(const Builder *builder, Shape x);

/* A layer's table and the code that builds it. Variant.section points at one of these. */
typedef struct LayerKind {
    Section section;
    /* Gives NULL after a failure of the graph, or false after one that it has placed itself. */
    bool (*build)(Value **y, Builder *builder, Value *x, const void *settings, Error *err);
    /* In place of `build`, for a layer that reads several. */
    bool (*merge)(Value **y, Builder *builder, Value *const *inputs, const void *settings,
                  Error *err);
    Activation activation; /* in place of both */
    unsigned takes;        /* layouts; 0 stands for LAYOUTS_OF_FEATURES */
    bool takes_rows; /* `build` gets tokens as [samples * tokens, features], and gives them so */
    /* Optional: layers that apply it to a small image, and give an image. The self-test trains a
     * model of these, which reaches kernels that its other models do not. */
    const char *example;
} LayerKind;

/* The registry, in the order of the manual. Some file defines NAME_layer for each line. */
#define LAYERS(X)         \
    X(conv)               \
    X(conv_transpose)     \
    X(linear)             \
    X(batch_norm)         \
    X(group_norm)         \
    X(layer_norm)         \
    X(rms_norm)           \
    X(relu)               \
    X(relu6)              \
    X(leaky_relu)         \
    X(gelu)               \
    X(silu)               \
    X(hardswish)          \
    X(sigmoid)            \
    X(tanh)               \
    X(identity)           \
    X(max_pool)           \
    X(avg_pool)           \
    X(global_avg_pool)    \
    X(upsample)           \
    X(dropout)            \
    X(drop_path)          \
    X(flatten)            \
    X(add)                \
    X(multiply)           \
    X(concat)             \
    X(slice)              \
    X(patches)            \
    X(token_embedding)    \
    X(class_token)        \
    X(position_embedding) \
    X(attention)          \
    X(token_pool)

#define DECLARE(name) extern const LayerKind name##_layer;
LAYERS(DECLARE)
#undef DECLARE

/* Those, and the entries that hold layers themselves: see containers.h. */
extern const Section *const layer_kinds[];
