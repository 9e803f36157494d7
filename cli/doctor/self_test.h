/* The self-test: a table with a row for each kernel, for the split-K check and for each test model,
 * and a column for each precision. A test model runs twice: with each call compared with the CPU's,
 * which fills the kernels' rows, and then as any run does, which must give the same bits. */
#pragma once

#include "cli/doctor/test_models.h"

#include <jansson.h>

enum { PRECISION_COUNT = PRECISION_FP16 + 1 };

/* The rows after the kernels' run in this order. The kernels' rows end with the last of them. */
enum {
    ROW_SPLIT_K = KERNEL_COUNT,
    ROW_FIRST_TEST_MODEL,
    ROW_COUNT = ROW_FIRST_TEST_MODEL + TEST_MODEL_COUNT,
};

typedef struct Column {
    bool is_available;
    BackendCheck backend_check;
    Finding findings[ROW_COUNT - KERNEL_COUNT];
    /* The worker has done with this row's finding, so another process may read it. */
    atomic_bool is_final[ROW_COUNT];
    bool is_failure_printed[ROW_COUNT];
} Column;

typedef struct SelfTest {
    const Backend *backend;
    const char *only; /* a glob for ROW or ROW/PRECISION */
    Column columns[PRECISION_COUNT];
    char fallback_reason[sizeof((Device *)0)->fallback_reason];
    double seconds;
    int rows_printed;     /* from ROW_SPLIT_K on */
    atomic_uint progress; /* the sum of the back-end checks' */
    /* Optional. Called in this process, soon after findings become final. */
    void (*on_progress)(struct SelfTest *test);

    /* What the worker is at, and where the next one starts. */
    int row;
    int precision;
    Error error; /* that it stopped at */
} SelfTest;

/* Refuses a pattern that matches nothing. It tests the CPU where `gpus` has none. */
bool self_test_new(SelfTest **test, const DeviceProbe *gpus, const char *only, Error *err);
void self_test_run(SelfTest *test, double timeout_seconds);

const char *row_name(int row);
bool self_test_selects(const SelfTest *test, int row, int precision);
const Finding *self_test_finding(const SelfTest *test, int row, int precision);

/* In split_k.c: checks a matmul whose inner dimension is long enough for a library to split. A
 * wrong result is a finding, not a failure. */
bool split_k_check(Finding *finding, const Backend *backend, Precision precision, Error *err);

/* These are in table.c. */
bool self_test_passed(const SelfTest *test);
void self_test_print_heading(const SelfTest *test);
/* Prints and flushes the rows and failures that are new, so that a kill loses none of them. */
void self_test_print_progress(SelfTest *test);
/* The kernels' rows and the verdict. */
void self_test_print_end(const SelfTest *test);
json_t *self_test_json(const SelfTest *test);
