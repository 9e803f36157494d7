#include "cli/help/completion.h"
#include "base/os/extensions.h"
#include "cli/commands/command.h"
#include "cli/help/catalog.h"
#include "cli/recipe/recipe.h"
#include "cli/recipe/shipped.h"
#include "train/job/job.h"

#include <ctype.h>
#include <string.h>

/* A command line up to the cursor. */
typedef struct Typed {
    Arena *arena;
    const Command *command;
    const char *option; /* the one whose value `word` is, if any */
    bool has_subject;
    const char *word;
} Typed;

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static void offer(const Typed *typed, const char *before, const char *word, const char *after)
{
    const char *whole = arena_format(typed->arena, "%s%s%s", before, word, after);
    if (starts_with(whole, typed->word))
        puts(whole);
}

static void offer_commands(const Typed *typed)
{
    for (int i = 0; commands[i]; i++)
        offer(typed, "", commands[i]->name, "");
}

static void offer_options(const Typed *typed)
{
    for (Option option = 0; option < OPTION_COUNT; option++)
        if (command_has_option(typed->command, option))
            offer(typed, "--", option_name(option), "");
}

/* In a usage line, what is not in capitals stands for itself: "--weights final|best". */
static void offer_from_usage(const Typed *typed, const char *lead)
{
    const Command *command = typed->command;
    const char *usage = arena_format(typed->arena, "lockstep %s %s", command->name, command->usage);
    lead = arena_format(typed->arena, "%s ", lead);
    while ((usage = strstr(usage, lead))) {
        usage += strlen(lead);
        char *rest = arena_format(typed->arena, "%.*s", (int)strcspn(usage, " ]\n"), usage);
        while (rest && islower((unsigned char)*rest))
            offer(typed, "", string_split(&rest, "|"), "");
    }
}

static void offer_values(const Typed *typed, const char *key, const Field *field)
{
    for (const char *const *choice = field->choices; choice && *choice; choice++)
        offer(typed, key, *choice, "");
    if (field->word)
        offer(typed, key, field->word, "");
    if (field->type == &field_boolean) {
        offer(typed, key, "true", "");
        offer(typed, key, "false", "");
    }
}

/* One level at a time: "lr.", then "lr.schedule=", then its values. A topic has no "=". */
static void offer_keys(const Typed *typed, const Section *section, const char *path, bool as_topic)
{
    for (int i = 0; i < section->field_count; i++) {
        const Field *field = &section->fields[i];
        const char *key = arena_format(typed->arena, "%s%s", path, field->key);
        const char *within = arena_format(typed->arena, "%s.", key);
        const char *stated = arena_format(typed->arena, "%s=", key);
        bool is_section = field->type == &field_section;
        if (is_section && starts_with(typed->word, within))
            offer_keys(typed, field->section, within, as_topic);
        else if (as_topic)
            offer(typed, "", key, "");
        else if (starts_with(typed->word, stated))
            offer_values(typed, stated, field);
        else if (strcmp(key, recipe_extends.key) != 0)
            offer(typed, "", is_section ? within : stated, "");
    }
}

static void offer_topics(const Typed *typed, const Catalog *catalog)
{
    offer_commands(typed);
    offer_keys(typed, catalog->tables[0].section, "", true);
    for (const Table *table = catalog->tables; table < catalog->tables + catalog->count; table++)
        if (table->list)
            offer(typed, "", table->path, "");
}

static void offer_recipes(const Typed *typed)
{
    Shipped shipped;
    if (shipped_read(&shipped, typed->arena, &(Error){0}))
        for (int i = 0; i < shipped.count; i++)
            offer(typed, "", shipped.names[i], "");
}

static void offer_arguments(const Typed *typed, const Catalog *catalog)
{
    const Command *command = typed->command;
    if (typed->option)
        offer_from_usage(typed, typed->option);
    else if (*typed->word == '-')
        offer_options(typed);
    else if (!typed->has_subject && command == &help_command)
        offer_topics(typed, catalog);
    else if (!typed->has_subject && command == &init_command)
        offer_recipes(typed);
    else if (!typed->has_subject)
        offer_from_usage(typed, arena_format(typed->arena, "lockstep %s", command->name));
    else if (command->takes_overrides && !command->takes_files)
        offer_keys(typed, catalog->tables[0].section, "", false);
}

static bool awaits_value(const char *word)
{
    for (Option option = 0; option < OPTION_COUNT; option++)
        if (starts_with(word, "--") && strcmp(word + 2, option_name(option)) == 0)
            return option_takes_value(option);
    return false;
}

/* Cuts the first word from `rest`, which is NULL after the last. Quotes and backslashes stay. */
static char *next_word(char **rest)
{
    char *word = *rest + strspn(*rest, " \t");
    char *end = word;
    for (char quote = 0; *end && (quote || !isblank((unsigned char)*end)); end++) {
        if (*end == '\\' && quote != '\'' && end[1])
            end++;
        else if (*end == quote)
            quote = 0;
        else if (!quote && strchr("'\"", *end))
            quote = *end;
    }
    *rest = *end ? end + 1 : NULL;
    *end = '\0';
    return word;
}

void suggest_words(const char *line)
{
    ScopedCatalog catalog = catalog_new(&recipe_section);
    Typed typed = {.arena = &catalog.arena};
    char *rest = arena_format(typed.arena, "%s", line);
    int place = 0;
    for (; typed.word = next_word(&rest), rest; place++) {
        if (place == 1)
            typed.command = command_find(typed.word);
        else if (place > 1 && !typed.option && *typed.word != '-')
            typed.has_subject = true;
        typed.option = awaits_value(typed.word) ? typed.word : NULL;
    }
    if (typed.command) {
        offer_arguments(&typed, &catalog);
    } else if (place == 1 && *typed.word == '-') {
        offer(&typed, "--", "help", "");
        offer(&typed, "--", "version", "");
    } else if (place == 1) {
        offer_commands(&typed);
    }
}
