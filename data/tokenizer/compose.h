/* Makes the tokenizer.json document of a vocabulary and its merges. */
#pragma once

#include "base/common.h"
#include "base/json.h"

/* An object from the content of each conventional special token of `vocab` to its settings. */
json_t *compose_specials(const json_t *vocab);

/* The settings that transformers gives an added token that is known only by its content. */
json_t *compose_added(const char *content, bool special);

/* The added_tokens of a document. `added` is as for compose_document, and gains the ids. */
json_t *compose_added_list(const json_t *vocab, json_t *added);

/* The stage ByteLevel, with GPT-2's pattern. */
json_t *compose_byte_level(bool add_prefix_space);
/* The pre-tokenizer that has Split by this pattern in place of GPT-2's. */
json_t *compose_split(const char *pattern, bool add_prefix_space);

/* The stage Replace, and Llama 2's decoder, which may strip a first space. */
json_t *compose_replace(const char *from, const char *to);
json_t *compose_fallback_decoder(bool strips);

/* Post-processors, of added tokens that have a content and an id. A template's may be NULL. */
json_t *compose_roberta_processor(const json_t *cls, const json_t *sep, bool trim_offsets,
                                  bool add_prefix_space);
json_t *compose_template(const json_t *before, const json_t *after);
json_t *compose_bert_template(const json_t *cls, const json_t *sep);

/* `added` is from content to settings. Those without an id get the vocabulary's, or else the next.
 * The document shares `vocab` and `merges`. */
json_t *compose_document(json_t *vocab, json_t *merges, json_t *added, bool add_prefix_space);
/* Likewise for WordPiece, which has no stages and no added tokens until a config gives them. */
json_t *compose_word_piece_document(json_t *vocab);

bool document_is_word_piece(const json_t *document);
