/* Runs problems on a device. */
#pragma once

#include "tests/kernels/problem.h"

enum { THREADED_DEVICES = 2 };

/* What every test receives as its state. */
typedef struct Bench {
    const Backend *backend;
    const DeviceProbe *probe;
    Device *device;
    /* On the CPU: devices that must give the same bits. */
    Device *threaded[THREADED_DEVICES], *portable;
    Arena arena;     /* emptied after each test */
    const Case *row; /* in a test of the table, with the reference */
    const Reference *reference;
} Bench;

enum { NO_ALIAS = 0 };

typedef struct Results {
    const uint8_t *bytes[MAX_OUTPUTS];
} Results;

/* Whether the device has the row's precision. */
bool bench_offers(const Bench *bench, const Case *row);

uint8_t *bench_allocate(Bench *bench, size_t bytes);

/* Runs the calls as one program, several times. Fails unless every run gives the same bits and
 * writes nothing but outputs. With bit i of `alias`, the output that may overwrite in[i] does. */
Results *bench_run(Bench *bench, const Problem *problems, int count, unsigned alias);

/* `when` completes "has other bits". */
void results_compare(const Results *a, const Results *b, const Problem *problem, const char *when);

/* -1 if there is none. */
int64_t first_difference(const uint8_t *a, const uint8_t *b, int64_t bytes);

/* A probe: where a library may count attention's dropout mask, finds the one that it did count. */
void attention_probe(Problem *problem, Bench *bench);

/* Checks the bench's row against its reference. */
void test_case(void **state);

/* Tests that are no row of the table. Each list ends with an empty one. */
extern const struct CMUnitTest agreement_tests[], interface_tests[];
