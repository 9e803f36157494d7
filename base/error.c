#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void extend(Error *err, const char *separator, const char *text)
{
    size_t length = strlen(err->message);
    int room = (int)(sizeof err->message - length);
    if (snprintf(err->message + length, room, "%s%s", separator, text) >= room)
        memset(err->message + sizeof err->message - 4, '.', 3);
}

void error_set(Error *err, ErrorKind kind, const char *format, ...)
{
    /* Through a copy, so that the old message may be an argument. */
    Error fresh = {.kind = kind};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fresh.message, sizeof fresh.message, format, arguments);
    va_end(arguments);
    *err = fresh;
}

void error_prefix(Error *err, const char *format, ...)
{
    Error cause = *err;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(err->message, sizeof err->message, format, arguments);
    va_end(arguments);
    extend(err, ": ", cause.message);
}

void error_append(Error *err, const char *format, ...)
{
    char remedy[sizeof err->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(remedy, sizeof remedy, format, arguments);
    va_end(arguments);
    extend(err, "; ", remedy);
}

void error_report(const Error *err)
{
    char line[sizeof err->message + 16];
    int length = snprintf(line, sizeof line, "lockstep: %s\n", err->message);
    ssize_t written = write(STDERR_FILENO, line, length);
    (void)written;
    /* An Error is smaller than PIPE_BUF, so those of several ranks do not interleave. */
    const char *descriptor = getenv(ERROR_PIPE);
    if (descriptor)
        written = write((int)strtol(descriptor, NULL, 10), err, sizeof *err);
    (void)written;
}
