/* Unicode's Normalization Form C. */
#pragma once

#include "data/tokenizer/bert_text.h"

/* The text is well formed. It takes time n log n, however many marks a letter has. */
bool nfc_normalize(NormalText *normal, Bytes text, Error *err);
