/* Machines larger than the one that runs the tests. */
#include "train/job/cores.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static const double LARGE = 1e8, TINY = 1e4;

static void expect(CoreBudget budget, Workload workload, int devices, int threads)
{
    assert_int_equal(cores_fastest_devices(budget, workload), devices);
    assert_int_equal(cores_threads(budget, devices), threads);
}

static CoreBudget all_of(int cores)
{
    return (CoreBudget){cores, .most_devices = cores};
}

static void devices_take_whole_rounds_and_threads_the_rest(void **state)
{
    (void)state;
    expect(all_of(16), (Workload){1, LARGE}, 1, 16);
    expect(all_of(2), (Workload){3, LARGE}, 1, 2);
    expect(all_of(2), (Workload){4, LARGE}, 2, 1);
    expect(all_of(16), (Workload){3, LARGE}, 3, 5);
    expect(all_of(16), (Workload){24, LARGE}, 8, 2);
    expect(all_of(64), (Workload){64, INFINITY}, 64, 1);
}

static void threads_do_little_for_tiny_kernels(void **state)
{
    (void)state;
    expect(all_of(2), (Workload){3, TINY}, 2, 1);
    expect(all_of(16), (Workload){24, TINY}, 12, 1);
}

static void limits_leave_fewer_devices(void **state)
{
    (void)state;
    expect((CoreBudget){16, .most_devices = 5}, (Workload){16, LARGE}, 4, 4);
    expect((CoreBudget){16, .threads = 5, .most_devices = 16}, (Workload){16, LARGE}, 3, 5);
    expect((CoreBudget){2, .threads = 16, .most_devices = 2}, (Workload){4, LARGE}, 1, 16);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(devices_take_whole_rounds_and_threads_the_rest),
        cmocka_unit_test(threads_do_little_for_tiny_kernels),
        cmocka_unit_test(limits_leave_fewer_devices),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
