#include "data/holdout.h"

#include "data/shuffle.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

typedef struct Candidate {
    int32_t label;
    int32_t lot; /* its place in a random order */
    int32_t index;
    bool held;
} Candidate;

static int compare(int32_t a, int32_t b)
{
    return (a > b) - (a < b);
}

static int by_label_then_lot(const void *first, const void *second)
{
    const Candidate *a = first;
    const Candidate *b = second;
    return a->label != b->label ? compare(a->label, b->label) : compare(a->lot, b->lot);
}

static int by_side_then_index(const void *first, const void *second)
{
    const Candidate *a = first;
    const Candidate *b = second;
    return a->held != b->held ? compare(a->held, b->held) : compare(a->index, b->index);
}

/* Rounds the running total and not each class, so that many small classes still give their part. */
static int64_t hold_from_each_class(Candidate *candidates, int64_t count, double percent)
{
    int64_t held = 0;
    int64_t seen = 0;
    for (int64_t first = 0, end = 0; first < count; first = end) {
        while (end < count && candidates[end].label == candidates[first].label)
            end++;
        if (candidates[first].label == NO_TARGET)
            continue;
        int64_t members = end - first;
        seen += members;
        int64_t owed = llround((double)seen * percent / 100) - held;
        int64_t most = smaller((int64_t)ceil((double)members * percent / 100), members - 1);
        for (int64_t i = 0; i < smaller(owed, most); i++, held++)
            candidates[first + i].held = true;
    }
    return held;
}

bool holdout_choose(int32_t *order, int64_t *held, const Samples *samples, double percent,
                    uint64_t seed, Error *err)
{
    int64_t count = samples->count;
    Candidate *candidates = calloc(count, sizeof *candidates);
    if (!candidates)
        return fail_memory(err, "no memory to split %" PRId64 " samples", count);
    Shuffle lots = {.seed = seed, .purpose = PURPOSE_SPLIT, .count = count};
    for (int32_t i = 0; i < count; i++)
        candidates[i] = (Candidate){samples->labels[i], (int32_t)shuffle_at(lots, i), i, false};
    qsort(candidates, count, sizeof *candidates, by_label_then_lot);
    *held = hold_from_each_class(candidates, count, percent);
    qsort(candidates, count, sizeof *candidates, by_side_then_index);
    for (int64_t i = 0; i < count; i++)
        order[i] = candidates[i].index;
    free(candidates);
    return true;
}
