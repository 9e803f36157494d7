#include "data/tokenizer/pattern.h"

#include "base/magic.h"
#include "base/memory.h"
#include "base/words.h"
#include "data/text/utf8.h"

#include <stdlib.h>
#include <string.h>

enum { PATTERN_MAX_BYTES = 8192, STEPS_PER_BYTE = 500 };

/* One piece of the syntax that means the same in Oniguruma and PCRE2, once \s is spelled out.
 * Counts have two digits, since the limit on steps does not see a repeat that fails. */
#define ESCAPE "\\\\(?:[sdDrntf ]|[!-/:-@[-`{-~]|x\\{[[:xdigit:]]+\\}|[pP]\\{[CLMNPSZ][a-z]?\\})"
static const char class_syntax[] = ESCAPE "|&(?!&)|[^\\\\[&]";
static const char outer_syntax[] =
    ESCAPE "|\\\\S|\\[\\^?+(?!\\])|\\{\\d\\d?(?:,\\d?\\d?)?\\}(?![+?])|\\(\\?i:[][a-zA-Z'|]*\\)"
           "|\\((?:\\?(?:[:=!>]|<[=!])|(?![?*]))|[^\\\\[({]";

struct Matcher {
    pcre2_match_data *match;
    pcre2_match_context *context;
    int64_t steps_left, position;
};

typedef struct PcreMessage {
    PCRE2_UCHAR text[256];
} PcreMessage;

static PcreMessage message_of(int code)
{
    PcreMessage message = {0};
    pcre2_get_error_message(code, message.text, sizeof message.text);
    return message;
}

static bool compile(pcre2_code **code, const char *source, uint32_t options, Error *err)
{
    int cause;
    *code = pcre2_compile((PCRE2_SPTR)source, PCRE2_ZERO_TERMINATED, options, &cause,
                          &(PCRE2_SIZE){0}, NULL);
    return *code || refuse(err, "its pattern does not compile: %s", message_of(cause).text);
}

/* Appends the pattern as PCRE2 needs it to `out`. `syntax` is that outside a class, and within. */
static bool translate(char *out, const char *source, const Pattern syntax[2], Matcher *matcher,
                      Error *err)
{
    Bytes text = {source, strlen(source)}, piece;
    bool is_in_class = false;
    out += strlen(out);
    for (size_t at = 0; at < text.size; at += piece.size) {
        if (!matcher_find(&piece, matcher, &syntax[is_in_class], text, at, err))
            return false;
        if (!piece.size)
            return refuse(err, "the syntax of its pattern at %s is not implemented",
                          word_quoted(source + at).text);
        const char *spelled = NULL;
        if (bytes_start_with(piece, "\\s"))
            spelled = is_in_class ? UTF8_SPACES : "[" UTF8_SPACES "]";
        if (bytes_start_with(piece, "\\S"))
            spelled = "[^" UTF8_SPACES "]";
        Bytes written = spelled ? (Bytes){spelled, strlen(spelled)} : piece;
        memcpy(out, written.data, written.size);
        out += written.size;
        is_in_class = is_in_class ? source[at] != ']' : source[at] == '[';
    }
    return true;
}

static bool compile_translated(Pattern *pattern, Error *err)
{
    ScratchArena arena = {0};
    static const char start[] = "(*LF)";
    char *translated =
        ARENA_NEW(&arena, char, sizeof start + strlen(pattern->source) * sizeof UTF8_SPACES);
    memcpy(translated, start, sizeof start);
    Pattern syntax[2] = {0};
    Matcher *matcher = matcher_new();
    bool is_sound = compile(&syntax[0].code, outer_syntax, PCRE2_UTF | PCRE2_ANCHORED, err) &&
                    compile(&syntax[1].code, class_syntax, PCRE2_UTF | PCRE2_ANCHORED, err) &&
                    translate(translated, pattern->source, syntax, matcher, err);
    matcher_free(matcher);
    pattern_free(&syntax[0]);
    pattern_free(&syntax[1]);
    uint32_t counting = pattern->kind == PATTERN_UNKNOWN ? PCRE2_AUTO_CALLOUT : 0;
    return is_sound && compile(&pattern->code, translated,
                               PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | counting, err);
}

static PatternKind kind_of(const char *source)
{
    if (strcmp(source, PATTERN_LLAMA3) == 0 || strcmp(source, PATTERN_QWEN2) == 0)
        return PATTERN_OF_LINES;
    if (strcmp(source, PATTERN_DIGIT) == 0 || strcmp(source, PATTERN_NUMBER) == 0)
        return PATTERN_OF_DIGITS;
    return PATTERN_UNKNOWN;
}

bool pattern_compile(Pattern *pattern, Arena *arena, const char *source, Error *err)
{
    if (strlen(source) > PATTERN_MAX_BYTES)
        return refuse(err, "its pattern is longer than the limit of %d bytes", PATTERN_MAX_BYTES);
    *pattern = (Pattern){arena_format(arena, "%s", source), kind_of(source), NULL};
    if (!compile_translated(pattern, err))
        return false;
    uint32_t may_be_empty;
    pcre2_pattern_info(pattern->code, PCRE2_INFO_MATCHEMPTY, &may_be_empty);
    if (may_be_empty)
        return refuse(err, "its pattern can match empty text, which is not implemented");
    /* Where this fails, pcre2_match interprets the pattern. */
    pcre2_jit_compile(pattern->code, PCRE2_JIT_COMPLETE);
    return true;
}

void pattern_free(Pattern *pattern)
{
    pcre2_code_free(pattern->code);
}

/* Called before each item of an unknown pattern. PCRE2's own limit starts anew at each byte and
 * does not count the bytes that a repeat passes, so it lets a search take quadratic time. */
static int count_steps(pcre2_callout_block *block, void *subject)
{
    Matcher *matcher = subject;
    matcher->steps_left -= 1 + llabs((int64_t)block->current_position - matcher->position);
    matcher->position = (int64_t)block->current_position;
    return matcher->steps_left < 0 ? PCRE2_ERROR_MATCHLIMIT : 0;
}

Matcher *matcher_new(void)
{
    Matcher *matcher = MEMORY_NEW(Matcher);
    matcher->match = pcre2_match_data_create(1, NULL);
    matcher->context = pcre2_match_context_create(NULL);
    if (!matcher->match || !matcher->context)
        memory_exhausted();
    pcre2_set_match_limit(matcher->context, UINT32_MAX);
    pcre2_set_callout(matcher->context, count_steps, matcher);
    return matcher;
}

void matcher_allow(Matcher *matcher, size_t bytes)
{
    matcher->steps_left = PATTERN_MAX_BYTES + (int64_t)bytes * STEPS_PER_BYTE;
}

bool matcher_find(Bytes *match, Matcher *matcher, const Pattern *pattern, Bytes text, size_t from,
                  Error *err)
{
    const uint8_t *bytes = text.data;
    matcher->position = (int64_t)from;
    int result = pcre2_match(pattern->code, bytes, text.size, from, PCRE2_NO_UTF_CHECK,
                             matcher->match, matcher->context);
    const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(matcher->match);
    *match = result < 0 ? (Bytes){bytes + text.size, 0}
                        : (Bytes){bytes + bounds[0], bounds[1] - bounds[0]};
    return result >= PCRE2_ERROR_NOMATCH ||
           refuse(err,
                  "the tokenizer's pattern %s backtracks too much in this text (%s); simplify the "
                  "pattern",
                  word_quoted(pattern->source).text, message_of(result).text);
}

void matcher_free(Matcher *matcher)
{
    if (!matcher)
        return;
    pcre2_match_data_free(matcher->match);
    pcre2_match_context_free(matcher->context);
    free(matcher);
}
