/* Mends a split that has put identical samples on both sides, and moves only what that takes. A
 * cluster is the groups, or single samples, that copies tie together. */
#include "data/holdout.h"
#include "data/table/groups.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { IS_KEPT = 1, IS_HELD = 2, IS_ON_BOTH_SIDES = IS_KEPT | IS_HELD };

typedef struct MendedClass {
    int64_t kept;
    int64_t gained; /* by validation, through the moves so far */
} MendedClass;

typedef struct Mender {
    const Holdout *holdout;
    bool *is_held;
    Groups copies, clusters;
    uint8_t *sides;  /* of each set of copies */
    int32_t *firsts; /* of each cluster's samples, plus one; 0 for none */
    int32_t *nexts;  /* likewise, of the rest of a sample's cluster */
    MendedClass *classes;
    int64_t gained; /* of all classes */
} Mender;

static MendedClass *class_of(const Mender *mender, int32_t sample)
{
    return &mender->classes[mender->holdout->samples->labels[sample]];
}

static void put(Mender *mender, int32_t sample, bool is_held)
{
    int change = is_held - mender->is_held[sample];
    mender->is_held[sample] = is_held;
    class_of(mender, sample)->kept -= change;
    class_of(mender, sample)->gained += change;
    mender->gained += change;
}

/* Returns how far that leaves the split from the sizes that were drawn. */
static int64_t put_cluster(Mender *mender, int32_t first, bool is_held)
{
    for (int32_t at = first; at; at = mender->nexts[at - 1])
        put(mender, at - 1, is_held);
    for (int32_t at = first; at; at = mender->nexts[at - 1])
        if (is_held && !mender->holdout->folds && class_of(mender, at - 1)->kept == 0)
            return INT64_MAX;
    int64_t own = class_of(mender, first - 1)->gained;
    return own * own + mender->gained * mender->gained;
}

static void mend_cluster(Mender *mender, int32_t first)
{
    const Holdout *holdout = mender->holdout;
    int64_t size = 0, held = 0;
    for (int32_t at = first; at; at = mender->nexts[at - 1]) {
        size++;
        held += mender->is_held[at - 1];
    }
    if (held == 0 || held == size)
        return;
    if ((double)size > (double)holdout->samples->count * holdout->percent / 100) {
        /* It cannot be held out, as when all patients have a blank slice. Its copies train. */
        for (int32_t at = first; at; at = mender->nexts[at - 1])
            if (mender->sides[mender->copies.of_sample[at - 1]] == IS_ON_BOTH_SIDES)
                put(mender, at - 1, false);
    } else if (holdout->folds) {
        /* Every fold's run comes to the same choice. */
        put_cluster(mender, first, mender->is_held[first - 1]);
    } else {
        int64_t if_kept = put_cluster(mender, first, false);
        if (put_cluster(mender, first, true) > if_kept)
            put_cluster(mender, first, false);
    }
}

static void mend_clusters(Mender *mender)
{
    const Samples *samples = mender->holdout->samples;
    /* Samples without a target stay in training, which learns nothing of them. */
    for (int32_t i = (int32_t)samples->count - 1; i >= 0; i--) {
        if (samples->labels[i] == NO_TARGET)
            continue;
        mender->sides[mender->copies.of_sample[i]] |= mender->is_held[i] ? IS_HELD : IS_KEPT;
        class_of(mender, i)->kept += !mender->is_held[i];
        int32_t *first = &mender->firsts[mender->clusters.of_sample[i]];
        mender->nexts[i] = *first;
        *first = i + 1;
    }
    for (int64_t cluster = 0; cluster < mender->clusters.count; cluster++)
        mend_cluster(mender, mender->firsts[cluster]);
}

static bool mend(bool *is_held, Groups copies, Groups clusters, const Holdout *holdout, Error *err)
{
    int64_t count = holdout->samples->count;
    Mender mender = {holdout,
                     is_held,
                     copies,
                     clusters,
                     .sides = calloc(copies.count, sizeof(uint8_t)),
                     .firsts = calloc(clusters.count, sizeof(int32_t)),
                     .nexts = calloc(count, sizeof(int32_t)),
                     .classes = calloc(holdout->classes, sizeof(MendedClass))};
    bool has_room = mender.sides && mender.firsts && mender.nexts && mender.classes;
    if (has_room)
        mend_clusters(&mender);
    free(mender.sides);
    free(mender.firsts);
    free(mender.nexts);
    free(mender.classes);
    if (!has_room)
        return fail_memory(err, "no memory to split %" PRId64 " samples", count);
    /* In a small set, all that was drawn may have gone back to training. */
    bool is_emptied = !holdout->folds && !memchr(is_held, true, count);
    return !is_emptied || holdout_groups(is_held, clusters, holdout, err);
}

bool holdout_join_copies(bool *is_held, Groups groups, const uint64_t *keys, const Holdout *holdout,
                         Error *err)
{
    const Samples *samples = holdout->samples;
    int64_t least_distinct = samples->source->decodes_images ? 1 : MANY_DISTINCT_ROWS;
    Groups copies = {0}, clusters = {0};
    bool is_joined = groups_join(&copies, (Keys){keys, samples->count}, least_distinct, err);
    if (is_joined && copies.of_sample && groups.of_sample) {
        size_t bytes = samples->count * sizeof(int32_t);
        clusters = (Groups){malloc(bytes), groups.count};
        if (clusters.of_sample)
            memcpy(clusters.of_sample, groups.of_sample, bytes);
        is_joined =
            clusters.of_sample
                ? groups_join(&clusters, (Keys){keys, samples->count}, 1, err)
                : fail_memory(err, "no memory to split %" PRId64 " samples", samples->count);
    }
    if (is_joined && copies.of_sample)
        is_joined = mend(is_held, copies, groups.of_sample ? clusters : copies, holdout, err);
    free(copies.of_sample);
    free(clusters.of_sample);
    return is_joined;
}
