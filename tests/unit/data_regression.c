#include "tests/unit/data_fixture.h"

#include <math.h>

static void targets_follow_their_samples(void **state)
{
    (void)state;
    request.targets = &value_targets;
    write_npy("x", "|u1", "4, 1", VALUES(uint8_t, 1, 2, 3, 4));
    write_npy("y", "<f8", "4, 2", VALUES(double, -100, 0.5, -200, 1, -300, 1.5, -400, 2));
    uint64_t fingerprint = fingerprint_of(NPY_PAIR);
    write_npy_header("y", 1, "{'descr': '<f4', 'fortran_order': True, 'shape': (4, 2)}",
                     VALUES(float, -100, -200, -300, -400, 0.5F, 1, 1.5F, 2));
    assert_int_equal(fingerprint_of("{format: npy, train: {images: x, targets: y}}"), fingerprint);

    Dataset *dataset = open_data(NPY_PAIR "valid: 50%");
    assert_int_equal(dataset_info(dataset)->classes, 0);
    assert_int_equal(dataset_info(dataset)->format.values, 2);
    LoaderPlan plans[] = {training_plan(2, 1, 3), evaluation_plan(dataset, SPLIT_VALID)};
    int total = 0;
    for (int i = 0; i < COUNT_OF(plans); i++) {
        BatchLayout layout = layout_of(dataset, plans[i]);
        uint8_t *batch = collect_with_any_workers(dataset, plans[i])[0];
        const float(*values)[2] = part_of(batch, layout, "values");
        for (int j = 0; j < plans[i].micro_batch_size; j++) {
            int input = ((uint8_t *)part_of(batch, layout, "inputs"))[j];
            assert_true(values[j][0] == -100.0 * input && values[j][1] == 0.5 * input);
            assert_int_equal(((int32_t *)part_of(batch, layout, "labels"))[j],
                             j < 2 ? 0 : NO_TARGET);
            total += input;
        }
    }
    assert_int_equal(total, 1 + 2 + 3 + 4);
    dataset_free(dataset);
    write_npy("y", "<f8", "4, 2", VALUES(double, -100, 0.5, -200, 1, -300, 1.5, -400, 3));
    assert_int_not_equal(fingerprint_of(NPY_PAIR), fingerprint);
}

static void what_cannot_be_regressed_is_refused(void **state)
{
    (void)state;
    request.targets = &value_targets;
    write_npy("x", "|u1", "2, 1, 1", zeros(2));
    write_npy("y", "<f4", "2,", VALUES(float, 1, NAN));
    assert_refused(NPY_PAIR, "sample 1 holds a value that is not finite");
    write_npy("y", "<f8", "2,", VALUES(double, 1e60, 1));
    assert_refused(NPY_PAIR, "sample 0 holds a value that is not finite");
    assert_refused("{format: npy, train: {images: x, labels: x}}", "targets are N or N x K");
    write_npy("y", "<i2", "2,", zeros(4));
    write_npy("v", "|u1", "2, 3", zeros(6));
    assert_refused(NPY_PAIR "valid: {images: x, labels: v}", "its targets have 3 values");
    assert_refused(NPY_PAIR "augment: [cutmix]", "regression has none");
    assert_refused("{format: cifar, train: x}", "regression needs numbers as targets");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FRESH_TEST(targets_follow_their_samples),
        FRESH_TEST(what_cannot_be_regressed_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
