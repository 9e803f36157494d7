#include "cli/doctor/self_test.h"

#include "base/isolation.h"
#include "base/system.h"
#include "base/words.h"
#include "cli/doctor/split_k.h"
#include "parallel/job.h"

#include <fnmatch.h>

const char *row_name(int row)
{
    if (row < KERNEL_COUNT)
        return kernel_name(row);
    return row == ROW_SPLIT_K ? "split_k" : specimens[row - ROW_FIRST_SPECIMEN].name;
}

const Finding *self_test_finding(const SelfTest *test, int row, int precision)
{
    const Column *column = &test->columns[precision];
    return row < KERNEL_COUNT ? &column->audit.findings[row]
                              : &column->findings[row - KERNEL_COUNT];
}

bool self_test_selects(const SelfTest *test, int row, int precision)
{
    ShortText cell;
    snprintf(cell.text, sizeof cell.text, "%s/%s", row_name(row), precision_names[precision]);
    return test->columns[precision].is_available &&
           (fnmatch(test->only, row_name(row), FNM_EXTMATCH) == 0 ||
            fnmatch(test->only, cell.text, FNM_EXTMATCH) == 0);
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
    error_set(err, ERROR_INPUT, "--only: %s matches no row in a precision that this device has",
              word_quoted(test->only).text);
    words_suggest(err, test->only, names);
    return false;
}

bool self_test_new(SelfTest **test, const Survey *gpus, const char *only, Error *err)
{
    if (!isolation_share((void **)test, sizeof **test, err))
        return false;
    (*test)->backend = gpus->devices ? &cuda_backend : &cpu_backend;
    (*test)->only = only ? only : "*";
    Column *columns = (*test)->columns;
    columns[PRECISION_FP32].is_available = true;
    columns[PRECISION_TF32].is_available = gpus->devices && gpus->tf32;
    columns[PRECISION_BF16].is_available = !gpus->devices || gpus->bf16;
    return check_selection(*test, err);
}

static void conclude(Finding *finding, Outcome outcome, const char *detail)
{
    finding->outcome = outcome;
    snprintf(finding->detail, sizeof finding->detail, "%.700s", detail);
}

/* The first kernel that the latest specimen needed and that has failed, or NULL. */
static const char *failed_kernel(const Audit *audit)
{
    for (int kernel = 0; kernel < KERNEL_COUNT; kernel++)
        if (audit->was_needed[kernel] && audit->findings[kernel].outcome > OUTCOME_RIGHT)
            return kernel_name(kernel);
    return NULL;
}

/* A specimen that is selected has all its kernels checked. Returns whether there is any
 * to check. */
static bool prepare_audit(SelfTest *test, const Specimen *specimen, bool is_selected)
{
    Audit *audit = &test->columns[test->precision].audit;
    bool has_work = false;
    for (int kernel = 0; kernel < KERNEL_COUNT; kernel++) {
        bool is_checked = is_selected ||
                          (!specimen->is_large && self_test_selects(test, kernel, test->precision));
        audit->leaves_out[kernel] = !is_checked;
        audit->was_needed[kernel] = false;
        has_work |= is_checked;
    }
    snprintf(audit->occasion, sizeof audit->occasion, "%s", specimen->name);
    return has_work;
}

static Finding *current_finding(SelfTest *test)
{
    return &test->columns[test->precision].findings[test->row - KERNEL_COUNT];
}

static bool try_specimen(SelfTest *test, bool is_selected, Error *err)
{
    Column *column = &test->columns[test->precision];
    Finding *finding = current_finding(test);
    const Specimen *specimen = &specimens[test->row - ROW_FIRST_SPECIMEN];
    if (!prepare_audit(test, specimen, is_selected))
        return true;
    SpecimenRun whole = {specimen, test->precision, .backend = test->backend};
    SpecimenRun audited = whole;
    audited.audit = &column->audit;
    if (!specimen_run(&audited, err))
        return false;
    if (!is_selected)
        return true;
    if (failed_kernel(&column->audit)) {
        conclude(finding, OUTCOME_SKIPPED, failed_kernel(&column->audit));
        return true;
    }
    if (!specimen_run(&whole, err))
        return false;
    if (*whole.detour)
        memcpy(test->detour, whole.detour, sizeof test->detour);
    if (whole.fingerprint == audited.fingerprint)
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
        return try_specimen(test, is_selected, err);
    return !is_selected ||
           split_k_check(current_finding(test), test->backend, test->precision, err);
}

/* A kernel that has failed is not tried again, so its finding is final. */
static void publish_failed_kernels(Column *column)
{
    for (int kernel = 0; kernel < KERNEL_COUNT; kernel++)
        if (column->audit.findings[kernel].outcome > OUTCOME_RIGHT)
            column->is_final[kernel] = true;
}

static void end_cell(SelfTest *test)
{
    Column *column = &test->columns[test->precision];
    publish_failed_kernels(column);
    column->is_final[test->row] = true;
    column->audit.progress++;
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
        progress += test->columns[precision].audit.progress;
    test->progress = progress;
    if (test->on_progress)
        test->on_progress(test);
}

/* After a kernel's failure the specimen starts again, with the CPU standing in for that kernel. */
static void blame_stop(SelfTest *test, Fate fate, const Error *end)
{
    static const Outcome outcomes[] = {[FATE_RETURNED] = OUTCOME_ERROR,
                                       [FATE_CRASHED] = OUTCOME_CRASHED,
                                       [FATE_HUNG] = OUTCOME_HUNG};
    Column *column = &test->columns[test->precision];
    const char *cause = fate == FATE_RETURNED ? test->error.message : end->message;
    if (audit_blame(&column->audit, outcomes[fate], cause)) {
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
