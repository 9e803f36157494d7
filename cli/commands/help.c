#include "cli/commands/command.h"
#include "cli/help/completion.h"
#include "cli/help/manual.h"
#include "cli/help/markdown.h"
#include "cli/help/reference.h"
#include "train/job/job.h"

const char overrides_help[] =
    "KEY=VALUE overrides a key of the recipe, as in batch.global=256. The value is YAML.";

void command_print_help(const Command *command)
{
    printf("usage: lockstep %s %s\n\n%s\n%s", command->name, command->usage, command->summary,
           command->details);
    if (command->takes_overrides)
        printf("\n%s\n", overrides_help);
}

static void print_overview(void)
{
    puts("Lockstep " LOCKSTEP_SUMMARY
         ".\n\nusage: lockstep COMMAND ...\n       lockstep --version\n\nCommands:");
    for (int i = 0; commands[i]; i++)
        printf("  %-10s %s\n", commands[i]->name, commands[i]->summary);
    puts("\nA recipe's keys:");
    reference_print_topics(stdout, &recipe_section);
    puts("\n`lockstep help TOPIC` explains a command, a key such as lr.warmup, or a layer such as "
         "conv.");
}

static int explain(const char *topic)
{
    const Command *command = command_find(topic);
    if (command)
        command_print_help(command);
    /* The one name of both a command and a key. */
    if (command == &sweep_command)
        putchar('\n');
    else if (command)
        return STATUS_DONE;
    Error err;
    return reference_print_topic(stdout, &recipe_section, topic, &err) ? STATUS_DONE
                                                                       : command_fail(&err);
}

static int perform(const Arguments *arguments)
{
    if (arguments->option[OPTION_MARKDOWN])
        markdown_print(&recipe_section);
    else if (arguments->option[OPTION_MAN])
        manual_print();
    else if (arguments->option[OPTION_COMPLETE])
        suggest_words(arguments->option[OPTION_COMPLETE]);
    else if (!arguments->subject)
        print_overview();
    else
        return explain(arguments->subject);
    return STATUS_DONE;
}

const Command help_command = {
    .name = "help",
    .usage = "[TOPIC | --markdown | --man | --complete LINE]",
    .summary = "Explains a command, a key of the recipe or a layer.",
    .details = "\n"
               "  --markdown        print every key of the recipe as Markdown\n"
               "  --man             print the manual page, as roff\n"
               "  --complete LINE   print what the last word of a command line may become\n",
    .options = {[OPTION_MARKDOWN] = true, [OPTION_MAN] = true, [OPTION_COMPLETE] = true},
    .perform = perform,
};
