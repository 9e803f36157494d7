/* glibc's fnmatch in the C locale. It calls nothing of Windows, so a test compares the two. */
#include "base/os/windows/posix/include/fnmatch.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <wctype.h>

typedef struct Span {
    const char *at, *end;
} Span;

static bool matches(Span pattern, Span text, int flags);

static int fold(char letter, int flags)
{
    return flags & FNM_CASEFOLD ? tolower((unsigned char)letter) : (unsigned char)letter;
}

/* Takes one character of a pattern, which a backslash may escape. */
static int take_literal(Span *pattern, int flags)
{
    pattern->at += *pattern->at == '\\' && pattern->at + 1 < pattern->end;
    return fold(*pattern->at++, flags);
}

/* Takes a class, such as [:digit:], a range or one character. */
static bool take_member(Span *set, char letter, int flags)
{
    const char *close = strncmp(set->at, "[:", 2) == 0 ? strstr(set->at + 2, ":]") : NULL;
    if (close && close < set->end) {
        char name[16];
        snprintf(name, sizeof name, "%.*s", (int)(close - set->at) - 2, set->at + 2);
        set->at = close + 2;
        return letter > 0 && iswctype(letter, wctype(name));
    }
    int first = take_literal(set, flags);
    int last = first;
    if (set->end - set->at > 1 && set->at[0] == '-' && set->at[1] != ']') {
        set->at++;
        last = take_literal(set, flags);
    }
    return first <= fold(letter, flags) && fold(letter, flags) <= last;
}

/* Takes what stands for one character, and says whether `letter` fits it. */
static bool take_one(Span *pattern, char letter, int flags)
{
    if (*pattern->at == '?') {
        pattern->at++;
        return true;
    }
    if (*pattern->at == '[') {
        Span set = {pattern->at + 1, pattern->end};
        bool is_negated = set.at < set.end && (*set.at == '!' || *set.at == '^');
        set.at += is_negated;
        bool is_member = false;
        for (const char *first = set.at; set.at < set.end && (*set.at != ']' || set.at == first);)
            is_member |= take_member(&set, letter, flags);
        if (set.at < set.end) {
            pattern->at = set.at + 1;
            return is_member != is_negated;
        }
    }
    return take_literal(pattern, flags) == fold(letter, flags);
}

static bool starts_group(Span pattern)
{
    return pattern.end - pattern.at > 1 && pattern.at[1] == '(' && strchr("?*+@!", *pattern.at);
}

/* The next of `stops` outside any set or inner group, or else the end. */
static const char *find_outside(Span pattern, const char *stops)
{
    while (pattern.at < pattern.end && !strchr(stops, *pattern.at)) {
        if (starts_group(pattern)) {
            pattern.at = find_outside((Span){pattern.at + 2, pattern.end}, ")");
            pattern.at += pattern.at < pattern.end;
        } else {
            take_one(&pattern, '\0', 0);
        }
    }
    return pattern.at;
}

static bool any_matches(Span choices, Span text, int flags)
{
    const char *bar = find_outside(choices, "|");
    return matches((Span){choices.at, bar}, text, flags) ||
           (bar < choices.end && any_matches((Span){bar + 1, choices.end}, text, flags));
}

/* The pattern starts with a group, which ends at `close`. */
static bool group_matches(Span pattern, const char *close, Span text, int flags)
{
    char kind = *pattern.at;
    Span rest = {close + 1, pattern.end};
    if ((kind == '?' || kind == '*') && matches(rest, text, flags))
        return true;
    for (const char *cut = text.at; cut <= text.end; cut++) {
        if (any_matches((Span){pattern.at + 2, close}, (Span){text.at, cut}, flags) ==
            (kind == '!'))
            continue;
        Span after = {cut, text.end};
        bool may_repeat = (kind == '*' || kind == '+') && cut > text.at;
        if (matches(rest, after, flags) || (may_repeat && matches(pattern, after, flags)))
            return true;
    }
    return false;
}

static bool matches(Span pattern, Span text, int flags)
{
    for (; pattern.at < pattern.end; text.at++) {
        if (flags & FNM_EXTMATCH && starts_group(pattern)) {
            const char *close = find_outside((Span){pattern.at + 2, pattern.end}, ")");
            if (close < pattern.end)
                return group_matches(pattern, close, text, flags);
        }
        if (*pattern.at == '*') {
            Span rest = {pattern.at + 1, pattern.end};
            /* glibc leaves such a group at least one character. */
            int kept = starts_group(rest) && strchr("+@!", *rest.at);
            for (const char *cut = text.at; text.end - cut >= kept; cut++)
                if (matches(rest, (Span){cut, text.end}, flags))
                    return true;
            return false;
        }
        if (text.at == text.end || !take_one(&pattern, *text.at, flags))
            return false;
    }
    return text.at == text.end;
}

int fnmatch(const char *pattern, const char *text, int flags)
{
    if (flags & FNM_PERIOD && *text == '.' && *pattern != '.')
        return FNM_NOMATCH;
    Span whole = {pattern, pattern + strlen(pattern)};
    return matches(whole, (Span){text, text + strlen(text)}, flags) ? 0 : FNM_NOMATCH;
}
