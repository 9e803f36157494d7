#include "base/random.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

/* The philox4x32-10 lines of Random123's tests/kat_vectors. The last has no two words alike, so it
 * also pins which argument goes where. */
static void words_match_the_published_answers(void **state)
{
    (void)state;
    static const struct {
        uint32_t counter[4];
        uint32_t key[2];
        uint32_t answer[4];
    } vectors[] = {
        {{0, 0, 0, 0}, {0, 0}, {0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}},
        {{0xffffffff, 0xffffffff, 0xffffffff, 0xffffffff},
         {0xffffffff, 0xffffffff},
         {0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}},
        {{0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344},
         {0xa4093822, 0x299f31d0},
         {0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}},
    };
    for (int i = 0; i < COUNT_OF(vectors); i++) {
        const uint32_t *counter = vectors[i].counter;
        uint64_t seed = (uint64_t)vectors[i].key[1] << 32 | vectors[i].key[0];
        RandomWords words = random_words(seed, counter[3], counter[2], counter[1], counter[0]);
        assert_memory_equal(words.word, vectors[i].answer, sizeof words.word);
    }
}

/* Renumbering a purpose would change every run that uses it. */
static void streams_keep_their_numbers(void **state)
{
    (void)state;
    assert_int_equal(random_stream(PURPOSE_WEIGHTS, 0xffffff), 0x00ffffff);
    assert_int_equal(random_stream(PURPOSE_SHUFFLE, 0), 0x01000000);
    assert_int_equal(random_stream(PURPOSE_AUGMENT, 1), 0x02000001);
    assert_int_equal(random_stream(PURPOSE_DROPOUT, 2), 0x03000002);
    assert_int_equal(random_stream(PURPOSE_SPLIT, 0), 0x04000000);
    assert_int_equal(random_stream(PURPOSE_SYNTHETIC, 0), 0x05000000);
}

static void units_reach_neither_end(void **state)
{
    (void)state;
    assert_true(random_unit(0) == 0x1p-33);
    assert_true(random_unit(UINT32_MAX) == 1 - 0x1p-33);
}

static void bounded_draws_share_the_words_evenly(void **state)
{
    (void)state;
    assert_int_equal(random_below(0, 3), 0);
    assert_int_equal(random_below(0x55555555, 3), 0);
    assert_int_equal(random_below(0x55555556, 3), 1);
    assert_int_equal(random_below(0xaaaaaaaa, 3), 1);
    assert_int_equal(random_below(0xaaaaaaab, 3), 2);
    assert_int_equal(random_below(UINT32_MAX, 1), 0);
    assert_int_equal(random_below(UINT32_MAX, UINT32_MAX), UINT32_MAX - 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(words_match_the_published_answers),
        cmocka_unit_test(streams_keep_their_numbers),
        cmocka_unit_test(units_reach_neither_end),
        cmocka_unit_test(bounded_draws_share_the_words_evenly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
