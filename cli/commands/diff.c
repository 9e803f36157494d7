#include "cli/commands/command.h"
#include "cli/show/comparison.h"

static int perform(const Arguments *arguments)
{
    Comparison comparison = {0};
    Error err;
    bool compared =
        arguments->override_count == 1
            ? comparison_make(&comparison, arguments->subject, arguments->overrides[0], &err)
            : refuse(&err, "diff needs two run folders; usage: lockstep diff %s",
                     diff_command.usage);
    if (compared)
        comparison_print(&comparison, arguments->option[OPTION_JSON]);
    comparison_free(&comparison);
    return compared ? STATUS_DONE : command_fail(&err);
}

const Command diff_command = {
    .name = "diff",
    .usage = "A B [--json]",
    .summary = "Says how two runs differ, and at which step they diverge.",
    .details = "It compares settings, data, starting weights, build and hardware, and keeps what\n"
               "affects the result apart from what does not.\n\n"
               "  --json   print the comparison as JSON\n",
    .subject = "two run folders",
    .takes_files = true,
    .options = {[OPTION_JSON] = true},
    .perform = perform,
};
