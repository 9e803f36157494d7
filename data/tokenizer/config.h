/* The files that transformers saves beside a tokenizer, merged as AutoTokenizer merges them. */
#pragma once

#include "base/error.h"
#include "base/json.h"

/* A model's own class rebuilds parts of a tokenizer.json. The generic class takes it as it is. */
typedef enum TokenizerClass {
    CLASS_UNSTATED,
    CLASS_GENERIC,
    CLASS_GPT2,
    CLASS_ROBERTA,
    CLASS_BERT,
    CLASS_QWEN2,
    CLASS_LLAMA,
    CLASS_COUNT
} TokenizerClass;

typedef struct TokenizerConfig {
    TokenizerClass class;
    json_t *settings;  /* tokenizer_config.json, with special_tokens_map.json and the templates */
    json_t *added_ids; /* added_tokens.json, or NULL */
    json_t *model_config; /* config.json, or NULL */
} TokenizerConfig;

/* Any of the files may be absent. Refuses, by name, a key that is not implemented or not known.
 * Free the config even after a failure. */
bool tokenizer_config_read(TokenizerConfig *config, Arena *arena, const char *folder, Error *err);
void tokenizer_config_free(TokenizerConfig *config);

/* Whether the key's value is a special token, or a list or a map of them. */
bool tokenizer_config_names_tokens(const char *key);

/* Changes a tokenizer.json document as the config says, by replacing its members. Afterwards the
 * settings name each special token by its content alone. `is_composed` is for the document of a
 * vocab.json or vocab.txt, whose added tokens and stages are only conventions. */
bool tokenizer_config_apply(json_t *document, TokenizerConfig *config, bool is_composed,
                            Error *err);
