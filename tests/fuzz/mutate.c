/* Changed bytes seldom leave JSON or YAML whole, so half of all changes replace a whole value. */
#include "base/random.h"
#include "tests/fuzz/fuzz.h"

#include <ctype.h>

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

static const char edges[] =
    "0 1 2 3 7 -1 -100 255 4096 32768 65536 1000000 2097152 268435456 2147483647 2147483648 "
    "4294967295 4294967296 4611686018427387904 9223372036854775807 -9223372036854775808 "
    "18446744073709551615 0.5 1e-30 1e-320 1e18 1e308 -1e308 .nan .inf true false null [] {} \"\" "
    "[1,2] [[]] 100% auto F16 BF16 F64 ";

static bool is_among(uint8_t letter, const char *letters)
{
    return letter && strchr(letters, letter);
}

static bool is_in_word(uint8_t letter)
{
    return isalnum(letter) || is_among(letter, "_-.");
}

/* The first word, string or bracketed group from `at` on. */
static Range find_value(const uint8_t *text, int64_t size, int64_t at)
{
    while (at < size && !is_in_word(text[at]) && !is_among(text[at], "\"[{("))
        at++;
    int64_t end = smaller(at + 1, size);
    if (at < size && is_in_word(text[at])) {
        while (at > 0 && is_in_word(text[at - 1]))
            at--;
        while (end < size && is_in_word(text[end]))
            end++;
    } else if (at < size && text[at] == '"') {
        while (end < size && text[end++] != '"')
            continue;
    } else if (at < size) {
        for (int depth = 1; end < size && depth; end++)
            depth += is_among(text[end], "[{(") - is_among(text[end], "]})");
    }
    return (Range){at, end - at};
}

static Bytes pick_edge(uint32_t random)
{
    const char *start = edges + random_below(random, sizeof edges - 1);
    while (start > edges && start[-1] != ' ')
        start--;
    return (Bytes){start, strcspn(start, " ")};
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed)
{
    enum { LONGEST_VALUE = 1024 };
    const RandomWords random = random_words(seed, 0, 0, 0, 0);
    if (random.word[0] % 2)
        return LLVMFuzzerMutate(data, size, room);
    int64_t at = random_below(random.word[1], size);
    /* Most of a header is names, and most of what can go wrong is in the values after them. */
    const uint8_t *colon = random.word[0] & 2 ? memchr(data + at, ':', size - at) : NULL;
    Range old = find_value(data, (int64_t)size, colon ? colon - data : at);
    Range other = find_value(data, (int64_t)size, random_below(random.word[2], size));
    Bytes new =
        random.word[3] % 3 ? pick_edge(random.word[2]) : (Bytes){data + other.first, other.count};
    if (new.size > LONGEST_VALUE || size - old.count + new.size > room)
        return LLVMFuzzerMutate(data, size, room);
    uint8_t copy[LONGEST_VALUE];
    memcpy(copy, new.data, new.size);
    memmove(data + old.first + new.size, data + old.first + old.count,
            size - old.first - old.count);
    memcpy(data + old.first, copy, new.size);
    return size - old.count + new.size;
}
