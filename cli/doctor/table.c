/* The self-test's results, for people and for programs. */
#include "cli/doctor/self_test.h"
#include "cli/show/output.h"
#include "train/job/job.h"

static const char *const outcome_names[] = {
    [OUTCOME_UNTESTED] = "-",      [OUTCOME_RIGHT] = "ok",      [OUTCOME_SKIPPED] = "skipped",
    [OUTCOME_WRONG] = "WRONG",     [OUTCOME_VARIES] = "VARIES", [OUTCOME_ERROR] = "ERROR",
    [OUTCOME_CRASHED] = "CRASHED", [OUTCOME_HUNG] = "HUNG",
};

typedef enum RowState { ROW_HIDDEN, ROW_PASSED, ROW_UNREACHED, ROW_FAILED, ROW_STATES } RowState;

/* A kernel need not occur in every precision, but a row that was asked for in all must in one. */
static RowState row_state(const SelfTest *test, int row)
{
    bool is_wanted = true;
    CheckOutcome worst = OUTCOME_UNTESTED;
    for (int precision = 0; precision < PRECISION_COUNT; precision++) {
        if (!test->columns[precision].is_available)
            continue;
        is_wanted &= self_test_selects(test, row, precision);
        worst = larger(worst, self_test_finding(test, row, precision)->outcome);
    }
    if (worst != OUTCOME_UNTESTED)
        return worst == OUTCOME_RIGHT ? ROW_PASSED : ROW_FAILED;
    bool can_occur = row >= KERNEL_COUNT || backend_has_kernel(test->backend, row);
    return is_wanted && can_occur ? ROW_UNREACHED : ROW_HIDDEN;
}

static int count_rows(const SelfTest *test, RowState state)
{
    int count = 0;
    for (int row = 0; row < ROW_COUNT; row++)
        count += row_state(test, row) == state;
    return count;
}

bool self_test_passed(const SelfTest *test)
{
    return count_rows(test, ROW_PASSED) && !count_rows(test, ROW_UNREACHED) &&
           !count_rows(test, ROW_FAILED);
}

static ShortText cell_text(const Finding *finding)
{
    const char *outcome = outcome_names[finding->outcome];
    if (finding->outcome != OUTCOME_RIGHT || !finding->calls)
        return short_text("%s", outcome);
    if (finding->worst.size == 0)
        return short_text("%s exact", outcome);
    return short_text("%s %.0e", outcome, finding->worst.size);
}

/* Row -1 is the heading. */
static void print_row(const SelfTest *test, int row)
{
    int gap = 24 - printf("%s", row < 0 ? "" : row_name(row));
    for (int precision = 0; precision < PRECISION_COUNT; precision++) {
        if (!test->columns[precision].is_available)
            continue;
        printf("%*s", gap, "");
        gap = 12 - printf("%s", row < 0 ? precision_names[precision]
                                        : cell_text(self_test_finding(test, row, precision)).text);
    }
    putchar('\n');
}

void self_test_print_heading(const SelfTest *test)
{
    printf("\nSelf-test of %s against the CPU's portable kernels, with the largest relative "
           "differences:\n\n",
           test->backend->first_device_name);
    print_row(test, -1);
}

static bool has_ended(const SelfTest *test, int row)
{
    return row < ROW_COUNT && test->columns[PRECISION_COUNT - 1].is_final[row];
}

static void print_new_failures(SelfTest *test, int row)
{
    for (int precision = 0; precision < PRECISION_COUNT; precision++) {
        Column *column = &test->columns[precision];
        const Finding *finding = self_test_finding(test, row, precision);
        if (!column->is_final[row] || column->is_failure_printed[row] ||
            finding->outcome <= OUTCOME_SKIPPED)
            continue;
        column->is_failure_printed[row] = true;
        printf("%s/%s: ", row_name(row), precision_names[precision]);
        output_plain_text(finding->detail);
        putchar('\n');
    }
}

void self_test_print_progress(SelfTest *test)
{
    for (int row = ROW_SPLIT_K + test->rows_printed; has_ended(test, row); row++) {
        if (row_state(test, row) != ROW_HIDDEN)
            print_row(test, row);
        test->rows_printed++;
    }
    for (int row = 0; row < ROW_COUNT; row++)
        print_new_failures(test, row);
    fflush(stdout);
}

void self_test_print_end(const SelfTest *test)
{
    for (int row = 0; row < KERNEL_COUNT; row++)
        if (row_state(test, row) != ROW_HIDDEN)
            print_row(test, row);
    putchar('\n');
    for (int row = 0; row < ROW_COUNT; row++)
        if (row_state(test, row) == ROW_UNREACHED && !count_rows(test, ROW_FAILED))
            printf("%s: no model reached it\n", row_name(row));
    if (*test->fallback_reason)
        printf("Slower than it could be: %s\n", test->fallback_reason);
    if (count_rows(test, ROW_HIDDEN) == ROW_COUNT)
        puts("No model needs those kernels in that precision; widen --only.");
    int passed = count_rows(test, ROW_PASSED);
    printf("%s: %d of %s passed in %.1f s.%s\n", self_test_passed(test) ? "PASSED" : "FAILED",
           passed, counted(ROW_COUNT - count_rows(test, ROW_HIDDEN), "row").text, test->seconds,
           test->backend->self_test_caveat);
}

static json_t *finding_json(const Finding *finding)
{
    bool is_measured = finding->calls;
    JsonMember members[] = {
        {"result", json_string(outcome_names[finding->outcome])},
        {"calls", is_measured ? json_integer(finding->calls) : NULL},
        {"difference", is_measured ? json_number(finding->worst.size) : NULL},
        {"tolerance", is_measured ? json_number(finding->worst.tolerance) : NULL},
        {finding->outcome == OUTCOME_SKIPPED ? "needs" : "detail",
         *finding->detail ? json_text(finding->detail) : NULL},
    };
    return json_members(members, COUNT_OF(members));
}

static json_t *rows_json(const SelfTest *test, int first, int end)
{
    json_t *rows = json_object();
    for (int row = first; row < end; row++) {
        if (row_state(test, row) == ROW_HIDDEN)
            continue;
        json_t *cells = json_object();
        for (int precision = 0; precision < PRECISION_COUNT; precision++) {
            const Finding *finding = self_test_finding(test, row, precision);
            if (finding->outcome != OUTCOME_UNTESTED)
                json_object_set_new(cells, precision_names[precision], finding_json(finding));
        }
        json_object_set_new(rows, row_name(row), cells);
    }
    return rows;
}

json_t *self_test_json(const SelfTest *test)
{
    JsonMember members[] = {
        {"passed", json_boolean(self_test_passed(test))},
        {"backend", json_string(test->backend->name)},
        {"seconds", json_number(test->seconds)},
        {"slower", *test->fallback_reason ? json_text(test->fallback_reason) : json_null()},
        {"kernels", rows_json(test, 0, ROW_FIRST_TEST_MODEL)},
        {"models", rows_json(test, ROW_FIRST_TEST_MODEL, ROW_COUNT)},
    };
    return json_members(members, COUNT_OF(members));
}
