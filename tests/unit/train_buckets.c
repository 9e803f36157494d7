/* Counts of ranks and sizes of models that no test can run. */
#include "train/buckets.h"

#include <setjmp.h>
#include <stdarg.h>

#undef fail /* cmocka has its own */
#include <cmocka.h>

static Model model_of(int64_t fp32_chunks, int64_t convolution_chunks, int64_t matmul_chunks)
{
    return (Model){.activation_type = TYPE_BF16,
                   .chunks = fp32_chunks + convolution_chunks + matmul_chunks,
                   .fp32_chunks = fp32_chunks,
                   .low_precision_gradients_end = fp32_chunks + convolution_chunks};
}

static void expect_sound(const Model *model, Topology topology)
{
    Buckets buckets = buckets_cut(model, topology);
    assert_in_range(buckets.count, 1, MAX_BUCKETS);
    int64_t end = 0;
    for (int b = 0; b < buckets.count; b++) {
        const Bucket *bucket = &buckets.at[b];
        if (bucket->weight_type != TYPE_F32 || bucket_is_narrow(bucket))
            assert_true(end >= model->fp32_chunks);
        for (int rank = 0; rank < topology.ranks; rank++) {
            Range slice = buckets_slice(&buckets, b, rank);
            assert_true(slice.first == end && slice.count > 0);
            end += slice.count;
        }
        assert_int_equal(end, bucket->chunks.first + bucket->chunks.count);
        if (bucket_is_narrow(bucket))
            assert_true(end <= model->low_precision_gradients_end);
    }
    assert_in_range(end, model->chunks, model->chunks + topology.ranks - 1);
}

static void slices_cover_the_vector_and_no_type_is_too_narrow(void **state)
{
    (void)state;
    static const int64_t sizes[] = {0, 1, 7, 129, 1025, 40003};
    static const int ranks[] = {1, 2, 3, 8, 72, 512};
    enum { SIZES = COUNT_OF(sizes) };
    for (int i = 1; i < SIZES * SIZES * SIZES; i++) {
        Model model =
            model_of(sizes[i % SIZES], sizes[i / SIZES % SIZES], sizes[i / SIZES / SIZES]);
        for (int r = 0; r < COUNT_OF(ranks); r++) {
            expect_sound(&model, (Topology){ranks[r], 1, true});
            expect_sound(&model, (Topology){ranks[r], 5, true});
        }
    }
}

static void gradients_are_sent_while_they_are_no_more_than_the_sum(void **state)
{
    (void)state;
    Model matmuls = model_of(0, 0, 800), convolutions = model_of(0, 800, 0);
    assert_true(buckets_cut(&matmuls, (Topology){8, 2, true}).sends_gradients);
    assert_false(buckets_cut(&matmuls, (Topology){8, 3, true}).sends_gradients);
    assert_true(buckets_cut(&convolutions, (Topology){8, 4, true}).sends_gradients);
    assert_false(buckets_cut(&convolutions, (Topology){8, 5, true}).sends_gradients);
    assert_true(buckets_cut(&matmuls, (Topology){2, 1, false}).sends_gradients);
    assert_false(buckets_cut(&matmuls, (Topology){8, 1, false}).sends_gradients);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(slices_cover_the_vector_and_no_type_is_too_narrow),
        cmocka_unit_test(gradients_are_sent_while_they_are_no_more_than_the_sum),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
