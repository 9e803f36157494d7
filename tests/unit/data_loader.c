#include "tests/unit/data_fixture.h"

#include "base/os/system.h"

#include <signal.h>
#include <time.h>

#define AUGMENTED "format: synthetic\nsize: [6, 5]\naugment: [random_crop: 2, random_flip]\n"

enum { SAMPLES = 50, MICRO = 3, MICRO_BATCHES = 4, GLOBAL = MICRO * MICRO_BATCHES, STEPS = 12 };
enum { EPOCH_STEPS = SAMPLES / GLOBAL };

static const LoaderPlan whole_run = {.split = SPLIT_TRAIN,
                                     .training = true,
                                     .seed = 7,
                                     .global_batch = GLOBAL,
                                     .micro_batch_size = MICRO,
                                     .steps = {0, STEPS},
                                     .micro_batches = {0, MICRO_BATCHES}};

/* With a class for each sample, sample i has the label count - 1 - i. */
static Dataset *open_numbered(int count, const char *more)
{
    return open_data(
        arena_format(&arena, AUGMENTED "samples: %d\nclasses: %d\n%s", count, count, more));
}

static int32_t label_at(uint8_t **batches, BatchLayout layout, int64_t place)
{
    int64_t micro = batch_field(&layout, "labels")->shape.dims[0];
    return ((int32_t *)(batches[place / micro] +
                        batch_field(&layout, "labels")->offset))[place % micro];
}

static void assert_part_of_run(const Dataset *dataset, LoaderPlan plan, uint8_t **run)
{
    uint8_t **batches = end_readback(dataset, plan);
    for (int64_t step = plan.steps.first; step < STEPS; step++) {
        for (int64_t i = 0; i < plan.micro_batches.count; i++, batches++) {
            int64_t micro_batch = plan.micro_batches.first + i;
            assert_memory_equal(*batches, run[step * MICRO_BATCHES + micro_batch],
                                layout_of(dataset, plan).bytes);
            assert_memory_equal(
                *batches, (&(MicroBatchHeader){.step = step, .first_sample = micro_batch * MICRO}),
                sizeof(MicroBatchHeader));
        }
    }
}

static void bytes_depend_on_no_worker_count_division_or_first_step(void **state)
{
    (void)state;
    Dataset *dataset = open_numbered(SAMPLES, "");
    uint8_t **run = end_readback(dataset, whole_run);
    const int worker_counts[] = {0, 1, 2, 7};
    LoaderPlan plan = whole_run;
    for (int i = 0; i < COUNT_OF(worker_counts); i++) {
        plan.workers = worker_counts[i];
        for (int first = 0; first <= STEPS; first++) {
            plan.steps = (Range){first, STEPS - first};
            for (int loaders = 1; loaders <= MICRO_BATCHES + 1; loaders++) {
                for (int part = 0; part < loaders; part++) {
                    plan.micro_batches = range_part(MICRO_BATCHES, loaders, part);
                    assert_part_of_run(dataset, plan, run);
                }
            }
        }
    }
    dataset_free(dataset);
}

static void each_epoch_has_a_new_order_without_repeats(void **state)
{
    (void)state;
    enum { EPOCH_SAMPLES = EPOCH_STEPS * GLOBAL };
    Dataset *dataset = open_numbered(SAMPLES, "");
    BatchLayout layout = layout_of(dataset, whole_run);
    uint8_t **run = end_readback(dataset, whole_run);
    int32_t orders[STEPS / EPOCH_STEPS][EPOCH_SAMPLES];
    for (int epoch = 0; epoch < COUNT_OF(orders); epoch++) {
        int times_seen[SAMPLES] = {0};
        for (int i = 0; i < EPOCH_SAMPLES; i++) {
            orders[epoch][i] = label_at(run, layout, epoch * EPOCH_SAMPLES + i);
            assert_int_equal(++times_seen[orders[epoch][i]], 1);
        }
    }
    assert_memory_not_equal(orders[0], orders[1], sizeof orders[0]);
    assert_memory_not_equal(orders[1], orders[2], sizeof orders[0]);
    LoaderPlan reseeded = whole_run;
    reseeded.seed++;
    assert_memory_not_equal(end_readback(dataset, reseeded)[0], run[0],
                            batch_field(&layout, "inputs")->offset);
    dataset_free(dataset);
}

static void unshuffled_epochs_differ_only_in_augmentation(void **state)
{
    (void)state;
    Dataset *dataset = open_numbered(SAMPLES, "shuffle: false");
    BatchLayout layout = layout_of(dataset, whole_run);
    uint8_t **run = end_readback(dataset, whole_run);
    for (int i = 0; i < STEPS * GLOBAL; i++)
        assert_int_equal(label_at(run, layout, i), SAMPLES - 1 - i % (EPOCH_STEPS * GLOBAL));
    int64_t inputs = batch_field(&layout, "inputs")->offset;
    assert_memory_not_equal(run[0] + inputs, run[(int64_t)EPOCH_STEPS * MICRO_BATCHES] + inputs,
                            layout.bytes - inputs);
    dataset_free(dataset);
}

static void assert_scored_once(int count, int micro, int workers)
{
    Dataset *dataset = open_numbered(count, "");
    LoaderPlan plan = {.micro_batch_size = micro,
                       .steps = {0, 1},
                       .micro_batches = {0, divide_up(count, micro)},
                       .workers = workers};
    BatchLayout layout = layout_of(dataset, plan);
    int64_t bytes = shape_bytes(dataset_info(dataset)->format.shape);
    uint8_t **batches = end_readback(dataset, plan);
    for (int64_t i = 0; i < plan.micro_batches.count * micro; i++) {
        uint8_t *expected = arena_allocate(&arena, bytes);
        int32_t label = NO_TARGET;
        if (i < count)
            load_sample(expected, &label, dataset, SPLIT_TRAIN, i);
        assert_int_equal(label_at(batches, layout, i), label);
        assert_memory_equal(batches[i / micro] + batch_field(&layout, "inputs")->offset +
                                i % micro * bytes,
                            expected, bytes);
    }
    dataset_free(dataset);
}

static void evaluation_yields_each_sample_once_as_stored(void **state)
{
    (void)state;
    for (int micro = 1; micro <= 32; micro++) {
        assert_scored_once(3, micro, micro % 3);
        assert_scored_once(21, micro, micro % 3);
    }
}

static void idle_workers_sleep_and_take_no_signal(void **state)
{
    (void)state;
    Dataset *dataset = open_numbered(SAMPLES, "");
    LoaderPlan plan = whole_run;
    plan.workers = 2;
    Loader *loader;
    assert_succeeds(loader_new(&loader, dataset, plan, &error));

    /* A worker that took this signal would end the process. */
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &set, NULL);
    kill(getpid(), SIGUSR1);

    clock_t start = clock();
    system_sleep(0.2);
    assert_true(clock() - start < CLOCKS_PER_SEC / 20);
    assert_int_equal(sigtimedwait(&set, NULL, &(struct timespec){0}), SIGUSR1);
    loader_free(loader);
    dataset_free(dataset);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bytes_depend_on_no_worker_count_division_or_first_step),
        cmocka_unit_test(each_epoch_has_a_new_order_without_repeats),
        cmocka_unit_test(unshuffled_epochs_differ_only_in_augmentation),
        cmocka_unit_test(evaluation_yields_each_sample_once_as_stored),
        cmocka_unit_test(idle_workers_sleep_and_take_no_signal),
    };
    return cmocka_run_group_tests(tests, make_folder, remove_folder);
}
