/* The fnmatch that Windows gets, against glibc's. */
#include "base/common.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

int fnmatch(const char *pattern, const char *text, int flags);
static int (*const glibc_fnmatch)(const char *, const char *, int) = fnmatch;

/* Its flags have glibc's values. */
#define fnmatch our_fnmatch
#include "base/os/windows/posix/fnmatch.c" // NOLINT(bugprone-suspicious-include)

static const char *const pieces[] = {
    "",      "a",      "B",        ".",     "*",         "?",          "\\*",     "[a-c]",
    "[!a.]", "[]a]",   "[a-]",     "[^|)]", "@(a|b.)",   "?(a)",       "*(a|ab)", "+([a-b])",
    "!(a*)", "!(a|b)", "@(a?(b))", "(",     "@(*.|[|])", "[[:upper:]]"};
static const char *const texts[] = {"",   "a",  "b",    "A",   "B", ".",  ".a", "ab", "aB", "b.",
                                    "aa", "a*", "abab", "a.b", "]", "a-", "a|", "(a", "c/a"};

static void compare(const char *pattern, int flags)
{
    for (int i = 0; i < COUNT_OF(texts); i++)
        if (our_fnmatch(pattern, texts[i], flags) != glibc_fnmatch(pattern, texts[i], flags))
            fail_msg("%s on '%s' with flags %d", pattern, texts[i], flags);
}

static void every_pattern_of_two_pieces_agrees(void **state)
{
    (void)state;
    for (int i = 0; i < COUNT_OF(pieces) * COUNT_OF(pieces); i++) {
        char pattern[64];
        snprintf(pattern, sizeof pattern, "%s%s", pieces[i / COUNT_OF(pieces)],
                 pieces[i % COUNT_OF(pieces)]);
        compare(pattern, 0);
        compare(pattern, FNM_PERIOD);
        compare(pattern, FNM_EXTMATCH);
        compare(pattern, FNM_EXTMATCH | FNM_CASEFOLD);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_pattern_of_two_pieces_agrees)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
