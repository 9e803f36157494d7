/* Shows that the simulator's checks can fail: each scenario passes quietly as written, and fails
 * with its own symptom once its fault is switched on. */
#include "tests/simulator/faults/scenarios.h"

#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

enum { MAX_SCENARIOS = 128, DEADLINE_SECONDS = 60 };

typedef struct Outcome {
    int status;
    char errors[4096];
} Outcome;

static Outcome run_apart(const Scenario *scenario, bool faulty)
{
    int errors = memfd_create("errors", 0);
    assert_true(errors >= 0);
    pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        dup2(errors, STDERR_FILENO);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        /* Away with cmocka's handlers, and a sanitizer's. */
        signal(SIGSEGV, SIG_DFL);
        signal(SIGBUS, SIG_DFL);
        alarm(DEADLINE_SECONDS);
        scenario->run(faulty);
        _Exit(EXIT_SUCCESS);
    }
    Outcome outcome = {0};
    assert_int_equal(waitpid(child, &outcome.status, 0), child);
    assert_true(pread(errors, outcome.errors, sizeof outcome.errors - 1, 0) >= 0);
    close(errors);
    return outcome;
}

static void test_scenario(void **state)
{
    const Scenario *scenario = *state;
    Outcome sound = run_apart(scenario, false);
    assert_string_equal(sound.errors, "");
    assert_int_equal(sound.status, 0);

    Outcome faulty = run_apart(scenario, true);
    if (faulty.status == 0 || !strstr(faulty.errors, scenario->symptom))
        fail_msg("wanted a failure with \"%s\", but the status was %d, with \"%s\"",
                 scenario->symptom, faulty.status, faulty.errors);
}

int main(void)
{
    setenv("LOCKSTEP_SIM_DEVICES", "2", 1);
    unsetenv("CUDA_VISIBLE_DEVICES");
    struct CMUnitTest tests[MAX_SCENARIOS];
    size_t count = 0;
    const Scenario *const lists[] = {driver_scenarios, capture_scenarios, blas_scenarios,
                                     dnn_scenarios,    nccl_scenarios,    NULL};
    for (const Scenario *const *list = lists; *list; list++)
        for (const Scenario *scenario = *list; scenario->name; scenario++)
            tests[count++] = (struct CMUnitTest){.name = scenario->name,
                                                 .test_func = test_scenario,
                                                 .initial_state = (void *)scenario};
    return _cmocka_run_group_tests("simulator", tests, count, NULL, NULL) ? EXIT_FAILURE
                                                                          : EXIT_SUCCESS;
}
