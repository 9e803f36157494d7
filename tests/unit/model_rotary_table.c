/* The expected values are those of transformers' LlamaRotaryEmbedding in fp32, at position 8,191.
 */
#include "model/rotary_table.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { POSITIONS = 8192, LARGEST_HEAD = 128 };

typedef struct Turn {
    int pair;
    float cosine, sine;
} Turn;

static void check_table(Rotary rotary, const Turn *turns, int count)
{
    static float table[POSITIONS * LARGEST_HEAD];
    rotary_table_fill(table, &rotary, POSITIONS);
    int64_t pairs = rotary.head_size / 2;
    for (int64_t i = 0; i < rotary.head_size; i++)
        assert_true(table[i] == (i < pairs ? 1.0F : 0.0F));
    const float *last = table + (POSITIONS - 1) * rotary.head_size;
    for (const Turn *turn = turns; turn < turns + count; turn++) {
        assert_true(fabsf(last[turn->pair] - turn->cosine) <= 0x1p-23F);
        assert_true(fabsf(last[pairs + turn->pair] - turn->sine) <= 0x1p-23F);
    }
}

static void late_positions_have_the_angles_of_transformers(void **state)
{
    (void)state;
    const Turn turns[] = {{0, -0.646390498F, -0.763006806F},
                          {1, -0.196372911F, -0.980529308F},
                          {9, 0.550411940F, 0.834893227F},
                          {31, 0.993119121F, 0.117108725F}};
    check_table((Rotary){.head_size = 64, .theta = 1e5}, turns, COUNT_OF(turns));
}

/* Pairs up to 28 stay as they are, and those from 35 on are slowed in full. */
static void llama3_slows_the_low_frequencies(void **state)
{
    (void)state;
    const Turn turns[] = {{3, -0.175013468F, -0.984566033F}, {28, 0.388112843F, 0.921611845F},
                          {29, 0.450763315F, -0.892643511F}, {32, -0.401702672F, -0.915770173F},
                          {34, 0.108425386F, 0.994104564F},  {35, 0.708977282F, 0.705231309F},
                          {63, 0.999996841F, 0.00251375465F}};
    check_table((Rotary){128, 5e5, {8, 1, 4, 8192}}, turns, COUNT_OF(turns));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(late_positions_have_the_angles_of_transformers),
        cmocka_unit_test(llama3_slows_the_low_frequencies),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
