/* Deals groups, in a random order, to parts: the folds, or else what is kept and what is held out.
 * Each goes to the part that is furthest behind its share, of all samples and of the group's
 * classes. That minimizes the squared errors of the shares so far. */
#include "data/holdout.h"
#include "data/shuffle.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { KEPT, HELD };

typedef struct Dealer {
    const Holdout *holdout;
    int parts;
    int32_t *firsts; /* of each group's samples, plus one; 0 for none */
    int32_t *nexts;  /* likewise, of the rest of a sample's group */
    /* [parts + 1, classes + 1]: the samples dealt so far. The last row and column are the sums. */
    int32_t *counts;
} Dealer;

static int32_t *row_of(const Dealer *dealer, int part)
{
    return dealer->counts + part * (dealer->holdout->classes + 1);
}

static void add_group(const Dealer *dealer, int part, int64_t group)
{
    int32_t *counts = row_of(dealer, part);
    for (int32_t at = dealer->firsts[group]; at; at = dealer->nexts[at - 1]) {
        counts[dealer->holdout->samples->labels[at - 1]]++;
        counts[dealer->holdout->classes]++;
    }
}

static double share_of(const Dealer *dealer, int part)
{
    double held = dealer->holdout->percent / 100;
    return dealer->holdout->folds || part == HELD ? held : 1 - held;
}

static double surplus(const Dealer *dealer, int part, int64_t group)
{
    const int32_t *has = row_of(dealer, part), *all = row_of(dealer, dealer->parts);
    int64_t total = dealer->holdout->classes;
    double share = share_of(dealer, part);
    double sum = 0;
    for (int32_t at = dealer->firsts[group]; at; at = dealer->nexts[at - 1]) {
        int32_t label = dealer->holdout->samples->labels[at - 1];
        sum += has[label] - share * all[label];
        sum += has[total] - share * all[total];
    }
    return sum;
}

static bool has_untrained_class(const Dealer *dealer, int64_t group)
{
    for (int32_t at = dealer->firsts[group]; at; at = dealer->nexts[at - 1])
        if (row_of(dealer, KEPT)[dealer->holdout->samples->labels[at - 1]] == 0)
            return true;
    return false;
}

static int choose_part(const Dealer *dealer, int64_t group)
{
    if (!dealer->holdout->folds && has_untrained_class(dealer, group))
        return KEPT;
    int best = 0;
    double least = INFINITY;
    for (int part = 0; part < dealer->parts; part++) {
        double found = surplus(dealer, part, group);
        if (found < least) {
            least = found;
            best = part;
        }
    }
    return best;
}

static void deal(bool *is_held, const Dealer *dealer, Groups groups)
{
    const Holdout *holdout = dealer->holdout;
    /* Samples without a target are in no group, and so are kept. */
    for (int32_t i = 0; i < holdout->samples->count; i++) {
        is_held[i] = false;
        if (holdout->samples->labels[i] == NO_TARGET)
            continue;
        int32_t *first = &dealer->firsts[groups.of_sample ? groups.of_sample[i] : i];
        dealer->nexts[i] = *first;
        *first = i + 1;
    }
    Shuffle shuffle = {.seed = holdout->seed, .purpose = PURPOSE_SPLIT, .count = groups.count};
    for (int64_t position = 0; position < groups.count; position++) {
        int64_t group = shuffle_at(shuffle, position);
        add_group(dealer, dealer->parts, group);
        int part = choose_part(dealer, group);
        add_group(dealer, part, group);
        for (int32_t at = dealer->firsts[group]; at; at = dealer->nexts[at - 1])
            is_held[at - 1] = part == (holdout->folds ? holdout->fold : HELD);
    }
}

bool holdout_groups(bool *is_held, Groups groups, const Holdout *holdout, Error *err)
{
    int64_t count = holdout->samples->count;
    if (!groups.of_sample)
        groups.count = count;
    int parts = holdout->folds ? holdout->folds : 2;
    Dealer dealer = {holdout, parts, calloc(groups.count, sizeof(int32_t)),
                     calloc(count, sizeof(int32_t)),
                     calloc((parts + 1) * (holdout->classes + 1), sizeof(int32_t))};
    bool has_room = dealer.firsts && dealer.nexts && dealer.counts;
    if (has_room)
        deal(is_held, &dealer, groups);
    free(dealer.firsts);
    free(dealer.nexts);
    free(dealer.counts);
    return has_room || fail_memory(err, "no memory to split %" PRId64 " samples", count);
}
