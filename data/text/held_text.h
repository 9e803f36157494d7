/* The part of a text that a percentage as `valid` holds out. It is chosen on the text itself, so it
 * is the same for every tokenizer and sequence length. */
#pragma once

#include "data/text/lines.h"

typedef enum TextPart { PART_KEPT, PART_HELD, PART_COUNT } TextPart;

/* A line's hash puts it in one of so many buckets, which are held out whole. Equal lines thus stay
 * together, in memory that does not grow with the text. */
enum { HELD_BUCKETS = 1 << 18 };

/* Has no pointers, so that the cache can keep it. */
struct HeldText {
    uint64_t seed;
    bool is_tail;  /* the text from `cut` on is held out, and no bucket is */
    int64_t cut;   /* as Line.offset */
    int64_t slack; /* the cut moves this far to meet the end of a line or word */
    uint8_t buckets[HELD_BUCKETS / 8]; /* a bit for each */
};

/* Reads the files to choose a percentage of their lines. Of a plain stream, and of text with only
 * one distinct line, it chooses that percentage of the bytes, at the end. */
bool held_text_choose(HeldText *held, const TextFiles *files, double percent, uint64_t seed,
                      Error *err);

/* What each part has of the line; NULL for nothing. Without `held`, all is kept. */
void held_text_divide(Bytes parts[PART_COUNT], const HeldText *held, const Line *line);
