/* What `scale` concludes from given times. */
#include "cli/measure/diagnosis.h"
#include "cli/measure/projection.h"
#include "train/buffers.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

/* Four micro-batches of one second each on two cores, which scale perfectly. */
typedef struct Case {
    Job job;
    Scaling scaling;
} Case;

static Pace pace_of(Times times)
{
    Pace pace = {.times = times, .most_input = times.seconds[TIME_INPUT]};
    for (int use = 0; use < TIME_USES; use++)
        pace.seconds += times.seconds[use];
    return pace;
}

#define PACE(...) pace_of((Times){{__VA_ARGS__}})

static int set_up(void **state)
{
    Case *it = *state = test_calloc(1, sizeof(Case));
    it->job.recipe.batch = (BatchSettings){.global = 48, .micro = 12, .norm_group = 12};
    it->job.placement = (Placement){.backend = &cpu_backend,
                                    .transport = &host_transport,
                                    .devices = 2,
                                    .threads = 1,
                                    .host_devices = 2,
                                    .host_cores = 2,
                                    .present = 2};
    it->job.model.chunks = it->job.model.fp32_chunks = 1024;
    Scaling *scaling = &it->scaling;
    scaling->trials[0] = (Measured){{.devices = 1, .threads = 1}, PACE([TIME_COMPUTE] = 4)};
    scaling->trials[1] = (Measured){{.devices = 2, .threads = 1}, PACE([TIME_COMPUTE] = 2)};
    scaling->count = 2;
    scaling->own = &scaling->trials[1];
    scaling->side_by_side = scaling->trials[0];
    return 0;
}

static int tear_down(void **state)
{
    arena_free(&((Case *)*state)->job.arena);
    test_free(*state);
    return 0;
}

static void expect(Case *it, const char *limit, const char *advice)
{
    Diagnosis found = diagnose(&it->job.arena, &it->scaling, &it->job);
    assert_string_equal(limit_names[found.limit], limit);
    if (!strstr(found.advice, advice))
        fail_msg("'%s' is not in '%s'", advice, found.advice);
}

static void expect_first(Case *it, const char *words)
{
    const char *advice = diagnose(&it->job.arena, &it->scaling, &it->job).advice;
    if (strstr(advice, words) != advice)
        fail_msg("'%s' does not start with '%s'", advice, words);
}

static void chance_names_no_limit(void **state)
{
    Case *it = *state;
    it->scaling.side_by_side.pace = PACE([TIME_COMPUTE] = 4.5);
    it->scaling.larger_micro_batches = (Measured){{.micro = 24}, PACE([TIME_COMPUTE] = 1.8)};
    it->scaling.trials[1].pace.excess = 0.5;
    expect(it, "none", "no setting");
}

static void input_names_the_workers_that_helped(void **state)
{
    Case *it = *state;
    it->scaling.trials[1].pace = PACE([TIME_INPUT] = 6, [TIME_COMPUTE] = 2);
    expect(it, "input", "did not help");
    it->scaling.trials[it->scaling.count++] =
        (Measured){{.devices = 2, .threads = 1, .workers = 8}, PACE([TIME_COMPUTE] = 2)};
    expect(it, "input", "data.workers=8, which ran 4.00 times");
}

static void the_larger_of_communication_and_small_micro_batches_is_named(void **state)
{
    Case *it = *state;
    it->scaling.trials[1].pace = PACE([TIME_COMPUTE] = 2, [TIME_COMMUNICATION] = 1);
    it->scaling.larger_micro_batches = (Measured){{.micro = 24}, PACE([TIME_COMPUTE] = 1.2)};
    expect(it, "communication", "changes the result and often scores worse; `lockstep tune`");
    it->scaling.larger_micro_batches.pace = PACE([TIME_COMPUTE] = 0.5);
    expect(it, "small_shards", "batch.micro=24 ran 6.00 times as fast, but changes the result in");
    it->scaling.thread_trials[it->scaling.thread_trial_count++] =
        (Measured){{.devices = 1, .threads = 2}, PACE([TIME_COMPUTE] = 2)};
    expect_first(it, "set parallel.devices=1 parallel.threads=2, which ran 1.50 times as fast");
}

static void imbalance_names_its_cause(void **state)
{
    Case *it = *state;
    it->scaling.trials[1].pace.excess = 0.5;
    it->job.model.length_buckets.count = 5;
    expect(it, "imbalance", "tokens");
    it->job.model.length_buckets.count = 1;
    it->scaling.trials[1].pace.steady_excess = 0.5;
    expect(it, "imbalance", "one device is slower");
    it->job.recipe.batch.micro = 16;
    it->job.recipe.batch.norm_group = 16;
    expect(it, "imbalance", "batch.micro=12 batch.norm_group=12");
    it->job.recipe.batch = (BatchSettings){.global = 30, .micro = 10, .norm_group = 10};
    expect(it, "imbalance", "batch.global=40 batch.micro=10 would divide, but changes the result");
    it->job.recipe.batch.global = 50;
    it->job.placement.devices = 4;
    expect(it, "imbalance",
           "devices; parallel.devices=3 takes as many turns, with the same result");
}

static void fewer_devices_keep_a_batch_that_was_given_per_device(void **state)
{
    Case *it = *state;
    it->scaling.trials[1].pace = PACE([TIME_COMPUTE] = 2, [TIME_COMMUNICATION] = 3);
    expect_first(it, "set parallel.devices=1 parallel.threads=1, which ran 1.25 times as fast");
    it->job.batch_grows_with_devices = true;
    expect(it, "communication", "parallel.devices=1 batch.global=48 batch.micro=12 parallel");
}

static void a_quicker_mode_is_named_and_hides_no_workers(void **state)
{
    Case *it = *state;
    it->scaling.trials[1].pace = PACE([TIME_INPUT] = 6, [TIME_COMPUTE] = 2);
    it->scaling.trials[it->scaling.count++] =
        (Measured){{.devices = 2, .threads = 1, .processes = true}, PACE([TIME_COMPUTE] = 2)};
    it->scaling.trials[it->scaling.count++] =
        (Measured){{.devices = 2, .threads = 1, .workers = 8}, PACE([TIME_COMPUTE] = 4)};
    expect_first(it, "set parallel.mode=processes, which ran 4.00 times as fast, or "
                     "data.workers=8, which ran 2.00 times");
}

static void slow_exchanges_on_one_core_are_put_down_to_the_core(void **state)
{
    Case *it = *state;
    it->scaling.side_by_side.pace = PACE([TIME_COMPUTE] = 8);
    expect(it, "shared_hardware", "other work");
    it->scaling.trials[1].pace = PACE([TIME_COMPUTE] = 2, [TIME_COMMUNICATION] = 2);
    expect(it, "communication", "batch.global");
    it->job.placement.host_cores = it->job.placement.present = 1;
    expect(it, "shared_hardware", "parallel.devices=1");
}

static void hosts_are_joined_by_the_slower_link(void **state)
{
    Case *it = *state;
    /* A host's devices exchange floats, and hosts the integer sum: 8 and 12 bytes a parameter. */
    double gigabytes = 8 * (double)it->job.model.chunks * CHUNK / 1e9;
    Projection rows[PROJECTIONS];
    project(rows, &it->scaling, &it->job,
            (Links){.within_host = gigabytes, .between_hosts = gigabytes * 1.5 / 10});
    assert_float_equal(rows[0].speedup, 8 / (1 + 7.0 / 8 + 18 * 3 * 10e-6), 1e-3);
    assert_float_equal(rows[1].speedup, 64 / (1 + 10 * 63.0 / 64), 1e-3);
    assert_int_equal(rows[2].global, 512 * 12);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(chance_names_no_limit),
        TEST(input_names_the_workers_that_helped),
        TEST(the_larger_of_communication_and_small_micro_batches_is_named),
        TEST(imbalance_names_its_cause),
        TEST(fewer_devices_keep_a_batch_that_was_given_per_device),
        TEST(a_quicker_mode_is_named_and_hides_no_workers),
        TEST(slow_exchanges_on_one_core_are_put_down_to_the_core),
        TEST(hosts_are_joined_by_the_slower_link),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
