/* The encoder of BERT (Devlin et al., 2019), which RoBERTa and DistilBERT share under their own
 * names, and the parts of their heads. Each sublayer is followed by the residual sum and its layer
 * norm. */
#pragma once

#include "model/families/transformer.h"
#include "model/io/config.h"

/* The modules of a block. */
typedef struct BertBlockNames {
    const char *attention, *query, *key, *value, *attention_output, *attention_norm;
    const char *inner, *output, *output_norm;
} BertBlockNames;

typedef struct BertEncoder {
    const BertBlockNames *names;
    const char *tied_name; /* of the word embedding, in the language model's head */
    int64_t blocks, inner;
    int64_t positions, token_types; /* the rows of their embeddings; with no types there is none */
    int64_t pad_token;
    double attention_output_dropout;
} BertEncoder;

/* Sets `values` to the rows that the head needs, [targets, width]: the masked tokens, or each
 * sample's first. */
bool bert_encode(ModelOutput *output, Transformer *t, const BertEncoder *encoder, Error *err);

typedef struct BertLanguageHead {
    const char *dense, *norm;
    const char *decoder;   /* the module that has the bias */
    const char *tied_bias; /* may be NULL */
} BertLanguageHead;

/* Builds all of the head but its matmul with the word embedding. `t` has its activation. */
bool bert_language_head(ModelOutput *output, Transformer *t, BertLanguageHead head, Error *err);

/* A classifier's last layer, which follows the linear layer that pools: [samples, width] ->
 * [samples, classes]. */
void bert_classify(ModelOutput *output, Transformer *t, const char *name, Value *pooled);

#define BERT_FAMILY                                                                             \
    .input = INPUT_TOKENS, .default_task = "masked_lm", .other_heads = transformer_other_heads, \
    .read_pretrained = config_read_classes
