/* The regular expressions of the pre-tokenizers Split and Digits. */
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "base/os/files.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

/* Llama 3's and Qwen2's patterns differ only in how many digits a word has. */
#define PATTERN_WITH(digits)                                             \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|" digits \
    "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define PATTERN_LLAMA3 PATTERN_WITH("\\p{N}{1,3}")
#define PATTERN_QWEN2 PATTERN_WITH("\\p{N}")
#define PATTERN_DIGIT "\\p{N}"
#define PATTERN_NUMBER "\\p{N}+"

/* What is known of a pattern. Those that are known take linear time. */
typedef enum PatternKind {
    PATTERN_UNKNOWN,
    PATTERN_OF_DIGITS, /* it matches nothing else */
    PATTERN_OF_LINES,  /* a match ends after the last line break of any run of white space */
} PatternKind;

typedef struct Pattern {
    const char *source;
    PatternKind kind;
    pcre2_code *code;
} Pattern;

/* The source is in the syntax of Oniguruma, which the `tokenizers` package uses. Whatever PCRE2
 * would read otherwise is refused. Free the pattern even after a failure. */
bool pattern_compile(Pattern *pattern, Arena *arena, const char *source, Error *err);
void pattern_free(Pattern *pattern);

/* One thread's working memory. */
typedef struct Matcher Matcher;

Matcher *matcher_new(void);
/* Limits the work of the searches that follow, in proportion to the size of their text. */
void matcher_allow(Matcher *matcher, size_t bytes);
/* The first match from byte `from` of well-formed text. Where there is none, it is empty and lies
 * at the text's end. */
bool matcher_find(Bytes *match, Matcher *matcher, const Pattern *pattern, Bytes text, size_t from,
                  Error *err);
/* May be called with NULL. */
void matcher_free(Matcher *matcher);
