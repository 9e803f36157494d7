/* WordPiece: a word is cut from the left into the longest tokens that fit. */
#include "base/magic.h"
#include "base/words.h"
#include "data/tokenizer/parts.h"

#include <string.h>

enum { WORD_START, WORD_REST }; /* the roots of the trie */

bool word_piece_read(Tokenizer *tokenizer, const json_t *model, Error *err)
{
    WordPiece *pieces = &tokenizer->word_piece;
    const char *unknown, *prefix;
    json_int_t longest;
    json_error_t error;
    if (json_unpack_ex((json_t *)model, &error, 0, "{s:s, s:s, s:I}", "unk_token", &unknown,
                       "continuing_subword_prefix", &prefix, "max_input_chars_per_word",
                       &longest) != 0)
        return refuse(err, "model: %s", error.text);
    const json_t *id = json_object_get(json_object_get(model, "vocab"), unknown);
    if (!id)
        return refuse(err,
                      "its unk_token %s is not in the vocabulary, and WordPiece needs that for "
                      "words that it cannot spell",
                      word_quoted(unknown).text);
    pieces->unknown = (int32_t)json_integer_value(id);
    pieces->longest_word = longest;
    pieces->prefix = arena_format(&tokenizer->arena, "%s", prefix);
    size_t skipped = strlen(prefix);
    for (int32_t token = 0; token < tokenizer->size; token++) {
        Bytes name = tokenizer->tokens[token].bytes;
        if (name.size && !trie_add(&pieces->trie, WORD_START, name, token, err))
            return false;
        if (name.size <= skipped || !bytes_start_with(name, prefix))
            continue;
        Bytes rest = {(const char *)name.data + skipped, name.size - skipped};
        if (!trie_add(&pieces->trie, WORD_REST, rest, token, err))
            return false;
    }
    return true;
}

static int64_t count_characters(Bytes word)
{
    int64_t count = 0;
    for (size_t i = 0; i < word.size; i++)
        count += (((const uint8_t *)word.data)[i] & 0xC0) != 0x80;
    return count;
}

size_t word_piece_encode(int32_t *ids, const WordPiece *pieces, Bytes word)
{
    size_t count = 0, size = 0;
    bool is_spelled = count_characters(word) <= pieces->longest_word;
    while (is_spelled && word.size) {
        ids[count] = trie_find_longest(&size, &pieces->trie, count ? WORD_REST : WORD_START, word);
        is_spelled = ids[count++] != ABSENT;
        if (is_spelled)
            word = (Bytes){(const char *)word.data + size, word.size - size};
    }
    if (is_spelled)
        return count;
    ids[0] = pieces->unknown;
    return 1;
}

Bytes word_piece_join(bool *is_spaced, const WordPiece *pieces, Bytes token)
{
    size_t skipped = bytes_start_with(token, pieces->prefix) ? strlen(pieces->prefix) : 0;
    bool closes = token.size == 1 && strchr(".,?!", *(const char *)token.data);
    *is_spaced = !skipped && !closes;
    return (Bytes){(const char *)token.data + skipped, token.size - skipped};
}
