/* Text that a person typed: what it means, how to show it back, and what may have been meant. */
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "base/shape.h"

/* Reads true, yes, on, false, no and off, in any case. */
bool word_boolean(bool *value, const char *word);

/* In quotes, cut short if long, with characters that cannot be seen spelled out: "1<U+00A0>0". */
ShortText word_quoted(const char *text);

/* The remedy for a typing slip that the text shows, such as a decimal comma, or NULL. */
const char *word_slip(const char *text);

/* The candidate (the list ends with NULL) that `word` is most likely a slip for, or NULL. */
const char *nearest_word(const char *word, const char *const *candidates);

/* Whether `word` is one of the space-separated `list`, which may be NULL. */
bool words_include(const char *list, const char *word);

/* The index of `word` in a list that ends with NULL, or -1. */
int words_find(const char *const *words, const char *word);

/* "a, b or c" */
const char *words_joined(Arena *arena, const char *const *words);

/* Appends to the message the slip that `word` shows, or else the candidates, the nearest first. */
void words_suggest(Error *err, const char *word, const char *const *candidates);

#define word_refuse(err, word, candidates, ...) \
    (error_set(err, ERROR_INPUT, __VA_ARGS__), words_suggest(err, word, candidates), false)
