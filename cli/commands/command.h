/* The commands, and the command line as they receive it. Each returns the exit status. */
#pragma once

#include "base/error.h"

#include <stdio.h>

enum { STATUS_DONE, STATUS_FAILED, STATUS_WRONG_INPUT, STATUS_SIGNALLED = 128 };

typedef enum Option {
    OPTION_OUT,
    OPTION_RESUME,
    OPTION_JSON,
    OPTION_CSV,
    OPTION_FOR,
    OPTION_GRAPH,
    OPTION_SPLIT,
    OPTION_TOP,
    OPTION_TOKENS,
    OPTION_TEMPERATURE,
    OPTION_WEIGHTS,
    OPTION_VOCAB_SIZE,
    OPTION_FIELD,
    OPTION_MARKDOWN,
    OPTION_MAN,
    OPTION_COMPLETE,
    OPTION_SELF_TEST,
    OPTION_ONLY,
    OPTION_TIMEOUT,
    OPTION_TRACE,
    OPTION_PROFILE,
    OPTION_PART,
    OPTION_LINK,
    OPTION_SECONDS,
    OPTION_STEPS,
    OPTION_HELP,
    OPTION_COUNT,
} Option;

typedef struct Arguments {
    char *const *whole;  /* as main got it, for starting ranks */
    const char *subject; /* the recipe, folder or topic */
    const char **overrides;
    int override_count;
    const char *option[OPTION_COUNT]; /* NULL if absent, "" if it takes no value */
} Arguments;

typedef struct Command {
    const char *name;
    const char *usage;
    const char *summary;
    const char *details;
    const char *subject; /* what must follow the name, if anything must: "a recipe" */
    bool takes_overrides;
    bool takes_files; /* which come among the overrides */
    unsigned options; /* a bit for each */
    int (*perform)(const Arguments *arguments);
} Command;

/* In the order of `help`. */
#define COMMANDS(X) \
    X(init)         \
    X(run)          \
    X(resume)       \
    X(plan)         \
    X(sweep)        \
    X(eval)         \
    X(predict)      \
    X(export)       \
    X(scale)        \
    X(tune)         \
    X(report)       \
    X(diff)         \
    X(verify)       \
    X(tokenizer)    \
    X(doctor)       \
    X(schema)       \
    X(help)

#define DECLARE_COMMAND(name) extern const Command name##_command;
COMMANDS(DECLARE_COMMAND)
extern const Command *const commands[]; /* ends with NULL */

/* NULL if there is none. */
const Command *command_find(const char *name);
bool command_has_option(const Command *command, Option option);
void command_print_help(const Command *command);
extern const char overrides_help[];

/* Prints the error, and gives its exit status. */
int command_fail(const Error *err);
int error_status(const Error *err);

/* The first override of any of the space-separated keys, or NULL. */
const char *arguments_override(const Arguments *arguments, const char *keys);

/* Without its dashes. */
const char *option_name(Option option);
bool option_takes_value(Option option);

/* The index in `choices` of an option's value, which is `default_text` if it is absent. */
bool option_choice(int *index, const Arguments *arguments, Option option,
                   const char *const *choices, int default_text, Error *err);

/* An option's whole number from 1 to `most`, or its number from 0. If it is absent, the value
 * stays. */
bool option_count(int64_t *count, const Arguments *arguments, Option option, int64_t most,
                  Error *err);
bool option_amount(double *amount, const Arguments *arguments, Option option, Error *err);
