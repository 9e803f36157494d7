/* A fallible function returns bool and takes an Error last. Callers add context; cli prints. */
#pragma once

#include "base/common.h"

typedef enum ErrorKind {
    ERROR_RUN,    /* the machine or a library failed */
    ERROR_INPUT,  /* the command line, recipe or data is wrong */
    ERROR_MEMORY, /* a device or the host has too little memory */
} ErrorKind;

typedef struct Error {
    ErrorKind kind;
    char message[2048];
} Error;

void error_set(Error *err, ErrorKind kind, const char *format, ...) PRINTF_LIKE(3);

/* Puts "context: " before the message. */
void error_prefix(Error *err, const char *format, ...) PRINTF_LIKE(2);

/* Puts "; remedy" after the message. */
void error_append(Error *err, const char *format, ...) PRINTF_LIKE(2);

/* Prints "lockstep: message" to standard error, with no lock and no allocation. If ERROR_PIPE is in
 * the environment, the Error itself also goes to the descriptor that it names: that is how the
 * parent of a trial learns why it failed. */
#define ERROR_PIPE "LOCKSTEP_ERROR_PIPE"
void error_report(const Error *err);

/* Macros, so that static analysis sees that the result is false. */
#define fail(err, ...) (error_set(err, ERROR_RUN, __VA_ARGS__), false)
#define refuse(err, ...) (error_set(err, ERROR_INPUT, __VA_ARGS__), false)
#define fail_memory(err, ...) (error_set(err, ERROR_MEMORY, __VA_ARGS__), false)
#define fail_remedy(err, ...) (error_append(err, __VA_ARGS__), false)
#define fail_within(err, ...) (error_prefix(err, __VA_ARGS__), false)
