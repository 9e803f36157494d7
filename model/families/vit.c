/* ViT (Dosovitskiy et al., 2021), as timm's VisionTransformer or transformers'
 * ViTForImageClassification, and DINOv2 (Oquab et al., 2024), as Dinov2ForImageClassification. That
 * one adds LayerScale, and its head also reads the mean of the patches. */
#include "model/families/convnet.h"
#include "model/families/vit_encoder.h"

#include <inttypes.h>
#include <math.h>

typedef struct Vit {
    int64_t num_hidden_layers, hidden_size, num_attention_heads, patch_size;
    int64_t intermediate_size, mlp_ratio;
    Choice hidden_act;
    bool qkv_bias, use_mask_token;
    double layerscale_value;
    double hidden_dropout_prob, attention_probs_dropout_prob, layer_norm_eps;
} Vit;

enum {
    MAX_PATCH = 1 << 10,
    MAX_MLP_RATIO = MAX_INNER / MAX_WIDTH,
    USUAL_HEAD_SIZE = 64,
    USUAL_MLP_RATIO = 4
};
static const double timm_epsilon = 1e-6;

static const Field fields[] = {
    {FIELD(Vit, num_hidden_layers), .default_text = "12", COUNT_UP_TO(MAX_BLOCKS),
     .help = "The number of blocks."},
    {FIELD(Vit, hidden_size), .default_text = "768", COUNT_UP_TO(MAX_WIDTH), .help = "The width."},
    {FIELD(Vit, num_attention_heads), .default_text = "12", COUNT_UP_TO(MAX_HEADS),
     .help = "The heads of attention, which must divide the width."},
    {FIELD(Vit, patch_size), .default_text = "16", COUNT_UP_TO(MAX_PATCH), .only = "vit",
     .help =
         "The side of a patch, in pixels. Pixels past an image's last whole patch are not read."},
    {FIELD(Vit, patch_size), .default_text = "14", COUNT_UP_TO(MAX_PATCH), .only = "dinov2",
     .help =
         "The side of a patch, in pixels. Pixels past an image's last whole patch are not read."},
    {FIELD(Vit, intermediate_size), .default_text = "3072", COUNT_UP_TO(MAX_INNER), .only = "vit",
     .help = "The width within a feed-forward layer."},
    {FIELD(Vit, mlp_ratio), .default_text = "4", COUNT_UP_TO(MAX_MLP_RATIO), .only = "dinov2",
     .help = "The width within a feed-forward layer, over hidden_size."},
    {FIELD(Vit, hidden_act), .default_text = "gelu", .choices = transformer_activations,
     .help = "The feed-forward layers' activation. gelu is the exact one, and the next two its "
             "tanh form."},
    {FIELD(Vit, qkv_bias), .default_text = "true",
     .help = "Whether attention's queries, keys and values have a bias."},
    {FIELD(Vit, use_mask_token), .default_text = "true", .only = "dinov2",
     .help = "Whether the weights have the mask token of pretraining, which is kept and not used."},
    {FIELD(Vit, layerscale_value), .default_text = "1", .min = {OPEN, 0}, .max = {CLOSED, 100},
     .only = "dinov2", .help = "What LayerScale's factors start as."},
    {FIELD(Vit, hidden_dropout_prob), .default_text = "0", RATE,
     .help = "The rate of dropout after the embeddings, and in vit before each residual sum."},
    {FIELD(Vit, attention_probs_dropout_prob), .default_text = "0", RATE,
     .help = "The rate of dropout within attention."},
    {FIELD(Vit, layer_norm_eps), .default_text = "1e-6", EPSILON,
     .help = "What layer norms add to the variance."},
};

static bool classify(ModelOutput *output, Builder *builder, const Vit *vit, VitEncoder encoder,
                     Error *err)
{
    Transformer t = {
        builder,
        .width = vit->hidden_size,
        .heads = vit->num_attention_heads,
        .epsilon = vit->layer_norm_eps,
        .attention_dropout = vit->attention_probs_dropout_prob,
        .activation = vit->hidden_act,
    };
    encoder.patch = vit->patch_size;
    encoder.blocks = vit->num_hidden_layers;
    encoder.has_qkv_bias = vit->qkv_bias;
    encoder.embedding_dropout = vit->hidden_dropout_prob;
    return vit_classify(output, &t, &encoder, err);
}

static bool build_vit(ModelOutput *output, Builder *builder, const void *settings, Error *err)
{
    const Vit *vit = settings;
    VitEncoder encoder = {.inner = vit->intermediate_size,
                          .branch_dropout = vit->hidden_dropout_prob};
    return classify(output, builder, vit, encoder, err);
}

static bool build_dinov2(ModelOutput *output, Builder *builder, const void *settings, Error *err)
{
    const Vit *vit = settings;
    VitEncoder encoder = {.inner = vit->mlp_ratio * vit->hidden_size,
                          .has_mask_token = vit->use_mask_token,
                          .layer_scale = vit->layerscale_value,
                          .reads_patches = true};
    return classify(output, builder, vit, encoder, err);
}

/* Tensors do not show the heads. A config.json tells them, or else the recipe may. */
static bool recognize(bool *found, ModelSettings *model, const Safetensors *stored, Error *err)
{
    Vit *vit = (void *)model->own;
    vit->num_hidden_layers = convnet_count_blocks(stored, "blocks", "attn.qkv.weight");
    vit->hidden_size = safetensors_extent(stored, "cls_token", 2);
    vit->patch_size = safetensors_extent(stored, "patch_embed.proj.weight", 2);
    vit->intermediate_size = safetensors_extent(stored, "blocks.0.mlp.fc1.weight", 0);
    vit->qkv_bias = safetensors_extent(stored, "blocks.0.attn.qkv.bias", 0);
    if (!settings_given(&model->origin, "num_attention_heads"))
        vit->num_attention_heads = larger(vit->hidden_size / USUAL_HEAD_SIZE, 1);
    *found =
        vit->num_hidden_layers && vit->hidden_size && vit->patch_size && vit->intermediate_size;
    bool fits = vit->num_hidden_layers <= MAX_BLOCKS && vit->hidden_size <= MAX_WIDTH &&
                vit->patch_size <= MAX_PATCH && vit->intermediate_size <= MAX_INNER;
    return !*found || fits ||
           refuse(err, "it holds a ViT that is past the limits of `lockstep help model`; use a "
                       "smaller one");
}

static const char *describe(Arena *arena, const ModelSettings *model)
{
    const Vit *vit = (const void *)model->own;
    return arena_format(arena, "a %s of %s, width %" PRId64 ", %s and patches of %" PRId64,
                        model_types[model->type], counted(vit->num_hidden_layers, "block").text,
                        vit->hidden_size, counted(vit->num_attention_heads, "head").text,
                        vit->patch_size);
}

static bool read_args(void *settings, const void *named_settings, const json_t *args)
{
    Vit *vit = settings;
    const Vit *named = named_settings;
    bool has_heads = json_member(args, "num_heads");
    bool has_width = json_member(args, "embed_dim");
    vit->num_attention_heads =
        has_heads ? json_integer_at(args, "num_heads") : named->num_attention_heads;
    int64_t width = has_width ? json_integer_at(args, "embed_dim") : named->hidden_size;
    return width == vit->hidden_size && vit->num_attention_heads >= 1 &&
           vit->num_attention_heads <= MAX_HEADS;
}

static json_t *describe_size(const void *settings)
{
    const Vit *vit = settings;
    /* timm rounds the width times the ratio down. */
    double ratio = (double)vit->intermediate_size / (double)vit->hidden_size;
    if ((int64_t)((double)vit->hidden_size * ratio) < vit->intermediate_size)
        ratio = nextafter(ratio, INFINITY);
    return json_pack("{s:i, s:i, s:i, s:i, s:f, s:b}", "patch_size", (int)vit->patch_size,
                     "embed_dim", (int)vit->hidden_size, "depth", (int)vit->num_hidden_layers,
                     "num_heads", (int)vit->num_attention_heads, "mlp_ratio", ratio, "qkv_bias",
                     vit->qkv_bias);
}

static const char *export_note(const void *settings)
{
    const Vit *vit = settings;
    bool is_gelu = vit->hidden_act == (Choice)words_find(transformer_activations, "gelu");
    if (is_gelu && vit->layer_norm_eps == timm_epsilon)
        return NULL;
    return "timm's has gelu and an epsilon of 1e-6, so pass it the run's as act_layer and "
           "norm_layer";
}

#define SIZE(blocks, width, heads, patch)                                                \
    .settings = &(const Vit)                                                             \
    {                                                                                    \
        blocks, width, heads, patch, (int64_t)USUAL_MLP_RATIO *(width), .qkv_bias = true \
    }
#define AT_BOTH_SIZES(name, ...)       \
    {name "_224", SIZE(__VA_ARGS__)},  \
    {                                  \
        name "_384", SIZE(__VA_ARGS__) \
    }

static const TimmModel timm_models[] = {
    AT_BOTH_SIZES("vit_base_patch16", 12, 768, 12, 16),
    AT_BOTH_SIZES("vit_base_patch32", 12, 768, 12, 32),
    AT_BOTH_SIZES("vit_tiny_patch16", 12, 192, 3, 16),
    AT_BOTH_SIZES("vit_small_patch16", 12, 384, 6, 16),
    AT_BOTH_SIZES("vit_small_patch32", 12, 384, 6, 32),
    AT_BOTH_SIZES("vit_large_patch16", 24, 1024, 16, 16),
    AT_BOTH_SIZES("vit_large_patch32", 24, 1024, 16, 32),
    AT_BOTH_SIZES("deit_base_patch16", 12, 768, 12, 16),
    {"vit_small_patch8_224", SIZE(12, 384, 6, 8)},
    {"vit_base_patch8_224", SIZE(12, 768, 12, 8)},
    {"vit_huge_patch14_224", SIZE(32, 1280, 16, 14)},
    {"deit_tiny_patch16_224", SIZE(12, 192, 3, 16)},
    {"deit_small_patch16_224", SIZE(12, 384, 6, 16)},
    {0},
};

static const FixedKey timm_fixed[] = {
    {"global_pool", "[\"token\"]"},
    {"norm_layer", "[null]"},
    {"act_layer", "[\"gelu\"]"},
    {"class_token", "[true]"},
    {"fc_norm", "[false]"},
    {"dynamic_img_size", "[false, true]"},
    {0},
};

#define SHAPE_KEYS "num_hidden_layers hidden_size num_attention_heads patch_size qkv_bias "
#define TIMM_PARTS                                                                    \
    .first_conv = {"patch_embed.proj", "patch_embed.proj"}, .head = {"head", "head"}, \
    .describe = describe

static const TimmFamily vit_timm = {
    TIMM_PARTS,
    .models = timm_models,
    .fixed = timm_fixed,
    .shape_keys = SHAPE_KEYS "intermediate_size",
    .recognize = recognize,
    .export_note = export_note,
    .size_args = "img_size patch_size embed_dim depth num_heads mlp_ratio qkv_bias",
    .read_args = read_args,
    .describe_size = describe_size,
    .is_timm_only = true,
};

static const TimmFamily dinov2_timm = {
    TIMM_PARTS,
    .models = (const TimmModel[]){{0}},
    .shape_keys = SHAPE_KEYS "mlp_ratio use_mask_token",
};

// clang-format off
#define RENAMES(prefix)                                                       \
    {"^patch_embed.proj", prefix "embeddings.patch_embeddings.projection"},   \
    {"^cls_token", prefix "embeddings.cls_token"},                            \
    {"^mask_token", prefix "embeddings.mask_token"},                          \
    {"^pos_embed", prefix "embeddings.position_embeddings"},                  \
    {"^blocks", prefix "encoder.layer"},                                      \
    {"attn.q", "attention.attention.query"},                                  \
    {"attn.k", "attention.attention.key"},                                    \
    {"attn.v", "attention.attention.value"},                                  \
    {"attn.proj", "attention.output.dense"},                                  \
    {"attn", "attention.attention"},                                          \
    {"^norm", prefix "layernorm"},                                            \
    {"^head", "classifier"}

#define ATTENTION_MODULES                                                     \
    {"attention.attention.query", "attention.q_proj"},                        \
    {"attention.attention.key", "attention.k_proj"},                          \
    {"attention.attention.value", "attention.v_proj"},                        \
    {"attention.output.dense", "attention.o_proj"}
// clang-format on

static const Rename vit_renames[] = {
    RENAMES("vit."),
    {"norm1", "layernorm_before"},
    {"norm2", "layernorm_after"},
    {"mlp.fc1", "intermediate.dense"},
    {"mlp.fc2", "output.dense"},
    {0},
};

static const Rename dinov2_renames[] = {
    RENAMES("dinov2."), {"ls1", "layer_scale1"}, {"ls2", "layer_scale2"}, {"gamma", "lambda1"}, {0},
};

static const Rename vit_modules[] = {
    ATTENTION_MODULES,
    {"encoder.layer", "layers"},
    {"intermediate.dense", "mlp.fc1"},
    {"output.dense", "mlp.fc2"},
    {0},
};

static const TransformersImageFamily vit_transformers = {
    .architecture = "ViTForImageClassification",
    .prefix = "vit.",
    .renames = vit_renames,
    .module_renames = vit_modules,
    .defaults = "{\"layer_norm_eps\": 1e-12}",
    .harmless_keys = "encoder_stride pooler_output_size pooler_act",
    .processor = "ViTImageProcessor",
};

static const TransformersImageFamily dinov2_transformers = {
    .architecture = "Dinov2ForImageClassification",
    .prefix = "dinov2.",
    .renames = dinov2_renames,
    .module_renames = (const Rename[]){ATTENTION_MODULES, {0}},
    .fixed = (const FixedKey[]){{"use_swiglu_ffn", "false"}, {0}},
    .harmless_keys = "apply_layernorm reshape_hidden_states",
    .processor = "BitImageProcessor",
    .needs_square_grid = true,
};

static const char *const other_heads[] = {"head.*", "classifier.*", "pooler.*", "vit.pooler.*",
                                          NULL};

#define VIT_FAMILY(model)                                                                       \
    FAMILY_FIELDS(fields),                                                                      \
        .input = INPUT_IMAGES, .default_task = "classification", .other_heads = other_heads,    \
        .read_pretrained = pretrained_read, .example_is_large = true,                           \
        .example = "data: {format: synthetic, size: 12, classes: 3, samples: 12, valid: 25%,\n" \
                   "  normalize: {mean: 0.5, std: 0.25}}\n"                                     \
                   "batch: {global: 4}\n"                                                       \
                   "optimizer: {type: adamw, weight_decay: 0.1}\n"                              \
                   "model: {num_hidden_layers: 2, hidden_size: 32, num_attention_heads: 2,\n"   \
                   "  patch_size: 4, " model "}\n"

const Family vit_family = {
    VIT_FAMILY("type: vit, intermediate_size: 64"),
    .build = build_vit,
    .timm = &vit_timm,
    .transformers_image = &vit_transformers,
};

const Family dinov2_family = {
    VIT_FAMILY("type: dinov2, mlp_ratio: 2, drop_path: 0.25"),
    .build = build_dinov2,
    .timm = &dinov2_timm,
    .transformers_image = &dinov2_transformers,
};
