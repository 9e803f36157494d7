#include "cli/doctor/self_test.h"

#include "base/os/extensions.h"
#include "base/os/isolation.h"
#include "base/os/system.h"
#include "base/words.h"
#include "train/job/job.h"

#include <string.h>

const char *row_name(int row)
{
    if (row < KERNEL_COUNT)
        return kernel_name(row);
    return row == ROW_SPLIT_K ? "split_k" : test_model_at(row - ROW_FIRST_TEST_MODEL).name;
}

const Finding *self_test_finding(const SelfTest *test, int row, int precision)
{
    const Column *column = &test->columns[precision];
    return row < KERNEL_COUNT ? &column->backend_check.findings[row]
                              : &column->findings[row - KERNEL_COUNT];
}

bool self_test_selects(const SelfTest *test, int row, int precision)
{
    ShortText cell = short_text("%s/%s", row_name(row), precision_names[precision]);
    return test->columns[precision].is_available &&
           (glob_matches(test->only, row_name(row)) || glob_matches(test->only, cell.text));
}

static bool check_selection(const SelfTest *test, Error *err)
{
    const char *names[ROW_COUNT + 1] = {0};
    for (int row = 0; row < ROW_COUNT; row++) {
        names[row] = row_name(row);
        for (int precision = 0; precision < PRECISION_COUNT; precision++)
            if (self_test_selects(test, row, precision))
                return true;
    }
    return word_refuse(err, test->only, names,
                       "--only: %s matches no row in a precision that this device has",
                       word_quoted(test->only).text);
}

bool self_test_new(SelfTest **test, const DeviceProbe *gpus, const char *only, Error *err)
{
    only = only ? only : "*";
    if (!isolation_share((void **)test, sizeof **test + strlen(only) + 1, err))
        return false;
    (*test)->backend = gpus->devices ? &cuda_backend : &cpu_backend;
    (*test)->only = memcpy(*test + 1, only, strlen(only) + 1);
    Column *columns = (*test)->columns;
    columns[PRECISION_FP32].is_available = true;
    columns[PRECISION_TF32].is_available = gpus->devices && gpus->tf32;
    columns[PRECISION_BF16].is_available = !gpus->devices || gpus->bf16;
    columns[PRECISION_FP16].is_available = true;
    return check_selection(*test, err);
}

static void conclude(Finding *finding, CheckOutcome outcome, const char *detail)
{
    finding->outcome = outcome;
    snprintf(finding->detail, sizeof finding->detail, "%.700s", detail);
}

/* The first kernel that the latest test model needed and that has failed, or NULL. */
static const char *failed_kernel(const BackendCheck *backend_check)
{
    for (int kernel = 0; kernel < KERNEL_COUNT; kernel++)
        if (backend_check->was_needed[kernel] &&
            backend_check->findings[kernel].outcome > OUTCOME_RIGHT)
            return kernel_name(kernel);
    return NULL;
}

/* A test model that is selected has all its kernels checked. Returns whether there is any
 * to check. */
static bool prepare_backend_check(SelfTest *test, const TestModel *test_model, bool is_selected)
{
    BackendCheck *backend_check = &test->columns[test->precision].backend_check;
    bool has_work = false;
    for (int kernel = 0; kernel < KERNEL_COUNT; kernel++) {
        bool is_checked = is_selected || (!test_model->is_large &&
                                          self_test_selects(test, kernel, test->precision));
        backend_check->leaves_out[kernel] = !is_checked;
        backend_check->was_needed[kernel] = false;
        has_work |= is_checked;
    }
    snprintf(backend_check->occasion, sizeof backend_check->occasion, "%s", test_model->name);
    return has_work;
}

static Finding *current_finding(SelfTest *test)
{
    return &test->columns[test->precision].findings[test->row - KERNEL_COUNT];
}

static bool try_test_model(SelfTest *test, bool is_selected, Error *err)
{
    Column *column = &test->columns[test->precision];
    Finding *finding = current_finding(test);
    TestModel test_model = test_model_at(test->row - ROW_FIRST_TEST_MODEL);
    if (!prepare_backend_check(test, &test_model, is_selected))
        return true;
    TestModelRun whole = {&test_model, test->precision, .backend = test->backend};
    TestModelRun compared = whole;
    compared.backend_check = &column->backend_check;
    if (!test_model_run(&compared, err))
        return false;
    if (!is_selected)
        return true;
    if (failed_kernel(&column->backend_check)) {
        conclude(finding, OUTCOME_SKIPPED, failed_kernel(&column->backend_check));
        return true;
    }
    if (!test_model_run(&whole, err))
        return false;
    if (*whole.fallback_reason)
        memcpy(test->fallback_reason, whole.fallback_reason, sizeof test->fallback_reason);
    if (whole.fingerprint == compared.fingerprint)
        conclude(finding, OUTCOME_RIGHT, "");
    else
        conclude(finding, OUTCOME_VARIES,
                 "whole programs gave other bits than the same calls one at a time");
    return true;
}

static bool try_cell(SelfTest *test, Error *err)
{
    bool is_selected = self_test_selects(test, test->row, test->precision);
    if (test->row != ROW_SPLIT_K)
        return try_test_model(test, is_selected, err);
    return !is_selected ||
           split_k_check(current_finding(test), test->backend, test->precision, err);
}

/* A kernel that has failed is not tried again, so its finding is final. */
static void publish_failed_kernels(Column *column)
{
    for (int kernel = 0; kernel < KERNEL_COUNT; kernel++)
        if (column->backend_check.findings[kernel].outcome > OUTCOME_RIGHT)
            column->is_final[kernel] = true;
}

static void end_cell(SelfTest *test)
{
    Column *column = &test->columns[test->precision];
    publish_failed_kernels(column);
    column->is_final[test->row] = true;
    column->backend_check.progress++;
    if (++test->precision == PRECISION_COUNT) {
        test->precision = 0;
        test->row++;
    }
}

/* One process serves many rows, since a GPU's libraries take seconds to start. After an error its
 * device may be useless, so it stops. */
static void work_through_rows(void *context)
{
    SelfTest *test = context;
    while (test->row < ROW_COUNT && try_cell(test, &test->error))
        end_cell(test);
}

static void follow_worker(void *context)
{
    SelfTest *test = context;
    unsigned progress = 0;
    for (int precision = 0; precision < PRECISION_COUNT; precision++)
        progress += test->columns[precision].backend_check.progress;
    test->progress = progress;
    if (test->on_progress)
        test->on_progress(test);
}

/* After a kernel's failure the test model starts again, with the CPU standing in for that kernel.
 */
static void blame_stop(SelfTest *test, Fate fate, const Error *end)
{
    static const CheckOutcome outcomes[] = {[FATE_RETURNED] = OUTCOME_ERROR,
                                            [FATE_CRASHED] = OUTCOME_CRASHED,
                                            [FATE_HUNG] = OUTCOME_HUNG};
    Column *column = &test->columns[test->precision];
    const char *cause = fate == FATE_RETURNED ? test->error.message : end->message;
    if (backend_check_blame(&column->backend_check, outcomes[fate], cause)) {
        publish_failed_kernels(column);
        return;
    }
    conclude(current_finding(test), outcomes[fate], cause);
    end_cell(test);
}

void self_test_run(SelfTest *test, double timeout_seconds)
{
    double start = system_seconds();
    Isolation worker = {work_through_rows, test, timeout_seconds, &test->progress, follow_worker};
    for (test->row = ROW_SPLIT_K; test->row < ROW_COUNT;) {
        Error end;
        Fate fate = isolate(worker, &end);
        if (test->row < ROW_COUNT)
            blame_stop(test, fate, &end);
        follow_worker(test);
    }
    test->seconds = system_seconds() - start;
}
