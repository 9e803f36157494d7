/* The self-test: a table with a row for each kernel and each specimen, and a column for each
 * precision. A specimen runs twice: under an audit, which fills the kernels' rows, and then as any
 * run does, which must give the same bits. */
#pragma once

#include "cli/doctor/specimens.h"

#include <jansson.h>

enum { PRECISION_COUNT = PRECISION_BF16 + 1, ROW_COUNT = KERNEL_COUNT + SPECIMEN_COUNT };

typedef struct Column {
    bool is_available;
    Audit audit;
    Finding specimens[SPECIMEN_COUNT];
} Column;

typedef struct SelfTest {
    const Backend *backend;
    const char *only; /* a glob for ROW or ROW/PRECISION */
    Column columns[PRECISION_COUNT];
    char detour[sizeof((Device *)0)->detour];
    double seconds;

    /* What the worker is at, and where the next one starts. */
    int precision;
    int specimen;
    Error error; /* that it stopped at */
} SelfTest;

/* Refuses a pattern that matches nothing. It tests the CPU where `gpus` has none. */
bool self_test_new(SelfTest **test, const Survey *gpus, const char *only, Error *err);
void self_test_run(SelfTest *test, double timeout_seconds);

const char *row_name(int row);
bool self_test_selects(const SelfTest *test, int row, int precision);
const Finding *self_test_finding(const SelfTest *test, int row, int precision);

/* These three are in table.c. */
bool self_test_passed(const SelfTest *test);
void self_test_print(const SelfTest *test);
json_t *self_test_json(const SelfTest *test);
