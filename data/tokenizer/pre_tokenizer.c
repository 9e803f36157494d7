/* ByteLevel's words are the matches of GPT-2's pattern,
 *     's|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+
 * which needs only each character's class. PCRE2 is asked that once for each that occurs. */
#include "data/tokenizer/pre_tokenizer.h"

#include "base/memory.h"
#include "data/text/utf8.h"
#include "data/tokenizer/parts.h"

#include <stdlib.h>
#include <string.h>

enum { CODE_POINTS = 0x110000 };

/* A class is the last group of the pattern that matches. The first is \w as `single_word` means
 * it. */
enum { WORDLIKE_GROUP = 1, LETTER, NUMBER, SPACE, OTHER, CLASS_BITS = 7, WORDLIKE = 8 };
static const char classes_pattern[] =
    "(?=([\\p{L}\\p{M}\\p{Nd}\\p{Nl}\\p{Pc}\\x{200C}\\x{200D}\\x{24B6}-\\x{24E9}"
    "\\x{1F130}-\\x{1F149}\\x{1F150}-\\x{1F169}\\x{1F170}-\\x{1F189}])?)"
    "(?:(\\p{L})|(\\p{N})|([" UTF8_SPACES "])|(.))";

struct PreTokenizer {
    const Tokenizer *tokenizer;
    Receiver *receive;
    void *context;
    bool splits_special_tokens;
    pcre2_code *pattern;
    pcre2_match_data *match;
    Matcher *matcher;
    NormalText normal;
    NormalText spaced;           /* a stretch of text with a space before it */
    uint8_t traits[CODE_POINTS]; /* class and WORDLIKE; 0 until asked */
    bool is_first;               /* the text does not go on from another */
    bool is_at_start;            /* no added token has been found in it */
};

typedef struct Character {
    int class;
    int size;
    bool is_wordlike;
} Character;

static uint8_t ask(PreTokenizer *pre_tokenizer, const uint8_t *at, int size)
{
    int groups = pcre2_match(pre_tokenizer->pattern, at, size, 0, 0, pre_tokenizer->match, NULL);
    const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(pre_tokenizer->match);
    return (groups - 1) | (bounds[2 * (size_t)WORDLIKE_GROUP] != PCRE2_UNSET ? WORDLIKE : 0);
}

static inline Character character_at(PreTokenizer *pre_tokenizer, const uint8_t *at)
{
    int code = *at, size = 1;
    if (code >= 0x80) {
        size = 2 + (code >= 0xE0) + (code >= 0xF0);
        code &= 0x7F >> size;
        for (int i = 1; i < size; i++)
            code = code << 6 | (at[i] & 0x3F);
    }
    uint8_t *traits = &pre_tokenizer->traits[code];
    if (!*traits)
        *traits = ask(pre_tokenizer, at, size);
    return (Character){*traits & CLASS_BITS, size, *traits & WORDLIKE};
}

static const uint8_t *step_back(const uint8_t *at)
{
    do
        at--;
    while ((*at & 0xC0) == 0x80);
    return at;
}

static const uint8_t *skip_class(PreTokenizer *pre_tokenizer, const uint8_t *at, const uint8_t *end,
                                 int class)
{
    while (at < end) {
        Character character = character_at(pre_tokenizer, at);
        if (character.class != class)
            break;
        at += character.size;
    }
    return at;
}

static const uint8_t *word_end(PreTokenizer *pre_tokenizer, const uint8_t *start,
                               const uint8_t *end)
{
    static const char *const contractions[] = {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"};
    for (int i = 0; *start == '\'' && i < COUNT_OF(contractions); i++) {
        size_t size = strlen(contractions[i]);
        if ((size_t)(end - start) >= size && memcmp(start, contractions[i], size) == 0)
            return start + size;
    }
    const uint8_t *first = start + (*start == ' ' && start + 1 < end);
    int class = character_at(pre_tokenizer, first).class;
    const uint8_t *stop = skip_class(pre_tokenizer, first, end, class);
    /* The last of several spaces is left for what follows. */
    return class == SPACE && stop < end && step_back(stop) > start ? step_back(stop) : stop;
}

static bool is_resumed(const PreTokenizer *pre_tokenizer)
{
    return pre_tokenizer->is_at_start && !pre_tokenizer->is_first;
}

static bool hand_on(const PreTokenizer *pre_tokenizer, const uint8_t *start, const uint8_t *stop,
                    Error *err)
{
    return pre_tokenizer->receive(pre_tokenizer->context, NO_TOKEN, (Bytes){start, stop - start},
                                  err);
}

static bool split_byte_level(PreTokenizer *pre_tokenizer, Bytes text, Error *err)
{
    const uint8_t *at = text.data, *end = at + text.size;
    if (pre_tokenizer->tokenizer->add_prefix_space && *at != ' ' && !is_resumed(pre_tokenizer)) {
        NormalText *spaced = &pre_tokenizer->spaced;
        if (!RESERVE(spaced->bytes, spaced->capacity, text.size + 1, err))
            return false;
        spaced->bytes[0] = ' ';
        memcpy(spaced->bytes + 1, at, text.size);
        at = spaced->bytes;
        end = at + text.size + 1;
    }
    while (at < end) {
        const uint8_t *stop =
            pre_tokenizer->tokenizer->use_regex ? word_end(pre_tokenizer, at, end) : end;
        if (!hand_on(pre_tokenizer, at, stop, err))
            return false;
        at = stop;
    }
    return true;
}

/* Gives the matches of a pattern, and the gaps between them, to the next, and at last to ByteLevel.
 */
static bool split_by_pattern(PreTokenizer *pre_tokenizer, int index, Bytes text, Error *err)
{
    const Tokenizer *tokenizer = pre_tokenizer->tokenizer;
    if (index == tokenizer->pattern_count)
        return split_byte_level(pre_tokenizer, text, err);
    const uint8_t *bytes = text.data;
    for (size_t at = 0; at < text.size;) {
        Bytes match;
        if (!matcher_find(&match, pre_tokenizer->matcher, &tokenizer->patterns[index], text, at,
                          err))
            return false;
        Bytes gap = {bytes + at, (const uint8_t *)match.data - (bytes + at)};
        if (gap.size && !split_by_pattern(pre_tokenizer, index + 1, gap, err))
            return false;
        if (match.size && !split_by_pattern(pre_tokenizer, index + 1, match, err))
            return false;
        at += gap.size + match.size;
    }
    return true;
}

/* SentencePiece merges within a whole text. Cutting it between bytes that no merge joins changes no
 * id, and gives words that the cache can hold. */
static bool split_sentence(PreTokenizer *pre_tokenizer, Bytes text, Error *err)
{
    const Tokenizer *tokenizer = pre_tokenizer->tokenizer;
    Metaspace metaspace = tokenizer->metaspace;
    if (!metaspace.is_normalizer) {
        bool prepends = pre_tokenizer->is_at_start
                            ? pre_tokenizer->is_first && metaspace.prepend != PREPEND_NEVER
                            : metaspace.prepend == PREPEND_ALWAYS;
        if (!metaspace_normalize(&pre_tokenizer->spaced, metaspace, text, prepends, err))
            return false;
        text = (Bytes){pre_tokenizer->spaced.bytes, pre_tokenizer->spaced.size};
    }
    const uint8_t *start = text.data, *end = start + text.size;
    for (const uint8_t *at = start + 1; at < end; at++) {
        bool is_joined = (*at & 0xC0) == 0x80 || tokenizer->joins[at[-1]][*at];
        if (is_joined && !(metaspace.splits && *at == ' '))
            continue;
        if (!hand_on(pre_tokenizer, start, at, err))
            return false;
        start = at;
    }
    return hand_on(pre_tokenizer, start, end, err);
}

static bool split_bert_words(const PreTokenizer *pre_tokenizer, Bytes text, Error *err)
{
    for (Bytes word; (word = bert_take_word(&text)).size;)
        if (!pre_tokenizer->receive(pre_tokenizer->context, NO_TOKEN, word, err))
            return false;
    return true;
}

static bool check_size(Bytes text, Error *err)
{
    return text.size <= (size_t)TEXT_MAX_MIB << 20 ||
           refuse(err, "the text is over the limit of %d MiB", TEXT_MAX_MIB);
}

static bool split_words(PreTokenizer *pre_tokenizer, Bytes text, Error *err)
{
    if (pre_tokenizer->tokenizer->is_word_piece)
        return split_bert_words(pre_tokenizer, text, err);
    if (pre_tokenizer->tokenizer->is_sentence_piece)
        return split_sentence(pre_tokenizer, text, err);
    /* NFC may have made it longer. */
    return check_size(text, err) && split_by_pattern(pre_tokenizer, 0, text, err);
}

/* Moves `*at` to the pass's first added token, and gives the longest there and its size. NULL if
 * none is left. */
static const AddedToken *find_added(const uint8_t **at, size_t *size, const Tokenizer *tokenizer,
                                    int pass, const uint8_t *end)
{
    for (const uint8_t *start = *at; tokenizer->has_added[pass] && start < end; start++) {
        if (!tokenizer->begins_added[pass][*start])
            continue;
        int32_t id = trie_find_longest(size, &tokenizer->trie, pass, (Bytes){start, end - start});
        if (id != ABSENT) {
            *at = start;
            return tokenizer->tokens[id].added;
        }
    }
    return NULL;
}

/* Hands on the pass's added tokens, and gives what lies between them to the next pass. */
static bool split(PreTokenizer *pre_tokenizer, int pass, const uint8_t *begin, const uint8_t *end,
                  Error *err)
{
    if (begin >= end)
        return true;
    const Tokenizer *tokenizer = pre_tokenizer->tokenizer;
    Bytes text = {begin, end - begin};
    if (pass == PASSES)
        return split_words(pre_tokenizer, text, err);
    if (pass == PASSES - 1) {
        if (!tokenizer_normalize(&text, &pre_tokenizer->normal, tokenizer,
                                 is_resumed(pre_tokenizer), err))
            return false;
        begin = text.data;
        end = begin + text.size;
    }
    const uint8_t *done = begin, *at = begin;
    size_t size = 0;
    for (const AddedToken *added; (added = find_added(&at, &size, tokenizer, pass, end));) {
        const uint8_t *start = at;
        at += size;
        if (pre_tokenizer->splits_special_tokens && tokenizer_is_special(tokenizer, added->id))
            continue;
        if (added->single_word &&
            ((start > begin && character_at(pre_tokenizer, step_back(start)).is_wordlike) ||
             (at < end && character_at(pre_tokenizer, at).is_wordlike)))
            continue;
        while (added->lstrip && start > done &&
               character_at(pre_tokenizer, step_back(start)).class == SPACE)
            start = step_back(start);
        if (!split(pre_tokenizer, pass + 1, done, start, err) ||
            !pre_tokenizer->receive(pre_tokenizer->context, added->id, added->content, err))
            return false;
        pre_tokenizer->is_at_start = false;
        done = added->rstrip ? skip_class(pre_tokenizer, at > done ? at : done, end, SPACE) : at;
    }
    return split(pre_tokenizer, pass + 1, done, end, err);
}

bool pre_tokenizer_run(PreTokenizer *pre_tokenizer, Bytes text, bool is_first, Error *err)
{
    if (!text.size)
        return true;
    if (!check_size(text, err))
        return false;
    size_t valid = utf8_valid_bytes(text);
    if (valid < text.size)
        return refuse(err, "byte %zu of the text is not UTF-8", valid + 1);
    const uint8_t *begin = text.data;
    pre_tokenizer->is_first = is_first;
    pre_tokenizer->is_at_start = true;
    matcher_allow(pre_tokenizer->matcher, text.size);
    return split(pre_tokenizer, 0, begin, begin + text.size, err);
}

bool pre_tokenizer_new(PreTokenizer **pre_tokenizer, const Tokenizer *tokenizer, Receiver *receive,
                       void *context, Error *err)
{
    PreTokenizer *made = *pre_tokenizer = MEMORY_NEW(PreTokenizer);
    made->tokenizer = tokenizer;
    made->receive = receive;
    made->context = context;
    made->matcher = matcher_new();
    int code;
    PCRE2_SIZE offset;
    made->pattern = pcre2_compile((PCRE2_SPTR)classes_pattern, PCRE2_ZERO_TERMINATED,
                                  PCRE2_UTF | PCRE2_DOTALL | PCRE2_ANCHORED, &code, &offset, NULL);
    made->match = pcre2_match_data_create(OTHER + 1, NULL);
    if (made->pattern && made->match)
        return true;
    pre_tokenizer_free(made);
    *pre_tokenizer = NULL;
    return fail(err, "PCRE2 cannot compile the classes of Unicode (its error %d)", code);
}

void pre_tokenizer_split_special_tokens(PreTokenizer *pre_tokenizer)
{
    pre_tokenizer->splits_special_tokens = true;
}

void pre_tokenizer_free(PreTokenizer *pre_tokenizer)
{
    if (!pre_tokenizer)
        return;
    pcre2_match_data_free(pre_tokenizer->match);
    pcre2_code_free(pre_tokenizer->pattern);
    matcher_free(pre_tokenizer->matcher);
    free(pre_tokenizer->spaced.bytes);
    free(pre_tokenizer->normal.bytes);
    free(pre_tokenizer);
}
