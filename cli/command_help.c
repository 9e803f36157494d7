#include "cli/command.h"
#include "cli/reference.h"
#include "parallel/job.h"

void command_print_help(const Command *command)
{
    printf("usage: lockstep %s %s\n\n%s\n%s", command->name, command->usage, command->summary,
           command->details);
    if (command->takes_overrides)
        puts("\nKEY=VALUE overrides a key of the recipe, as in batch.global=256. The value is "
             "YAML.");
}

static void print_overview(void)
{
    puts("Lockstep trains a model from a YAML recipe, with the same result on any number of "
         "devices.\n\nusage: lockstep COMMAND ...\n       lockstep --version\n\nCommands:");
    for (int i = 0; commands[i]; i++)
        printf("  %-10s %s\n", commands[i]->name, commands[i]->summary);
    puts("\nA recipe's keys:");
    reference_print_topics(stdout, &recipe_section);
    puts("\n`lockstep help TOPIC` explains a command, a key such as lr.warmup, or a layer such as "
         "conv.");
}

static int perform(const Arguments *arguments)
{
    const char *topic = arguments->subject;
    Error err;
    if (arguments->option[OPTION_MARKDOWN])
        reference_print_markdown(stdout, &recipe_section);
    else if (!topic)
        print_overview();
    else if (command_find(topic))
        command_print_help(command_find(topic));
    else if (!reference_print_topic(stdout, &recipe_section, topic, &err))
        return command_fail(&err);
    /* The one name of both a command and a key. */
    if (topic && !arguments->option[OPTION_MARKDOWN] && command_find(topic) == &sweep_command) {
        putchar('\n');
        reference_print_topic(stdout, &recipe_section, topic, &err);
    }
    return STATUS_DONE;
}

const Command help_command = {
    .name = "help",
    .usage = "[TOPIC] [--markdown]",
    .summary = "Explains a command, a key of the recipe or a layer.",
    .details = "\n  --markdown   print every key of the recipe as Markdown\n",
    .options = 1U << OPTION_MARKDOWN,
    .perform = perform,
};
