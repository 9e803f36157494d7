/* SentencePiece writes a space as U+2581. Here both are a space, in tokens and in text. */
#pragma once

#include "data/tokenizer/bert_text.h"

#define METASPACE "\u2581"

/* Which stretches of text between added tokens get a space before them. */
typedef enum PrependScheme { PREPEND_NEVER, PREPEND_FIRST, PREPEND_ALWAYS } PrependScheme;

typedef struct Metaspace {
    PrependScheme prepend;
    bool is_normalizer; /* older files: it precedes normalized added tokens, and prepends even to a
                           space */
    bool splits;        /* each space starts a word */
    bool strips;        /* decoding drops a first space */
} Metaspace;

/* Writes at most `text.size` bytes, and gives their count. */
size_t metaspace_unmark(uint8_t *out, Bytes text);

/* The text is not empty. */
bool metaspace_normalize(NormalText *normal, Metaspace metaspace, Bytes text, bool prepends,
                         Error *err);
