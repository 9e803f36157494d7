/* Text in chunks, which threads can tokenize independently. A chunk is a row of passages. */
#pragma once

#include "data/text/held_text.h"
#include "data/tokenizer/tokenizer.h"

/* Bytes that grow at the end. A zeroed one is empty. */
typedef struct Pile {
    uint8_t *bytes;
    size_t size, capacity;
} Pile;

/* Room for `size` more bytes, or NULL. */
void *pile_extend(Pile *pile, size_t size, Error *err);

/* What is encoded in one call: a line, a record, or a stretch of a plain stream. */
typedef struct Passage {
    size_t size;
    TextPart part;
    bool is_first, is_last; /* of its document, which in a plain stream is a file */
} Passage;

typedef struct Chunk {
    Pile passages;
    Pile text; /* theirs, one after another */
} Chunk;

/* Zeroed but for the first three members, it is ready. */
typedef struct Chunker {
    const TextFiles *files;
    Lines *lines;
    bool joins_lines; /* of a plain stream; else each line that is not blank is a passage */
    int64_t line_counts[PART_COUNT]; /* without blank ones */
    /* The document of a plain stream that has begun and not ended. */
    bool is_open;
    int file;
    TextPart part;
    Pile carried; /* the text that the last chunk left to the next */
} Chunker;

/* Leaves the chunk without passages after the last line. The encoder says where a stream may be
 * cut, and may be NULL unless lines are joined. */
bool chunker_read(Chunk *chunk, Chunker *chunker, Encoder *encoder, Error *err);
