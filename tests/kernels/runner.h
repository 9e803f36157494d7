/* Runs problems on a device, and judges what comes back. */
#pragma once

#include "tests/kernels/problem.h"

/* What every test receives as its state. */
typedef struct Bench {
    const Backend *backend;
    Device *device;
    uint8_t *memory; /* BENCH_BYTES on the device */
    Arena arena;     /* emptied after each test */
    const Case *row; /* in a test of the table, with the reference */
    const Reference *reference;
} Bench;

enum { BENCH_BYTES = 4 << 20, NO_ALIAS = -1 };

typedef struct Results {
    const uint8_t *bytes[MAX_OUTPUTS];
} Results;

/* Runs the call several times, with the reference's aliased output lying on in[alias]. Fails unless
 * every run gives the same bits and writes nothing but its outputs. */
Results bench_run(Bench *bench, const Problem *problem, int alias);

void results_check(const Results *results, const Problem *problem);

/* Checks the bench's row against its reference. */
void test_case(void **state);

/* Tests that are no row of the table. Each list ends with an empty one. */
extern const struct CMUnitTest agreement_tests[], interface_tests[];
