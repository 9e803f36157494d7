/* The recipe's `model` section. */
#pragma once

#include "base/batch.h"
#include "base/config/settings.h"

enum { MODEL_LAYERS, MODEL_RESNET, MODEL_MOBILENET_V2, MODEL_MNASNET, MODEL_ROBERTA, MODEL_GPT2 };
enum { DEPTH_18, DEPTH_34, DEPTH_50 };
enum { STEM_IMAGENET, STEM_SMALL };
enum { ACT_GELU, ACT_GELU_NEW, ACT_GELU_PYTORCH_TANH, ACT_RELU, ACT_SILU };
enum { MAX_WIDTH_FACTOR = 16 };
extern const char *const model_types[], *const resnet_depths[];

typedef struct ModelSettings {
    Origin origin;
    Choice type;
    Variants layers;
    Choice depth;
    Choice stem;
    double width;
    double dropout;
    int64_t classes;

    /* As config.json names them: for both language models, for roberta, and for gpt2. */
    int64_t vocab_size;
    double initializer_range;

    int64_t num_hidden_layers, hidden_size, num_attention_heads, intermediate_size;
    int64_t max_position_embeddings, type_vocab_size, pad_token_id;
    Choice hidden_act;
    double hidden_dropout_prob, attention_probs_dropout_prob, layer_norm_eps;

    int64_t n_layer, n_embd, n_head, n_inner, n_positions;
    Choice activation_function;
    double embd_pdrop, resid_pdrop, attn_pdrop, layer_norm_epsilon;

    bool recompute;
    Path weights;
    Texts discard;
    Texts freeze;
} ModelSettings;

extern const Section model_section;

/* Whether a recipe's `model` names weights, and has neither a type nor layers. Any other fault of
 * the section is left to the reading of the settings. */
bool model_names_only_weights(Path *weights, const Item *model, Arena *arena);
/* Gives it the type that `file` tells. */
void model_supply_type(Item *model, Arena *arena, const char *type, const char *file);

/* What a language model takes, with the most tokens that its positions hold as the length. The
 * objective is OBJECTIVE_NONE for other models. */
TextFormat model_text_format(const ModelSettings *settings);

/* The size of a language model's vocabulary where neither the recipe nor a tokenizer tells. */
int64_t model_usual_vocabulary(const ModelSettings *settings);
