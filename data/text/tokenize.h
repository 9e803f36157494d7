/* Turns text into a file of ids, then of pieces (each a Range of the ids), then a Trailer. */
#pragma once

#include "data/tokenizer/tokenizer.h"

#include <stdio.h>

typedef struct Trailer {
    int64_t tokens;
    int64_t pieces;
    int64_t width; /* of an id, in bytes */
} Trailer;

typedef struct Tokenizing {
    const TextFiles *files;
    const Tokenizer *tokenizer;
    /* Each line is cut into pieces of at most so many tokens. With 0 the text is a stream, where
     * `end` follows each file or record. */
    int64_t piece;
    bool ends_lines; /* `end` follows each line's last piece */
    int threads;     /* changes no byte */
} Tokenizing;

/* As CachedFile.make; when one of the files fails, errno has the cause. */
bool tokenize_write(FILE *file, FILE *spare, const Tokenizing *tokenizing, Error *err);
