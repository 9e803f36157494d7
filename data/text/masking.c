#include "data/text/masking.h"

#include "base/random.h"
#include "data/text/corpus.h"

/* Of ten chosen tokens, eight are hidden, one is replaced at random and one stays. */
enum { FATES = 10, FATES_HIDDEN = 8, FATE_REPLACED = 8 };

typedef struct Draws {
    MaskPlace at;
    uint32_t count;
    RandomWords words;
} Draws;

static uint32_t draw(Draws *draws)
{
    MaskPlace at = draws->at;
    if (draws->count % 4 == 0)
        draws->words = random_words(at.seed, at.stream, at.time, at.place, draws->count / 4);
    return draws->words.word[draws->count++ % 4];
}

static bool is_special(const Vocabulary *vocabulary, int32_t id)
{
    return vocabulary->tokenizer ? tokenizer_is_special(vocabulary->tokenizer, id)
                                 : id < SYNTHETIC_FIRST_PLAIN || id == vocabulary->specials.mask;
}

static int32_t disguise(int32_t id, const Vocabulary *vocabulary, Draws *draws)
{
    uint32_t fate = random_below(draw(draws), FATES);
    if (fate != FATE_REPLACED)
        return fate < FATES_HIDDEN ? vocabulary->specials.mask : id;
    do
        id = (int32_t)random_below(draw(draws), vocabulary->size);
    while (is_special(vocabulary, id));
    return id;
}

void masking_apply(TokenPacker *packing, int64_t count, const Vocabulary *vocabulary,
                   MaskPlace place)
{
    int32_t *ids = packing->ids + packing->next;
    uint32_t left = 0;
    for (int64_t i = 0; i < count; i++)
        left += !is_special(vocabulary, ids[i]);
    Draws draws = {.at = place};
    uint32_t wanted = (uint32_t)(packing->format->mask_rate * left + random_unit(draw(&draws)));
    /* Selection sampling: taking each with the chance wanted / left makes all choices as likely. */
    for (int64_t i = 0; wanted > 0; i++) {
        if (is_special(vocabulary, ids[i]) || random_below(draw(&draws), left--) >= wanted)
            continue;
        wanted--;
        packing_add_target(packing, packing->next + i, ids[i]);
        ids[i] = disguise(ids[i], vocabulary, &draws);
    }
}
