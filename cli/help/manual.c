#include "cli/help/manual.h"
#include "base/os/extensions.h"
#include "cli/commands/command.h"
#include "cli/help/catalog.h"
#include "cli/help/reference.h"
#include "train/job/job.h"

#include <limits.h>
#include <string.h>

/* One line of roff, in which `code` is bold and no character is taken for a request or is
 * typeset as another. */
static void print_line(const char *text)
{
    bool bold = false;
    fputs("\\&", stdout);
    for (; *text; text++) {
        static const char *const escapes[UCHAR_MAX + 1] = {
            ['\\'] = "\\e", ['-'] = "\\-", ['\''] = "\\(aq", ['~'] = "\\(ti", ['^'] = "\\(ha"};
        const char *escape = escapes[(unsigned char)*text];
        if (*text == '`')
            fputs((bold = !bold) ? "\\fB" : "\\fP", stdout);
        else if (escape)
            fputs(escape, stdout);
        else
            putchar(*text);
    }
    putchar('\n');
}

static void print_entry(Arena *arena, const char *term, const char *meaning)
{
    puts(".TP");
    print_line(arena_format(arena, "`%s`", term));
    print_line(meaning);
}

/* Blank lines part the paragraphs, and an option's line is "  --out DIR   meaning". */
static void print_details(Arena *arena, const char *details)
{
    char *rest = arena_format(arena, "%s", details);
    for (char *line; (line = string_split(&rest, "\n")) && rest;) {
        char *gap = strncmp(line, "  --", 4) == 0 ? strstr(line + 2, "  ") : NULL;
        if (gap) {
            *gap++ = '\0';
            print_entry(arena, line + 2, gap + strspn(gap, " "));
        } else if (*line) {
            print_line(line + strspn(line, " "));
        } else if (*rest != ' ') {
            puts(".PP");
        }
    }
}

static void print_command(Arena *arena, const Command *command)
{
    printf(".SS %s\n", command->name);
    char *rest = arena_format(arena, "lockstep %s %s", command->name, command->usage);
    for (char *line; (line = string_split(&rest, "\n"));) {
        print_line(arena_format(arena, "`%s`", line + strspn(line, " ")));
        puts(rest ? ".br" : ".PP");
    }
    print_line(command->summary);
    print_details(arena, command->details);
}

static void print_table(Arena *arena, const Table *table)
{
    const Section *section = table->section;
    if (*table->path)
        printf(".SS \"%s%s%s\"\n", table->path, table->list ? ", in " : "",
               table->list ? table->list : "");
    if (section->help)
        print_line(section->help);
    for (int i = 0; i < section->field_count; i++) {
        const Field *field = &section->fields[i];
        print_entry(arena, key_path(arena, table->path, field->key),
                    reference_meaning(arena, field));
        puts(".br");
        print_line(reference_facts(arena, section, field));
    }
}

void manual_print(void)
{
    ScopedCatalog catalog = catalog_new(&recipe_section);
    Arena *arena = &catalog.arena;
    puts(".TH LOCKSTEP 1 \"\" \"Lockstep " LOCKSTEP_VERSION "\"\n.nh\n.ad l\n"
         ".SH NAME\nlockstep \\- " LOCKSTEP_SUMMARY "\n.SH SYNOPSIS");
    print_line("`lockstep` COMMAND ...");
    puts(".br");
    print_line("`lockstep --version`");
    puts(".SH DESCRIPTION");
    print_line("`lockstep init` lists the shipped recipes, `lockstep init NAME` copies one, and "
               "`lockstep run NAME.yaml` trains it.");
    print_line(overrides_help);

    puts(".SH COMMANDS");
    for (int i = 0; commands[i]; i++)
        print_command(arena, commands[i]);
    puts(".SH RECIPE KEYS");
    for (int i = 0; i < catalog.count; i++)
        print_table(arena, &catalog.tables[i]);

    puts(".SH EXIT STATUS");
    print_entry(arena, "0", "Done.");
    print_entry(arena, "1", "The run failed or diverged.");
    print_entry(arena, "2", "The command line, recipe or data is wrong.");
    print_entry(arena, "128 + N", "Stopped by signal N.");
    puts(".SH FILES\nUnder the prefix of the installation, such as /usr:");
    print_entry(arena, "share/lockstep/recipes", "The shipped recipes, and their JSON Schema.");
    print_entry(arena, "share/doc/lockstep", "The rest of the manual, from README.md on.");
}
