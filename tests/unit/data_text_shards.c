/* Packing and masking. */
#include "tests/unit/data_text_fixture.h"

#include "data/text/prompt.h"

#include <math.h>

enum { LENGTH = 16, MICRO = 4, SHARDS = 3, STEPS = 40 };

static void assert_sample_is_laid_out(Shard shard, const TextFormat *format, int64_t sample)
{
    int first = shard.spans[sample][0];
    for (int i = 0; i < shard.spans[sample][1]; i++) {
        assert_in_range(shard.ids[first + i], 0, MASKED_BYTES - 1);
        assert_int_equal(shard.positions[first + i], format->padding_id + 1 + i);
        assert_int_equal(shard.seats[first + i], (shard.place.first_sample + sample) * LENGTH + i);
    }
}

static void assert_targets_are_laid_out(Shard shard)
{
    for (int64_t i = 0; i < shard.capacity.targets; i++) {
        int32_t row = shard.rows ? shard.rows[i] : (int32_t)i;
        assert_true(row >= NO_TOKEN && row < shard.capacity.tokens);
        assert_int_equal(shard.labels[i] == NO_TARGET, row < 0 || shard.ids[row] == NO_TOKEN);
        if (shard.rows)
            assert_int_equal(shard.row_seats[i], row < 0 ? 0 : shard.seats[row]);
    }
}

/* Returns whether it is on the top rung. */
static bool assert_is_packed(Shard shard, const SampleFormat *format)
{
    Ladder ladder = batch_ladder(format, MICRO);
    bool is_top = shard.capacity.tokens == (int64_t)MICRO * LENGTH;
    int64_t tokens = 0;
    for (int64_t i = 0; i < MICRO; i++) {
        assert_int_equal(shard.spans[i][0], is_top ? i * LENGTH : tokens);
        assert_sample_is_laid_out(shard, &format->text, i);
        tokens += shard.spans[i][1];
    }
    assert_int_equal(shard.place.tokens, tokens);
    assert_int_equal(shard.place.rung, ladder_rung(&ladder, tokens));
    int64_t padding = 0;
    for (int64_t i = 0; i < shard.capacity.tokens; i++)
        padding += shard.ids[i] == NO_TOKEN && shard.positions[i] == NO_TOKEN && !shard.seats[i];
    assert_int_equal(padding, shard.capacity.tokens - tokens);
    assert_targets_are_laid_out(shard);
    return is_top;
}

static void shards_are_packed_alike_by_any_workers(void **state)
{
    (void)state;
    write_string("a", random_lines(100, 20));
    for (Objective objective = OBJECTIVE_MASKED; objective <= OBJECTIVE_CAUSAL; objective++) {
        ask_for(objective);
        Dataset *dataset = open_data(TEXT_FILE "sequence_length: 16");
        LoaderPlan plan = training_plan(MICRO, SHARDS, STEPS);
        uint8_t **batches = collect_with_any_workers(dataset, plan);
        int on_top = 0;
        for (int i = 0; i < SHARDS * STEPS; i++)
            on_top += assert_is_packed(shard_of(batches[i], dataset, plan),
                                       &dataset_info(dataset)->format);
        assert_in_range(on_top, 1, SHARDS * STEPS - 1);
        plan.training = false;
        plan.steps.count = 1;
        plan.shards = (Range){dataset_info(dataset)->samples[SPLIT_TRAIN] / MICRO, 1};
        Shard last = shard_of(*collect(dataset, plan), dataset, plan);
        assert_is_packed(last, &dataset_info(dataset)->format);
        assert_int_equal(last.spans[MICRO - 1][1], 0);
        dataset_free(dataset);
    }
}

static void assert_near(int64_t count, int64_t trials, double chance)
{
    double expected = (double)trials * chance;
    assert_true(fabs((double)count - expected) < 4 * sqrt(expected * (1 - chance)));
}

static void masks_follow_roberta(void **state)
{
    (void)state;
    enum { SAMPLES = 20000, PLAIN = 22, IDS = 20, MASK = IDS - 1 };
    request.text = (TextRequest){OBJECTIVE_MASKED, PADDING_ID, IDS, NULL};
    Dataset *dataset = open_data("{format: synthetic_tokens, samples: 20000, sequence_length: 24}");
    LoaderPlan plan = training_plan(SAMPLES, 1, 1);
    Shard shard = shard_of(*collect(dataset, plan), dataset, plan);
    int64_t by_place[PLAIN + 2] = {0};
    int64_t *by_sample = ARENA_NEW(&arena, int64_t, SAMPLES);
    int64_t chosen = 0, hidden = 0, same = 0;
    for (; shard.rows && shard.rows[chosen] != NO_TOKEN; chosen++) {
        int32_t row = shard.rows[chosen];
        assert_true(chosen == 0 || row > shard.rows[chosen - 1]);
        assert_in_range(shard.labels[chosen], 4, MASK - 1);
        assert_in_range(shard.ids[row], 4, MASK);
        by_place[row % (PLAIN + 2)]++;
        by_sample[row / (PLAIN + 2)]++;
        hidden += shard.ids[row] == MASK;
        same += shard.ids[row] == shard.labels[chosen];
    }
    for (int i = 0; i < SAMPLES; i++)
        assert_in_range(by_sample[i], 3, 4);
    assert_near(chosen - (int64_t)3 * SAMPLES, SAMPLES, 0.15 * PLAIN - 3);
    for (int i = 1; i <= PLAIN; i++)
        assert_near(by_place[i], SAMPLES, 0.15);
    assert_near(hidden, chosen, 0.8);
    assert_near(same, chosen, 0.1 + 0.1 / (IDS - 5));
    dataset_free(dataset);
}

static void special_tokens_within_text_are_never_chosen(void **state)
{
    (void)state;
    write_string("a", "ab</s>c<pad>d\n");
    ask_for(OBJECTIVE_MASKED);
    Dataset *dataset = open_data(TEXT_FILE "sequence_length: 16\nmask_rate: 1");
    LoaderPlan plan = training_plan(1, 1, 1);
    Shard shard = shard_of(*collect(dataset, plan), dataset, plan);
    assert_memory_equal(shard.rows, ((int32_t[]){1, 2, 4, 6, NO_TOKEN}), 5 * sizeof(int32_t));
    assert_memory_equal(shard.positions, ((int32_t[]){2, 3, 4, 5, 6, 1, 7, 8}),
                        8 * sizeof(int32_t));
    dataset_free(dataset);
}

/* The ids of the sample at place 2, of 64 tokens. */
static const int32_t *third_sample(const Dataset *dataset, LoaderPlan plan, int64_t step)
{
    plan.steps = (Range){step, 1};
    plan.shards = (Range){2 / plan.micro_batch, 1};
    return shard_of(*collect(dataset, plan), dataset, plan).ids + 2 % plan.micro_batch * 64;
}

static void masks_change_with_the_step_but_not_in_scoring(void **state)
{
    (void)state;
    const size_t size = 64 * sizeof(int32_t);
    ask_for(OBJECTIVE_MASKED);
    Dataset *dataset =
        open_data("{format: synthetic_tokens, samples: 4, sequence_length: 64, shuffle: false}");
    LoaderPlan whole = training_plan(4, 1, 1);
    LoaderPlan apart = training_plan(1, 4, 1);
    const int32_t *first = third_sample(dataset, whole, 0);
    assert_memory_equal(third_sample(dataset, apart, 0), first, size);
    assert_memory_not_equal(third_sample(dataset, whole, 1), first, size);
    apart.seed++;
    assert_memory_not_equal(third_sample(dataset, apart, 0), first, size);
    whole.training = apart.training = false;
    assert_memory_equal(third_sample(dataset, apart, 0), third_sample(dataset, whole, 0), size);
    dataset_free(dataset);
}

static void a_prompt_names_its_row(void **state)
{
    (void)state;
    SampleFormat format = {
        .text = {OBJECTIVE_CAUSAL, 4, .padding_id = NO_TOKEN, .is_prompt = true}};
    BatchLayout layout = batch_layout(&format, 1);
    uint8_t *batch = arena_allocate(&arena, layout.bytes);
    prompt_fill(batch, &format, (Tokens){(int32_t[]){7, 8, 9}, 3}, 2);
    assert_memory_equal(part_of(batch, layout, BATCH_INPUTS), ((int32_t[]){7, 8, 9, NO_TOKEN}), 16);
    assert_memory_equal(part_of(batch, layout, BATCH_POSITIONS), ((int32_t[]){0, 1, 2, -1}), 16);
    assert_memory_equal(part_of(batch, layout, BATCH_SPANS), ((int32_t[]){0, 3}), 8);
    assert_int_equal(*(int32_t *)part_of(batch, layout, BATCH_ROWS), 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FRESH_TEST(shards_are_packed_alike_by_any_workers),
        FRESH_TEST(masks_follow_roberta),
        FRESH_TEST(special_tokens_within_text_are_never_chosen),
        FRESH_TEST(masks_change_with_the_step_but_not_in_scoring),
        FRESH_TEST(a_prompt_names_its_row),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
