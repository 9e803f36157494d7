/* cmocka, for files that also see the project's own fail(). */
#pragma once

#include "base/error.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#undef fail
#include <cmocka.h>

/* cmocka's failure jumps away without declaring so; abort() tells the compiler. */
#define FAIL(...)              \
    do {                       \
        fail_msg(__VA_ARGS__); \
        abort();               \
    } while (0)

/* For a fallible call that is passed `&err`. */
#define MUST(call)                   \
    do {                             \
        Error err = {0};             \
        if (!(call))                 \
            FAIL("%s", err.message); \
    } while (0)
