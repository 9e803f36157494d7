/* The commands, and the command line as they receive it. Each returns the exit status. */
#pragma once

#include "base/arena.h"
#include "base/error.h"

#include <stdio.h>

enum { STATUS_DONE, STATUS_FAILED, STATUS_WRONG_INPUT, STATUS_SIGNALLED = 128 };

/* Every command's options: the identifier, the name, and whether it takes a value. */
#define OPTIONS(X)                             \
    X(OPTION_OUT, "out", true)                 \
    X(OPTION_RESUME, "resume", false)          \
    X(OPTION_JSON, "json", false)              \
    X(OPTION_CSV, "csv", false)                \
    X(OPTION_FOR, "for", true)                 \
    X(OPTION_GRAPH, "graph", false)            \
    X(OPTION_SPLIT, "split", true)             \
    X(OPTION_PREDICTIONS, "predictions", true) \
    X(OPTION_TOP, "top", true)                 \
    X(OPTION_TOKENS, "tokens", true)           \
    X(OPTION_TEMPERATURE, "temperature", true) \
    X(OPTION_TOP_K, "top-k", true)             \
    X(OPTION_TOP_P, "top-p", true)             \
    X(OPTION_SYSTEM, "system", true)           \
    X(OPTION_RAW, "raw", false)                \
    X(OPTION_WEIGHTS, "weights", true)         \
    X(OPTION_VOCAB_SIZE, "vocab-size", true)   \
    X(OPTION_FIELD, "field", true)             \
    X(OPTION_MARKDOWN, "markdown", false)      \
    X(OPTION_MAN, "man", false)                \
    X(OPTION_COMPLETE, "complete", true)       \
    X(OPTION_SELF_TEST, "self-test", false)    \
    X(OPTION_ONLY, "only", true)               \
    X(OPTION_TIMEOUT, "timeout", true)         \
    X(OPTION_TRACE, "trace", false)            \
    X(OPTION_PROFILE, "profile", false)        \
    X(OPTION_PART, "part", true)               \
    X(OPTION_LINK, "link", true)               \
    X(OPTION_SECONDS, "seconds", true)         \
    X(OPTION_BUDGET, "budget", true)           \
    X(OPTION_STEPS, "steps", true)             \
    X(OPTION_HELP, "help", false)

#define OPTION_ID(id, name, takes_value) id,
typedef enum Option { OPTIONS(OPTION_ID) OPTION_COUNT } Option;

typedef struct Arguments {
    char *const *whole;  /* as main got it, for starting ranks */
    const char *subject; /* the recipe, folder or topic */
    const char **overrides;
    int override_count;
    const char *option[OPTION_COUNT]; /* NULL if absent, "" if it takes no value */
    struct KeptData *kept_data;       /* a sweep worker's (session.h); otherwise NULL */
} Arguments;

typedef struct Command {
    const char *name;
    const char *usage;
    const char *summary;
    const char *details;
    const char *subject; /* what must follow the name, if anything must: "a recipe" */
    bool takes_overrides;
    bool takes_files; /* which come among the overrides */
    bool options[OPTION_COUNT];
    /* It has one of these. The first is for a command that only succeeds or fails. */
    bool (*act)(Arena *arena, const Arguments *arguments, Error *err);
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
    X(cache)        \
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

/* The index in `choices` of an option's value, which is `default_index` if it is absent. */
bool option_choice(int *index, const Arguments *arguments, Option option,
                   const char *const *choices, int default_index, Error *err);

/* An option's whole number from 1 to `most`, or its number from 0. If it is absent, the value
 * stays. */
bool option_count(int64_t *count, const Arguments *arguments, Option option, int64_t most,
                  Error *err);
bool option_amount(double *amount, const Arguments *arguments, Option option, Error *err);
