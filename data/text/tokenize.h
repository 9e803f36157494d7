/* Turns text into a file of ids, then of pieces, then a Trailer. Among both ids and pieces, the
 * kept part comes before the held-out one. A piece is a Range of its part's ids. */
#pragma once

#include "data/cache.h"
#include "data/text/corpus.h"
#include "data/text/held_text.h"

typedef struct PartSize {
    int64_t tokens, pieces;
    int64_t lines; /* that are not blank */
    int64_t bytes; /* of the text, with one for the end of each line or record */
} PartSize;

typedef struct Trailer {
    PartSize parts[PART_COUNT];
    int64_t skipped_records;
    int64_t width; /* of an id, in bytes */
} Trailer;

typedef struct Tokenizing {
    const TextFiles *files;
    const Tokenizer *tokenizer;
    /* Each line is cut into pieces of at most so many tokens. With 0 the text is a stream, where
     * `end` follows each file or record. */
    int64_t piece;
    bool ends_lines; /* `end` follows each line's last piece */
    int32_t prefix;  /* comes before each line, record or file; or NO_TOKEN */
    int threads;     /* changes no byte */
} Tokenizing;

/* As CachedFile.make; when one of the files fails, errno has the cause. */
bool tokenize_write(FILE *file, FILE *const spares[SPARE_FILES], const Tokenizing *tokenizing,
                    Error *err);
/* Likewise, on one thread and with each text as one piece. */
bool tokenize_write_feed(FILE *file, FILE *const spares[SPARE_FILES], const Tokenizer *tokenizer,
                         TextFeed feed, Error *err);

typedef struct PieceWriter PieceWriter;
typedef bool PieceSource(void *subject, PieceWriter *writer, Error *err);

/* Likewise, of the pieces that `source` adds. Each id takes 4 bytes, so it may carry flags. */
bool tokenize_write_pieces(FILE *file, FILE *const spares[SPARE_FILES], PieceSource *source,
                           void *subject, Error *err);
bool tokenize_add_piece(PieceWriter *writer, Tokens tokens, Error *err);

/* Makes a corpus of such a file, with both parts, and lists it among `files`. */
bool tokenize_map(Corpus *corpus, Trailer *trailer, const char *path, DataFiles *files, Error *err);
