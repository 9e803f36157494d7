/* The encoder of the Vision Transformer (Dosovitskiy et al., 2021), which DINOv2 shares. Each
 * sublayer follows its layer norm, which is fused with the residual sum before it. Modules are
 * declared under timm's names. */
#pragma once

#include "model/families/transformer.h"

typedef struct VitEncoder {
    int64_t patch, blocks, inner;
    bool has_qkv_bias;
    bool has_mask_token; /* left from pretraining: it is kept for the export, and never read */
    double layer_scale;  /* the starting value of LayerScale; 0 without it */
    double embedding_dropout, branch_dropout;
    bool reads_patches; /* the head takes their mean, after the class token */
} VitEncoder;

/* Builds the whole model. `t` has the sizes, and no residual dropout of its own. */
bool vit_classify(ModelOutput *output, Transformer *t, const VitEncoder *encoder, Error *err);
