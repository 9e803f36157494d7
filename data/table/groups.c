#include "data/table/groups.h"

#include "base/config/numeral.h"
#include "base/containers/pair_table.h"
#include "data/table/cells.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <xxhash.h>

uint64_t group_key(Cell name)
{
    char composed[1024];
    Bytes text = text_composed(composed, sizeof composed, cell_trimmed(name));
    char folded[sizeof composed] = {0};
    if (text.size >= sizeof folded)
        return XXH3_64bits(text.data, text.size);
    for (size_t i = 0; i < text.size; i++)
        folded[i] = (char)tolower(((const unsigned char *)text.data)[i]);
    Numeral number;
    if (numeral_parse(&number, folded) && number.exact)
        return XXH3_64bits_withSeed(&number.integer, sizeof number.integer, 1);
    return XXH3_64bits(folded, text.size);
}

/* The first sample that `firsts` has with this key, or ABSENT. Its keys are 62 bits. */
static int32_t first_with(const PairTable *firsts, uint64_t key)
{
    return pairs_find(firsts, (int32_t)(key >> 33), (int32_t)(key & INT32_MAX));
}

static bool index_keys(PairTable *firsts, Keys keys, Error *err)
{
    for (int32_t i = 0; i < keys.count; i++) {
        uint64_t key = keys.values[i];
        if (first_with(firsts, key) == ABSENT &&
            !pairs_set(firsts, (int32_t)(key >> 33), (int32_t)(key & INT32_MAX), i, err))
            return false;
    }
    return true;
}

static int32_t find_root(int32_t *parents, int32_t group)
{
    while (parents[group] != group)
        group = parents[group] = parents[parents[group]];
    return group;
}

/* By union-find over the groups so far. */
static bool join_to_firsts(Groups *joined, Keys keys, const PairTable *firsts, Error *err)
{
    int32_t *parents = calloc(keys.count, sizeof *parents);
    if (parents && !joined->of_sample) {
        joined->of_sample = calloc(keys.count, sizeof *joined->of_sample);
        joined->count = keys.count;
        for (int32_t i = 0; joined->of_sample && i < keys.count; i++)
            joined->of_sample[i] = i;
    }
    if (!parents || !joined->of_sample) {
        free(parents);
        return fail_memory(err, "no memory to group %" PRId64 " rows", keys.count);
    }
    int32_t *groups = joined->of_sample;
    for (int32_t group = 0; group < joined->count; group++)
        parents[group] = group;
    for (int64_t i = 0; i < keys.count; i++) {
        int32_t a = find_root(parents, groups[i]);
        int32_t b = find_root(parents, groups[first_with(firsts, keys.values[i])]);
        parents[larger(a, b)] = (int32_t)smaller(a, b);
    }
    /* Numbers the trees. A parent comes before its child, and so has its number already. */
    int32_t count = 0;
    for (int32_t group = 0; group < joined->count; group++)
        parents[group] = parents[group] == group ? count++ : parents[parents[group]];
    for (int64_t i = 0; i < keys.count; i++)
        groups[i] = parents[groups[i]];
    joined->count = count;
    free(parents);
    return true;
}

bool groups_join(Groups *groups, Keys keys, int64_t least_distinct, Error *err)
{
    PairTable firsts = {0};
    bool is_joined = index_keys(&firsts, keys, err);
    int64_t distinct = (int64_t)firsts.count;
    if (is_joined && distinct < keys.count && distinct >= least_distinct)
        is_joined = join_to_firsts(groups, keys, &firsts, err);
    free(firsts.slots);
    return is_joined;
}

bool keys_find_shared(SharedKeys *shared, Keys own, Keys other, Error *err)
{
    *shared = (SharedKeys){0};
    PairTable firsts = {0};
    bool is_indexed = index_keys(&firsts, other, err);
    for (int64_t i = own.count - 1; is_indexed && i >= 0; i--) {
        int32_t first = first_with(&firsts, own.values[i]);
        if (first != ABSENT)
            *shared = (SharedKeys){shared->count + 1, .own = i, .other = first};
    }
    shared->distinct = (int64_t)firsts.count;
    free(firsts.slots);
    return is_indexed;
}
