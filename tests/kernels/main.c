/* test_kernels cpu|cuda [PATTERN]: checks a back end. A test of the table is named by its kernel
 * and its row, so the pattern 'max_pool*TIES*' picks both max-pool kernels on the rows with ties,
 * and '*BF16*' all that is in bf16. LOCKSTEP_DRAWN_CASES sets how many rows of random shapes
 * follow. */
#include "tests/kernels/runner.h"

#include <stdio.h>

enum { EXIT_USAGE = 2, EXIT_SKIPPED = 77, DRAWN_CASES = 140 };

typedef struct Suite {
    Arena arena;
    struct CMUnitTest *tests;
    int count;
} Suite;

static void every_kernel_has_a_case(void **state)
{
    (void)state;
    bool covered[KERNEL_COUNT] = {0};
    for (int i = 0; i < case_count(); i++) {
        for (const Reference *reference = case_at(i)->family; reference->pose; reference++)
            covered[reference->kernel] = true;
    }
    for (KernelId kernel = 0; kernel < KERNEL_COUNT; kernel++) {
        if (!covered[kernel])
            FAIL("%s has no case; give it a reference and rows in cases.c", kernel_name(kernel));
    }
}

/* A kernel that cannot be captured would otherwise pass, call by call. */
static void fail_on_warning(const char *message)
{
    FAIL("%s", message);
}

/* A device for each test: only closing one frees its memory, and one failure causes no other. */
static int bench_open(void **state)
{
    Bench *bench = *state;
    MUST(bench->backend->open(&bench->device, 0, &err));
    bench->device->warn = fail_on_warning;
    if (bench->backend != &cpu_backend)
        return 0;
    static const int threads[THREADED_DEVICES] = {3, 16};
    for (int i = 0; i < THREADED_DEVICES; i++) {
        MUST(cpu_backend.open(&bench->threaded[i], 0, &err));
        MUST(cpu_backend.set_threads(bench->threaded[i], threads[i], &err));
    }
    MUST(cpu_open_portable(&bench->portable, &err));
    return 0;
}

static int bench_close(void **state)
{
    Bench *bench = *state;
    bench->backend->close(bench->device);
    for (int i = 0; i < THREADED_DEVICES; i++)
        cpu_backend.close(bench->threaded[i]);
    cpu_backend.close(bench->portable);
    arena_free(&bench->arena);
    return 0;
}

static void suite_add(Suite *suite, const char *name, CMUnitTestFunction function, Bench bench)
{
    struct CMUnitTest test = {name, function, bench_open, bench_close,
                              arena_copy(&suite->arena, &bench, sizeof bench)};
    ARENA_APPEND(&suite->arena, suite->tests, suite->count, test);
}

static void suite_add_row(Suite *suite, const Case *row, Bench bench)
{
    bench.row = row;
    for (bench.reference = row->family; bench.reference->pose; bench.reference++) {
        const char *name =
            arena_format(&suite->arena, "%s %s", kernel_name(bench.reference->kernel), row->text);
        if (backend_has_kernel(bench.backend, bench.reference->kernel))
            suite_add(suite, name, test_case, bench);
    }
}

static int run_suite(const Backend *backend, const DeviceProbe *probe)
{
    Suite suite = {0};
    Bench bench = {.backend = backend, .probe = probe};
    suite_add(&suite, "every_kernel_has_a_case", every_kernel_has_a_case, bench);
    for (const struct CMUnitTest *test = interface_tests; test->name; test++)
        suite_add(&suite, test->name, test->test_func, bench);
    for (const struct CMUnitTest *test = agreement_tests; test->name; test++)
        suite_add(&suite, test->name, test->test_func, bench);
    const char *asked = getenv("LOCKSTEP_DRAWN_CASES");
    int drawn = asked ? (int)strtol(asked, NULL, 10) : backend->uses_host_memory ? DRAWN_CASES : 0;
    for (int i = 0; i < case_count() + drawn; i++) {
        const Case *row =
            i < case_count() ? case_at(i) : case_drawn(&suite.arena, i - case_count());
        suite_add_row(&suite, row, bench);
        /* A CPU's fp16 runs its f32 kernels, so drawn rows and other instruction sets add nothing.
         */
        Precision last = i < case_count() && !getenv("LOCKSTEP_CPU_ISA") ? FP16 : BF16;
        for (Precision precision = BF16; precision <= last; precision++) {
            const Case *twin = case_twin(&suite.arena, row, precision);
            if (twin)
                suite_add_row(&suite, twin, bench);
        }
    }
    int failures = _cmocka_run_group_tests(backend->name, suite.tests, suite.count, NULL, NULL);
    arena_free(&suite.arena);
    return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}

/* Asks the processor, not the back end, so that a fault in that cannot pass for a skip. */
static bool lacks_instruction_set(const char *isa)
{
    bool sse2 = false, avx2 = false, avx512 = false;
#ifdef __x86_64__
    sse2 = true;
    avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    avx512 = __builtin_cpu_supports("avx512bw");
#endif
    return (strcmp(isa, "sse2") == 0 && !sse2) || (strcmp(isa, "avx2") == 0 && !avx2) ||
           (strcmp(isa, "avx512") == 0 && !avx512);
}

int main(int argc, char **argv)
{
    const Backend *backend = NULL;
    const Backend *const backends[] = {&cpu_backend, &cuda_backend};
    for (int i = 0; i < COUNT_OF(backends) && (argc == 2 || argc == 3); i++) {
        if (strcmp(argv[1], backends[i]->name) == 0)
            backend = backends[i];
    }
    if (!backend) {
        fprintf(stderr, "usage: %s cpu|cuda [PATTERN]\n", argv[0]);
        return EXIT_USAGE;
    }
    const char *isa = getenv("LOCKSTEP_CPU_ISA");
    if (backend == &cpu_backend && isa && lacks_instruction_set(isa)) {
        printf("skipped: this processor lacks %s\n", isa);
        return EXIT_SKIPPED;
    }

    DeviceProbe probe = {0};
    Error err = {0};
    Device *keeper = NULL; /* held throughout, so that no test waits for a new GPU context */
    if (!backend->probe(&probe, &err) || (probe.devices && !backend->open(&keeper, 0, &err))) {
        fprintf(stderr, "%s\n", err.message);
        return EXIT_FAILURE;
    }
    if (probe.devices == 0) {
        printf("skipped: %s\n", probe.absence);
        return EXIT_SKIPPED;
    }
    if (argc == 3)
        cmocka_set_test_filter(argv[2]);
    int status = run_suite(backend, &probe);
    backend->close(keeper);
    return status;
}
