/* Each pair has a list of the places where it stands, so a merge costs only as much as it changes,
 * however long the words are. */
#include "data/tokenizer/parts.h"

#include <stdlib.h>

/* A token of a distinct word, at the place of its first byte. */
typedef struct MergeSymbol {
    int32_t id;
    int32_t word;
    int32_t before, after;  /* in the word */
    int32_t pair;           /* that it forms with the one after */
    int32_t earlier, later; /* in that pair's list */
} MergeSymbol;

typedef struct MergePair {
    int64_t count;
    int32_t left, right;
    int32_t first; /* of its list */
} MergePair;

typedef struct Learner {
    const StringMap *words;
    MergeSymbol *symbols;
    size_t symbol_capacity;
    MergePair *pairs;
    size_t pair_capacity;
    PairTable index; /* of `pairs` */
    size_t queued;   /* the pairs before this have entered the queue */
    /* Pairs by count, then ids. Only new pairs gain, so a queued count is never too low. */
    Heap queue;
    int32_t *sizes; /* of each token, in bytes */
} Learner;

static bool enlist(Learner *learner, int32_t at, Error *err)
{
    MergeSymbol *symbols = learner->symbols;
    if (at == ABSENT || symbols[at].after == ABSENT)
        return true;
    MergeSymbol *symbol = &symbols[at];
    int32_t left = symbol->id, right = symbols[symbol->after].id;
    symbol->pair = pairs_find(&learner->index, left, right);
    if (symbol->pair == ABSENT) {
        if (learner->index.count == INT32_MAX)
            return refuse(err, "the text has too many distinct pairs; train on a part");
        symbol->pair = (int32_t)learner->index.count;
        if (!RESERVE(learner->pairs, learner->pair_capacity, learner->index.count + 1, err) ||
            !pairs_set(&learner->index, left, right, symbol->pair, err))
            return false;
        learner->pairs[symbol->pair] = (MergePair){0, left, right, ABSENT};
    }
    MergePair *pair = &learner->pairs[symbol->pair];
    pair->count += learner->words->entries[symbol->word].value;
    symbol->earlier = ABSENT;
    symbol->later = pair->first;
    if (pair->first != ABSENT)
        symbols[pair->first].earlier = at;
    pair->first = at;
    return true;
}

static void delist(Learner *learner, int32_t at)
{
    MergeSymbol *symbols = learner->symbols;
    if (at == ABSENT || symbols[at].pair == ABSENT)
        return;
    MergeSymbol *symbol = &symbols[at];
    MergePair *pair = &learner->pairs[symbol->pair];
    pair->count -= learner->words->entries[symbol->word].value;
    *(symbol->earlier == ABSENT ? &pair->first : &symbols[symbol->earlier].later) = symbol->later;
    if (symbol->later != ABSENT)
        symbols[symbol->later].earlier = symbol->earlier;
    symbol->pair = ABSENT;
}

static bool lay_out(Learner *learner, const int32_t *byte_ids, Error *err)
{
    const StringMap *words = learner->words;
    if (!reserve_grow(&learner->symbols, &learner->symbol_capacity, words->byte_count,
                      sizeof(MergeSymbol), err))
        return false;
    for (size_t word = 0; word < words->count; word++) {
        int32_t first = (int32_t)words->entries[word].start;
        int32_t last = first + (int32_t)words->entries[word].size - 1;
        for (int32_t at = last; at >= first; at--) {
            learner->symbols[at] = (MergeSymbol){.id = byte_ids[words->bytes[at]],
                                                 .word = (int32_t)word,
                                                 .before = at > first ? at - 1 : ABSENT,
                                                 .after = at < last ? at + 1 : ABSENT,
                                                 .pair = ABSENT};
            if (!enlist(learner, at, err))
                return false;
        }
    }
    return true;
}

static bool enqueue(Learner *learner, const MergePair *pair, Error *err)
{
    Priority priority = {-pair->count, (int64_t)pair->left << 32 | pair->right};
    return !pair->count ||
           learner->sizes[pair->left] + learner->sizes[pair->right] > TOKEN_MAX_BYTES ||
           heap_push(&learner->queue, priority, err);
}

/* ABSENT when no pair is left. */
static bool choose_pair(int32_t *chosen, Learner *learner, Error *err)
{
    for (; learner->queued < learner->index.count; learner->queued++)
        if (!enqueue(learner, &learner->pairs[learner->queued], err))
            return false;
    while (learner->queue.count) {
        Priority top = heap_pop(&learner->queue);
        *chosen = pairs_find(&learner->index, (int32_t)(top.minor >> 32), (int32_t)top.minor);
        if (learner->pairs[*chosen].count == -top.major)
            return true;
        if (!enqueue(learner, &learner->pairs[*chosen], err))
            return false;
    }
    *chosen = ABSENT;
    return true;
}

static bool merge_at(Learner *learner, int32_t at, int32_t id, Error *err)
{
    MergeSymbol *symbols = learner->symbols, *left = &symbols[at];
    delist(learner, left->before);
    delist(learner, at);
    delist(learner, left->after);
    left->id = id;
    left->after = symbols[left->after].after;
    if (left->after != ABSENT)
        symbols[left->after].before = at;
    return enlist(learner, left->before, err) && enlist(learner, at, err);
}

static bool merge_everywhere(Learner *learner, int32_t pair, int32_t id, Error *err)
{
    const MergeSymbol *symbols = learner->symbols;
    for (int32_t at; (at = learner->pairs[pair].first) != ABSENT;) {
        /* In a run of one token the places overlap, and are taken from the left. */
        while (symbols[at].before != ABSENT && symbols[symbols[at].before].pair == pair)
            at = symbols[at].before;
        for (; at != ABSENT && symbols[at].pair == pair; at = symbols[at].after)
            if (!merge_at(learner, at, id, err))
                return false;
    }
    return true;
}

static bool learn(Learned *learned, Learner *learner, int32_t first_id, int32_t wanted, Error *err)
{
    for (int32_t id = 0; id < first_id; id++)
        learner->sizes[id] = 1;
    for (int32_t id = first_id; learned->count < wanted; id++) {
        int32_t chosen;
        if (!choose_pair(&chosen, learner, err))
            return false;
        if (chosen == ABSENT)
            break;
        MergePair pair = learner->pairs[chosen];
        learned->merges[learned->count++] = (Merge){pair.left, pair.right, id};
        learner->sizes[id] = learner->sizes[pair.left] + learner->sizes[pair.right];
        if (!merge_everywhere(learner, chosen, id, err))
            return false;
    }
    return true;
}

bool learn_merges(Learned *learned, Arena *arena, const StringMap *words, const int32_t *byte_ids,
                  int32_t first_id, int32_t wanted, Error *err)
{
    *learned = (Learned){ARENA_NEW(arena, Merge, wanted), 0};
    Learner learner = {words, .sizes = ARENA_NEW(arena, int32_t, first_id + wanted)};
    bool done = lay_out(&learner, byte_ids, err) && learn(learned, &learner, first_id, wanted, err);
    free(learner.symbols);
    free(learner.pairs);
    free(learner.index.slots);
    free(learner.queue.items);
    return done;
}
