/* Packing and masking. */
#include "tests/unit/data_text_fixture.h"

#include "data/text/prompt.h"

#include <math.h>

enum { LENGTH = 16, MICRO = 4, MICRO_BATCHES = 3, STEPS = 40 };

static void assert_sample_is_laid_out(TextBatch micro_batch, const TextFormat *format,
                                      int64_t sample)
{
    int first = micro_batch.spans[sample][0];
    for (int i = 0; i < micro_batch.spans[sample][1]; i++) {
        assert_in_range(micro_batch.ids[first + i], 0, MASKED_BYTES - 1);
        assert_int_equal(micro_batch.positions[first + i], format->padding_id + 1 + i);
        assert_int_equal(micro_batch.token_indices[first + i],
                         (micro_batch.place.first_sample + sample) * LENGTH + i);
    }
}

static void assert_targets_are_laid_out(TextBatch micro_batch)
{
    for (int64_t i = 0; i < micro_batch.capacity.targets; i++) {
        int32_t row = micro_batch.rows ? micro_batch.rows[i] : (int32_t)i;
        assert_true(row >= NO_TOKEN && row < micro_batch.capacity.tokens);
        assert_int_equal(micro_batch.labels[i] == NO_TARGET,
                         row < 0 || micro_batch.ids[row] == NO_TOKEN);
        if (micro_batch.rows)
            assert_int_equal(micro_batch.row_token_indices[i],
                             row < 0 ? 0 : micro_batch.token_indices[row]);
    }
}

/* Returns whether it is on the top rung. */
static bool assert_is_packed(TextBatch micro_batch, const SampleFormat *format)
{
    LengthBuckets length_buckets = batch_length_buckets(format, MICRO);
    bool is_top = micro_batch.capacity.tokens == (int64_t)MICRO * LENGTH;
    int64_t tokens = 0;
    for (int64_t i = 0; i < MICRO; i++) {
        assert_int_equal(micro_batch.spans[i][0], is_top ? i * LENGTH : tokens);
        assert_sample_is_laid_out(micro_batch, &format->text, i);
        tokens += micro_batch.spans[i][1];
    }
    assert_int_equal(micro_batch.place.tokens, tokens);
    assert_int_equal(micro_batch.place.length_bucket,
                     length_bucket_of(&length_buckets, tokens, LENGTH));
    int64_t padding = 0;
    for (int64_t i = 0; i < micro_batch.capacity.tokens; i++)
        padding += micro_batch.ids[i] == NO_TOKEN && micro_batch.positions[i] == NO_TOKEN &&
                   !micro_batch.token_indices[i];
    assert_int_equal(padding, micro_batch.capacity.tokens - tokens);
    assert_targets_are_laid_out(micro_batch);
    return is_top;
}

static void micro_batches_are_packed_alike_by_any_workers(void **state)
{
    (void)state;
    write_string("a", random_lines(100, 20));
    for (int is_causal = 0; is_causal < 2; is_causal++) {
        ask_for(is_causal ? &next_token_targets : &masked_token_targets);
        Dataset *dataset = open_data(TEXT_FILE "sequence_length: 16");
        LoaderPlan plan = training_plan(MICRO, MICRO_BATCHES, STEPS);
        uint8_t **batches = collect_with_any_workers(dataset, plan);
        int on_top = 0;
        for (int i = 0; i < MICRO_BATCHES * STEPS; i++)
            on_top += assert_is_packed(micro_batch_of(batches[i], dataset, plan),
                                       &dataset_info(dataset)->format);
        assert_in_range(on_top, 1, MICRO_BATCHES * STEPS - 1);
        plan.training = false;
        plan.steps.count = 1;
        plan.micro_batches = (Range){dataset_info(dataset)->samples[SPLIT_TRAIN] / MICRO, 1};
        TextBatch last = micro_batch_of(*end_readback(dataset, plan), dataset, plan);
        assert_is_packed(last, &dataset_info(dataset)->format);
        assert_int_equal(last.spans[MICRO - 1][1], 0);
        dataset_free(dataset);
    }
}

static void a_bucket_by_longest_is_the_least_that_holds_the_micro_batch(void **state)
{
    (void)state;
    enum { SAMPLES = 2, BATCHES = 150 };
    write_string("a", random_lines(SAMPLES * BATCHES, 150));
    ask_for(&masked_token_targets);
    request.text.by_longest = true;
    Dataset *dataset = open_data(TEXT_FILE "sequence_length: 200");
    LoaderPlan plan = training_plan(SAMPLES, 1, BATCHES);
    uint8_t **batches = collect_with_any_workers(dataset, plan);
    int by_limit[3] = {0}, promoted = 0;
    for (int i = 0; i < BATCHES; i++) {
        TextBatch micro_batch = micro_batch_of(batches[i], dataset, plan);
        int64_t first = micro_batch.spans[0][1], second = micro_batch.spans[1][1];
        int limit = (larger(first, second) > 64) + (larger(first, second) > 128);
        bool is_nearly_full = limit < 2 && first + second > SAMPLES * (64 << limit) - 16;
        assert_int_equal(micro_batch.capacity.longest,
                         ((int[]){64, 128, 200})[limit + is_nearly_full]);
        assert_in_range(micro_batch.capacity.tokens - (first + second), 0,
                        first + second > 256 ? 31 : 15);
        assert_int_equal(micro_batch.spans[1][0], first);
        assert_targets_are_laid_out(micro_batch);
        by_limit[limit]++;
        promoted += is_nearly_full;
    }
    assert_true(by_limit[0] && by_limit[1] && by_limit[2] && promoted);
    dataset_free(dataset);
}

static void buckets_by_longest_stay_few(void **state)
{
    (void)state;
    for (int64_t length = 1; length <= MAX_SEQUENCE; length *= 2) {
        SampleFormat format = {.text = {length, .is_ragged = true, .by_longest = true}};
        for (int64_t samples = 1; samples <= 1 << 20; samples *= 2) {
            LengthBuckets buckets = batch_length_buckets(&format, samples);
            assert_in_range(buckets.count, 1, samples <= 1024 ? 128 : MAX_LENGTH_BUCKETS);
            assert_int_equal(buckets.capacities[buckets.count - 1].tokens, samples * length);
        }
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
    request.targets = &masked_token_targets;
    request.text = (TextRequest){PADDING_ID, IDS, .style = STYLE_ROBERTA};
    Dataset *dataset = open_data("{format: synthetic_tokens, samples: 20000, sequence_length: 24}");
    LoaderPlan plan = training_plan(SAMPLES, 1, 1);
    TextBatch micro_batch = micro_batch_of(*end_readback(dataset, plan), dataset, plan);
    int64_t by_place[PLAIN + 2] = {0};
    int64_t *by_sample = ARENA_NEW(&arena, int64_t, SAMPLES);
    int64_t chosen = 0, hidden = 0, same = 0;
    for (; micro_batch.rows && micro_batch.rows[chosen] != NO_TOKEN; chosen++) {
        int32_t row = micro_batch.rows[chosen];
        assert_true(chosen == 0 || row > micro_batch.rows[chosen - 1]);
        assert_in_range(micro_batch.labels[chosen], 4, MASK - 1);
        assert_in_range(micro_batch.ids[row], 4, MASK);
        by_place[row % (PLAIN + 2)]++;
        by_sample[row / (PLAIN + 2)]++;
        hidden += micro_batch.ids[row] == MASK;
        same += micro_batch.ids[row] == micro_batch.labels[chosen];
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
    ask_for(&masked_token_targets);
    Dataset *dataset = open_data(TEXT_FILE "sequence_length: 16\nmask_rate: 1");
    LoaderPlan plan = training_plan(1, 1, 1);
    TextBatch micro_batch = micro_batch_of(*end_readback(dataset, plan), dataset, plan);
    assert_memory_equal(micro_batch.rows, ((int32_t[]){1, 2, 4, 6, NO_TOKEN}), 5 * sizeof(int32_t));
    assert_memory_equal(micro_batch.positions, ((int32_t[]){2, 3, 4, 5, 6, 1, 7, 8}),
                        8 * sizeof(int32_t));
    dataset_free(dataset);
}

/* The ids of the sample at place 2, of 64 tokens. */
static const int32_t *third_sample(const Dataset *dataset, LoaderPlan plan, int64_t step)
{
    plan.steps = (Range){step, 1};
    plan.micro_batches = (Range){2 / plan.micro_batch_size, 1};
    return micro_batch_of(*end_readback(dataset, plan), dataset, plan).ids +
           2 % plan.micro_batch_size * 64;
}

static void masks_change_with_the_step_but_not_in_evaluation(void **state)
{
    (void)state;
    const size_t size = 64 * sizeof(int32_t);
    ask_for(&masked_token_targets);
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
    SampleFormat format = prompt_format((TextFormat){.length = 4, .padding_id = NO_TOKEN});
    BatchLayout layout = batch_layout(&format, 1);
    uint8_t *batch = arena_allocate(&arena, layout.bytes);
    prompt_fill(batch, &format, (Tokens){(int32_t[]){7, 8, 9}, 3}, 2);
    assert_memory_equal(part_of(batch, layout, "ids"), ((int32_t[]){7, 8, 9, NO_TOKEN}), 16);
    assert_memory_equal(part_of(batch, layout, "positions"), ((int32_t[]){0, 1, 2, -1}), 16);
    assert_memory_equal(part_of(batch, layout, "spans"), ((int32_t[]){0, 3}), 8);
    assert_int_equal(*(int32_t *)part_of(batch, layout, "rows"), 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FRESH_TEST(micro_batches_are_packed_alike_by_any_workers),
        FRESH_TEST(a_bucket_by_longest_is_the_least_that_holds_the_micro_batch),
        FRESH_TEST(buckets_by_longest_stay_few),
        FRESH_TEST(masks_follow_roberta),
        FRESH_TEST(special_tokens_within_text_are_never_chosen),
        FRESH_TEST(masks_change_with_the_step_but_not_in_evaluation),
        FRESH_TEST(a_prompt_names_its_row),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
