/* A rank's share of its host's cores, under bindings that need more cores than a test has. */
#include "parallel/mpi/host.h"

#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static Member bound(int host_leader, uint64_t cores, int quota)
{
    return (Member){.host_leader = host_leader, .quota = quota, .affinity = {{cores}}};
}

static void ranks_divide_the_cores_that_they_have_in_common(void **state)
{
    (void)state;
    const Member members[] = {bound(0, 0x00ff, INT_MAX), bound(0, 0x00ff, INT_MAX),
                              bound(0, 0x3f00, INT_MAX), bound(3, 0x00ff, INT_MAX)};
    const int expected[] = {4, 4, 6, 8};
    for (int rank = 0; rank < COUNT_OF(members); rank++)
        assert_int_equal(host_core_share(members, COUNT_OF(members), rank), expected[rank]);
}

static void a_quota_is_the_whole_hosts(void **state)
{
    (void)state;
    const Member members[] = {bound(0, 0xffff, 6), bound(0, 0xffff, 6), bound(2, 0xffff, 1),
                              bound(2, 0xffff, 1)};
    assert_int_equal(host_core_share(members, COUNT_OF(members), 1), 3);
    assert_int_equal(host_core_share(members, COUNT_OF(members), 3), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranks_divide_the_cores_that_they_have_in_common),
        cmocka_unit_test(a_quota_is_the_whole_hosts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
