/* Makes the tokenizer.json document of a vocabulary and its merges. */
#pragma once

#include "base/common.h"

#include <jansson.h>

/* An object from the content of each conventional special token of `vocab` to its settings. */
json_t *compose_specials(const json_t *vocab);

/* The settings that transformers gives an added token that is known only by its content. */
json_t *compose_added(const char *content, bool special);

/* `added` is from content to settings. Those without an id get the vocabulary's, or else the next.
 * The document shares `vocab` and `merges`. */
json_t *compose_document(json_t *vocab, json_t *merges, json_t *added, bool add_prefix_space);
