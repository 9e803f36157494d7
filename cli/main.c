#include "base/config/numeral.h"
#include "base/memory.h"
#include "base/os/extensions.h"
#include "base/os/process.h"
#include "base/words.h"
#include "cli/commands/command.h"
#include "cli/measure/worker.h"
#include "cli/run/session.h"
#include "cli/show/download.h"

#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#define ADDRESS(name) &name##_command,
const Command *const commands[] = {COMMANDS(ADDRESS) NULL};

/* Past any character that getopt may return. */
enum { FIRST_OPTION = 256 };

#define GETOPT_ROW(id, name, takes_value) [id] = {name, takes_value, NULL, FIRST_OPTION + (id)},
static const struct option options[OPTION_COUNT + 1] = {OPTIONS(GETOPT_ROW)};

const Command *command_find(const char *name)
{
    for (int i = 0; commands[i]; i++)
        if (strcmp(commands[i]->name, name) == 0)
            return commands[i];
    return NULL;
}

bool command_has_option(const Command *command, Option option)
{
    return option == OPTION_HELP || command->options[option];
}

int error_status(const Error *err)
{
    return err->kind == ERROR_INPUT ? STATUS_WRONG_INPUT : STATUS_FAILED;
}

int command_fail(const Error *err)
{
    error_report(err);
    return error_status(err);
}

const char *arguments_override(const Arguments *arguments, const char *keys)
{
    for (int i = 0; i < arguments->override_count; i++) {
        const char *word = arguments->overrides[i];
        ShortText key = short_text("%.*s", (int)strcspn(word, "="), word);
        if (words_include(keys, key.text))
            return word;
    }
    return NULL;
}

const char *option_name(Option option)
{
    return options[option].name;
}

bool option_takes_value(Option option)
{
    return options[option].has_arg;
}

bool option_choice(int *index, const Arguments *arguments, Option option,
                   const char *const *choices, int default_index, Error *err)
{
    const char *value =
        arguments->option[option] ? arguments->option[option] : choices[default_index];
    *index = words_find(choices, value);
    if (*index >= 0)
        return true;
    return word_refuse(err, value, choices, "--%s: %s is not a choice", options[option].name,
                       word_quoted(value).text);
}

bool option_count(int64_t *count, const Arguments *arguments, Option option, int64_t most,
                  Error *err)
{
    const char *value = arguments->option[option];
    Numeral number = {.integer = *count};
    if (value && (!numeral_parse(&number, value) || !number.exact || number.integer < 1 ||
                  number.integer > most))
        return refuse(err, "--%s: expected a whole number from 1 to %" PRId64 ", not %s",
                      options[option].name, most, word_quoted(value).text);
    *count = number.integer;
    return true;
}

bool option_amount(double *amount, const Arguments *arguments, Option option, Error *err)
{
    const char *value = arguments->option[option];
    Numeral number = {.value = *amount};
    if (value && (!numeral_parse(&number, value) || !number.in_range || number.value < 0))
        return refuse(err, "--%s: expected a number of at least 0, not %s", options[option].name,
                      word_quoted(value).text);
    *amount = number.value;
    return true;
}

static bool take_word(Arguments *arguments, const Command *command, const char *word, Error *err)
{
    if (!arguments->subject && command != &schema_command)
        arguments->subject = word;
    else if (command->takes_overrides || command->takes_files)
        arguments->overrides[arguments->override_count++] = word;
    else
        return refuse(err, "unexpected %s", word_quoted(word).text);
    return true;
}

static bool take_option(Arguments *arguments, const Command *command, Option option, Error *err)
{
    if (!command_has_option(command, option))
        return refuse(err, "%s has no option --%s", command->name, options[option].name);
    if (options[option].has_arg && !*optarg)
        return refuse(err, "--%s needs a value", options[option].name);
    arguments->option[option] = options[option].has_arg ? optarg : "";
    return true;
}

static bool refuse_option(const Command *command, const char *word, Error *err)
{
    const char *names[OPTION_COUNT + 1] = {0};
    int count = 0;
    for (Option option = 0; option < OPTION_COUNT; option++)
        if (command_has_option(command, option))
            names[count++] = options[option].name;
    const char *name = word + strspn(word, "-");
    const char *nearest =
        nearest_word(short_text("%.*s", (int)strcspn(name, "="), name).text, names);
    error_set(err, ERROR_INPUT, "unknown option %s", word_quoted(word).text);
    if (nearest)
        error_append(err, "the nearest is --%s", nearest);
    else if (command->takes_overrides)
        error_append(err, "a recipe's key has no dashes, as in lr.base=0.01");
    return false;
}

static bool parse(Arguments *arguments, const Command *command, int count, char **words, Error *err)
{
    optind = 0; /* starts getopt anew, for a worker's next command */
    /* "-" gives other words in their order, as code 1; ":" tells a missing value apart. */
    for (int code; (code = getopt_long(count, words, "-:h", options, NULL)) != -1;) {
        if (code == ':')
            return refuse(err, "%s needs a value", words[optind - 1]);
        if (code == '?' && optopt && optopt < FIRST_OPTION)
            return refuse(err, "unknown option -%c", optopt);
        if (code == '?')
            return refuse_option(command, words[optind - 1], err);
        Option option = code == 'h' ? OPTION_HELP : code - FIRST_OPTION;
        if (code == 1 ? !take_word(arguments, command, optarg, err)
                      : !take_option(arguments, command, option, err))
            return false;
    }
    for (; optind < count; optind++)
        if (!take_word(arguments, command, words[optind], err))
            return false;
    return arguments->subject || !command->subject || arguments->option[OPTION_HELP] ||
           refuse(err, "%s needs %s", command->name, command->subject);
}

/* The command that other tools call so; or NULL. */
static const char *command_known_as(const char *name)
{
    static const struct {
        const char *command, *known_as;
    } habits[] = {{"run", "train fit finetune"},
                  {"eval", "test validate score"},
                  {"predict", "infer generate chat classify"}};
    for (int i = 0; i < COUNT_OF(habits); i++)
        if (words_include(habits[i].known_as, name))
            return habits[i].command;
    return NULL;
}

static int refuse_command(Arena *arena, const char *name)
{
    const char **names = ARENA_NEW(arena, const char *, COUNT_OF(commands));
    for (int i = 0; commands[i]; i++)
        names[i] = commands[i]->name;
    Error err;
    error_set(&err, ERROR_INPUT, "unknown command %s", word_quoted(name).text);
    if (glob_matches("*.y?(a)ml", name))
        error_append(&err, "a command comes before the recipe, as in `lockstep run %s`", name);
    else if (command_known_as(name))
        error_append(&err, "did you mean %s?", command_known_as(name));
    else
        words_suggest(&err, name, names);
    return session_refuse(&err);
}

static int dispatch(Arena *arena, int count, char **words, KeptData *kept_data)
{
    Arguments arguments = {words, .overrides = ARENA_NEW(arena, const char *, count),
                           .kept_data = kept_data};
    if (count < 2 || strcmp(words[1], "--help") == 0 || strcmp(words[1], "-h") == 0) {
        help_command.perform(&arguments);
        return count < 2 ? STATUS_WRONG_INPUT : STATUS_DONE;
    }
    if (strcmp(words[1], "--version") == 0) {
        puts("lockstep " LOCKSTEP_VERSION);
        return STATUS_DONE;
    }
    const Command *command = command_find(words[1]);
    if (!command)
        return refuse_command(arena, words[1]);
    Error err;
    if (!parse(&arguments, command, count - 1, words + 1, &err)) {
        error_append(&err, "usage: lockstep %s %s", command->name, command->usage);
        return session_refuse(&err);
    }
    if (arguments.option[OPTION_HELP]) {
        command_print_help(command);
        return STATUS_DONE;
    }
    if (command->perform)
        return command->perform(&arguments);
    return command->act(arena, &arguments, &err) ? STATUS_DONE : command_fail(&err);
}

static int run_command_line(int count, char **words, KeptData *kept_data)
{
    ScratchArena arena = {0};
    int status = dispatch(&arena, count, words, kept_data);
    errno = EIO; /* for a write that failed earlier */
    if ((fflush(stdout) != 0 || ferror(stdout)) && status == STATUS_DONE) {
        Error err;
        error_set(&err, ERROR_RUN, "cannot write the output: %s", strerror(errno));
        return command_fail(&err);
    }
    return status;
}

int main(int count, char **words)
{
    json_set_alloc_funcs(memory_require, free);
    hub_observe_downloads(download_show);
    process_begin();
    if (count == 3 && strcmp(words[1], WORKER_WORD) == 0)
        return worker_serve(words[2], run_command_line);
    return run_command_line(count, words, NULL);
}
