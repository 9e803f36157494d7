#include "cli/commands/command.h"
#include "cli/help/reference.h"
#include "cli/show/output.h"
#include "train/job/job.h"

static int perform(const Arguments *arguments)
{
    (void)arguments;
    output_json(reference_schema(&recipe_section));
    return STATUS_DONE;
}

const Command schema_command = {
    .name = "schema",
    .usage = "",
    .summary = "Prints the JSON Schema of recipes, for editors.",
    .details = "",
    .perform = perform,
};
