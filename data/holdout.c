#include "data/holdout.h"

#include "data/shuffle.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

static int rising(const void *first, const void *second)
{
    int32_t a = *(const int32_t *)first;
    int32_t b = *(const int32_t *)second;
    return (a > b) - (a < b);
}

/* Sets how many each class gives, by label, and returns their sum. `labels` has room for one for
 * each sample. It rounds the running total and not each class, so that many small classes still
 * give their part. */
static int64_t share_out(int32_t *shares, int32_t *labels, const Samples *samples, double percent)
{
    int64_t classes = 0;
    for (int64_t i = 0; i < samples->count; i++)
        if (samples->labels[i] != NO_TARGET && shares[samples->labels[i]]++ == 0)
            labels[classes++] = samples->labels[i];
    qsort(labels, classes, sizeof *labels, rising);
    int64_t held = 0;
    int64_t seen = 0;
    for (int64_t i = 0; i < classes; i++) {
        int64_t members = shares[labels[i]];
        seen += members;
        int64_t owed = llround((double)seen * percent / 100) - held;
        int64_t most = smaller((int64_t)ceil((double)members * percent / 100), members - 1);
        held += shares[labels[i]] = (int32_t)larger(smaller(owed, most), 0);
    }
    return held;
}

/* Each sample has a lot, its place in a random order, and a class gives those with the lowest. */
static void draw(bool *is_held, int32_t *shares, int64_t owed, const Samples *samples,
                 uint64_t seed)
{
    Shuffle lots = {.seed = seed, .purpose = PURPOSE_SPLIT, .count = samples->count};
    for (int64_t lot = 0; owed > 0; lot++) {
        int64_t index = shuffle_position_of(lots, lot);
        int32_t label = samples->labels[index];
        if (label != NO_TARGET && shares[label] > 0) {
            is_held[index] = true;
            shares[label]--;
            owed--;
        }
    }
}

bool holdout_choose(int32_t *order, int64_t *held, const Samples *samples, int64_t classes,
                    double percent, uint64_t seed, Error *err)
{
    int64_t count = samples->count;
    int32_t *shares = calloc(classes, sizeof *shares);
    bool *is_held = calloc(count, sizeof *is_held);
    bool has_room = shares && is_held;
    if (has_room) {
        *held = share_out(shares, order, samples, percent);
        draw(is_held, shares, *held, samples, seed);
        int64_t next[] = {0, count - *held};
        for (int32_t i = 0; i < count; i++)
            order[next[is_held[i]]++] = i;
    }
    free(shares);
    free(is_held);
    return has_room ||
           fail_memory(err, "no memory to split %" PRId64 " samples of %" PRId64 " classes", count,
                       classes);
}
