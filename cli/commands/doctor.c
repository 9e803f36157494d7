#include "base/words.h"
#include "cli/commands/command.h"
#include "cli/doctor/machine.h"
#include "cli/doctor/self_test.h"
#include "cli/show/output.h"

enum { USUAL_TIMEOUT = 60, LONGEST_TIMEOUT = 24 * 3600 };

static bool check_arguments(int64_t *timeout, const Arguments *arguments, Error *err)
{
    if (arguments->subject)
        return refuse(err, "unexpected %s; usage: lockstep doctor %s",
                      word_quoted(arguments->subject).text, doctor_command.usage);
    if (arguments->option[OPTION_ONLY] && !arguments->option[OPTION_SELF_TEST])
        return refuse(err, "--only chooses rows of the self-test; add --self-test");
    return option_count(timeout, arguments, OPTION_TIMEOUT, LONGEST_TIMEOUT, err);
}

static int perform(const Arguments *arguments)
{
    int64_t timeout = USUAL_TIMEOUT;
    Machine *machine;
    SelfTest *test = NULL;
    Error err;
    if (!check_arguments(&timeout, arguments, &err) ||
        !machine_examine(&machine, (double)timeout, &err) ||
        (arguments->option[OPTION_SELF_TEST] &&
         !self_test_new(&test, &machine->gpus, arguments->option[OPTION_ONLY], &err)))
        return command_fail(&err);

    bool as_json = arguments->option[OPTION_JSON];
    if (!as_json)
        machine_print(machine);
    if (test && !as_json) {
        self_test_print_heading(test);
        test->on_progress = self_test_print_progress;
    }
    if (test)
        self_test_run(test, (double)timeout);
    if (as_json) {
        json_t *report = machine_json(machine);
        if (test)
            json_object_set_new(report, "self_test", self_test_json(test));
        output_json(report);
    } else if (test) {
        self_test_print_end(test);
    }
    return machine->is_amiss || (test && !self_test_passed(test)) ? STATUS_FAILED : STATUS_DONE;
}

const Command doctor_command = {
    .name = "doctor",
    .usage = "[--self-test [--only PATTERN]] [--timeout SECONDS] [--json]",
    .summary = "Lists the devices and libraries, and what is missing; can test them.",
    .details =
        "The exit status is 1 if a GPU is present but unusable, or if the self-test fails.\n\n"
        "  --self-test         check every kernel and family on the first GPU, or else the CPU\n"
        "  --only PATTERN      its rows to run, such as 'conv*' or gpt2/bf16\n"
        "  --timeout SECONDS   after which one call counts as hung; by default, 60\n"
        "  --json              print it all as JSON\n",
    .options = {[OPTION_SELF_TEST] = true,
                [OPTION_ONLY] = true,
                [OPTION_TIMEOUT] = true,
                [OPTION_JSON] = true},
    .perform = perform,
};
