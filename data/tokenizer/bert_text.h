/* What BERT does to text before WordPiece: BertNormalizer and BertPreTokenizer. The text is well
 * formed. */
#pragma once

#include "base/os/files.h"

typedef struct BertNormalizer {
    bool clean_text;           /* drops control characters, and makes all white space plain */
    bool handle_chinese_chars; /* puts spaces around each ideograph */
    bool strip_accents;
    bool lowercase;
} BertNormalizer;

/* Memory that is used again for each text. Its owner frees `bytes`. */
typedef struct NormalText {
    uint8_t *bytes;
    size_t size, capacity;
} NormalText;

bool bert_normalize(NormalText *normal, BertNormalizer normalizer, Bytes text, Error *err);

/* Takes the first word off the text: a punctuation mark, or a run of other characters that are not
 * white space. It is empty if none is left. */
Bytes bert_take_word(Bytes *text);
