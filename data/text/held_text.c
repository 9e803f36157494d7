#include "data/text/held_text.h"

#include "data/text/utf8.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

typedef struct LineCounts {
    int64_t lines, bytes;
    int64_t in_bucket[HELD_BUCKETS];
} LineCounts;

static int bucket_of(Bytes text, uint64_t seed)
{
    return (int)(XXH3_64bits_withSeed(text.data, text.size, seed) % HELD_BUCKETS);
}

static bool count_lines(LineCounts *counts, const TextFiles *files, uint64_t seed, Error *err)
{
    Lines *lines;
    if (!lines_open(&lines, files, err))
        return false;
    Line line;
    bool read;
    while ((read = lines_next(&line, lines, err)) && line.text.data) {
        counts->lines++;
        counts->bytes = line.offset + (int64_t)line.text.size + 1;
        if (!files->is_plain_stream)
            counts->in_bucket[bucket_of(line.text, seed)]++;
    }
    lines_close(lines);
    return read;
}

static void hold_bucket(HeldText *held, int bucket)
{
    held->buckets[bucket / 8] |= BIT(bucket % 8);
}

/* Takes, in order, each bucket that still fits; the smallest if none does. Returns false if that
 * would leave nothing to train on. */
static bool choose_buckets(HeldText *held, const LineCounts *counts, double percent)
{
    int64_t wanted = smaller(llround((double)counts->lines * percent / 100), counts->lines - 1);
    int64_t taken = 0, fewest = counts->lines;
    int smallest = -1;
    for (int bucket = 0; bucket < HELD_BUCKETS; bucket++) {
        int64_t count = counts->in_bucket[bucket];
        if (count == 0)
            continue;
        if (taken + count <= wanted) {
            hold_bucket(held, bucket);
            taken += count;
        }
        if (count < fewest) {
            fewest = count;
            smallest = bucket;
        }
    }
    if (smallest < 0)
        return false;
    if (taken == 0)
        hold_bucket(held, smallest);
    return true;
}

static void choose_tail(HeldText *held, int64_t bytes, double percent)
{
    int64_t tail = llround((double)bytes * percent / 100);
    held->is_tail = true;
    held->cut = bytes - tail;
    held->slack = smaller(tail, held->cut) / 4;
}

bool held_text_choose(HeldText *held, const TextFiles *files, double percent, uint64_t seed,
                      Error *err)
{
    memset(held, 0, sizeof *held);
    held->seed = seed;
    LineCounts *counts = calloc(1, sizeof *counts);
    if (!counts)
        return fail_memory(err, "no memory to split the text");
    bool counted = count_lines(counts, files, seed, err);
    if (counted && (files->is_plain_stream || !choose_buckets(held, counts, percent)))
        choose_tail(held, counts->bytes, percent);
    free(counts);
    return counted;
}

/* How many bytes of the line, its line feed included, come before the tail. */
static int64_t bytes_before_tail(const HeldText *held, const Line *line)
{
    const uint8_t *text = line->text.data;
    int64_t whole = (int64_t)line->text.size + 1;
    int64_t before = held->cut - line->offset, after = whole - before;
    if (smaller(before, after) <= held->slack)
        return before < after ? 0 : whole;
    if (after == 1)
        return whole;
    for (int64_t at = before; at >= before - held->slack; at--)
        if (text[at] == ' ')
            return at;
    return (int64_t)utf8_character_start(line->text, before);
}

void held_text_divide(Bytes parts[PART_COUNT], const HeldText *held, const Line *line)
{
    Bytes text = line->text;
    parts[PART_KEPT] = parts[PART_HELD] = (Bytes){0};
    if (!held) {
        parts[PART_KEPT] = text;
    } else if (!held->is_tail) {
        int bucket = bucket_of(text, held->seed);
        parts[held->buckets[bucket / 8] & BIT(bucket % 8) ? PART_HELD : PART_KEPT] = text;
    } else {
        size_t kept = bytes_before_tail(held, line);
        if (kept > 0)
            parts[PART_KEPT] = (Bytes){text.data, kept < text.size ? kept : text.size};
        if (kept <= text.size)
            parts[PART_HELD] = (Bytes){(const char *)text.data + kept, text.size - kept};
    }
}
