#include "tests/unit/data_fixture.h"

#include "data/augment/rng.h"

#include <math.h>

enum {
    SAMPLES = 10,
    MICRO = 5,
    MICRO_BATCHES = 2,
    STEPS = 200,
    PIXELS = 6 * 8,
    BLANK = 3,
    GAP = 25
};

/* Sample i is all i * GAP and has the label i, but sample BLANK has none. */
static void write_set(const char *descr, DataType type)
{
    void *inputs = arena_allocate(&arena, sizeof(float) * SAMPLES * PIXELS);
    for (int i = 0; i < SAMPLES * PIXELS; i++) {
        int value = i / PIXELS * GAP;
        if (type == TYPE_U8)
            ((uint8_t *)inputs)[i] = value;
        else if (type == TYPE_U16)
            ((uint16_t *)inputs)[i] = value;
        else
            ((float *)inputs)[i] = (float)value;
    }
    write_npy("x", descr, "10, 6, 8", (Bytes){inputs, type_bytes(type) * SAMPLES * PIXELS});
    write_npy("y", "|i1", "10,", VALUES(int8_t, 0, 1, 2, NO_TARGET, 4, 5, 6, 7, 8, 9));
}

static double value_at(const void *inputs, DataType type, int index)
{
    if (type == TYPE_F32)
        return ((const float *)inputs)[index];
    return type == TYPE_U8 ? ((const uint8_t *)inputs)[index] : ((const uint16_t *)inputs)[index];
}

/* Returns whether any image has two values, as only cutmix makes it. */
static bool check_micro_batch(uint8_t *batch, BatchLayout layout)
{
    const int32_t *labels = part_of(batch, layout, "labels");
    const int32_t *labels_b = part_of(batch, layout, "labels_b");
    const float *lambdas = part_of(batch, layout, "lambdas");
    const void *inputs = part_of(batch, layout, "inputs");
    DataType type = batch_field(&layout, "inputs")->shape.type;
    bool pasted = false;
    for (int i = 0; i < MICRO; i++) {
        int32_t before = labels[(i + MICRO - 1) % MICRO];
        bool alone = labels[i] == NO_TARGET || before == NO_TARGET;
        assert_int_equal(labels_b[i], alone ? labels[i] : before);
        assert_true(alone ? lambdas[i] == 1 : lambdas[i] >= 0 && lambdas[i] <= 1);
        double mean = 0;
        bool flat = true;
        for (int j = 0; j < PIXELS; j++) {
            mean += value_at(inputs, type, i * PIXELS + j) / PIXELS;
            flat &= value_at(inputs, type, i * PIXELS + j) == value_at(inputs, type, i * PIXELS);
        }
        double mixed = labels[i] * (double)lambdas[i] + labels_b[i] * (1.0 - lambdas[i]);
        double rounding = flat && type != TYPE_F32 ? 0.5 : 0;
        assert_true(fabs(mean - GAP * (labels[i] == NO_TARGET ? BLANK : mixed)) < rounding + 1e-4);
        pasted |= !flat;
    }
    return pasted;
}

static int count_pasted_micro_batches(const char *list)
{
    Dataset *dataset = open_data(arena_format(&arena, NPY_PAIR "bit_depth: 16\naugment: %s", list));
    LoaderPlan plan = training_plan(MICRO, MICRO_BATCHES, STEPS);
    uint8_t **batches = collect_with_any_workers(dataset, plan);
    int count = 0;
    for (int i = 0; i < STEPS * MICRO_BATCHES; i++)
        count += check_micro_batch(batches[i], layout_of(dataset, plan));
    dataset_free(dataset);
    return count;
}

static void shares_are_what_the_pixels_show(void **state)
{
    (void)state;
    write_set("<f4", TYPE_F32);
    assert_int_equal(count_pasted_micro_batches("[mixup]"), 0);
    write_set("<u2", TYPE_U16);
    assert_int_equal(count_pasted_micro_batches("[random_flip, mixup: 1]"), 0);
    write_set("|u1", TYPE_U8);
    assert_true(count_pasted_micro_batches("[cutmix]") > 390);
    assert_in_range(count_pasted_micro_batches("[mixup: 1, cutmix]"), 160, 240);
}

static void evaluation_mixes_nothing(void **state)
{
    (void)state;
    write_set("|u1", TYPE_U8);
    Dataset *dataset = open_data(NPY_PAIR "augment: [mixup]");
    LoaderPlan plan = evaluation_plan(dataset, SPLIT_TRAIN);
    BatchLayout layout = layout_of(dataset, plan);
    uint8_t *batch = end_readback(dataset, plan)[0];
    assert_memory_equal(part_of(batch, layout, "labels_b"), part_of(batch, layout, "labels"),
                        plan.micro_batch_size * sizeof(int32_t));
    for (int i = 0; i < plan.micro_batch_size; i++)
        assert_true(((float *)part_of(batch, layout, "lambdas"))[i] == 1);
    dataset_free(dataset);
    assert_refused(NPY_PAIR "augment: [mixup, random_flip]", "mixup mixes finished images");
}

static void beta_draws_have_its_mean_and_variance(void **state)
{
    (void)state;
    enum { DRAWS = 40000 };
    const double alphas[] = {1e-3, 0.2, 1, 8};
    for (int i = 0; i < COUNT_OF(alphas); i++) {
        double mean = 0;
        double variance = 0;
        for (int place = 0; place < DRAWS; place++) {
            double offset = rng_beta(&(Rng){.place = place}, alphas[i]) - 0.5;
            mean += offset / DRAWS;
            variance += offset * offset / DRAWS;
        }
        assert_true(fabs(mean) < 4 * sqrt(variance / DRAWS));
        assert_true(fabs(variance * 4 * (2 * alphas[i] + 1) - 1) < 4 * sqrt(2.0 / DRAWS));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FRESH_TEST(shares_are_what_the_pixels_show),
        FRESH_TEST(evaluation_mixes_nothing),
        FRESH_TEST(beta_draws_have_its_mean_and_variance),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
