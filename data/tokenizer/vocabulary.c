#include "base/words.h"
#include "data/text/utf8.h"
#include "data/tokenizer/parts.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int32_t id_of(const json_t *vocab, const char *name)
{
    const json_t *id = json_object_get(vocab, name);
    return id ? (int32_t)json_integer_value(id) : NO_TOKEN;
}

/* Checks a token, and makes the size cover it. */
static bool admit(Tokenizer *tokenizer, const char *name, const json_t *id, Error *err)
{
    if (!name || !*name)
        return refuse(err, "a token is empty, or is not a string");
    if (strlen(name) > 2 * (size_t)TOKEN_MAX_BYTES)
        return refuse(err, "the token %s is longer than the limit of %d bytes",
                      word_quoted(name).text, TOKEN_MAX_BYTES);
    json_int_t value = json_integer_value(id);
    if (!json_is_integer(id) || value < 0 || value >= TOKENIZER_MAX_SIZE)
        return refuse(err, "the id of %s is not a whole number from 0 to %d",
                      word_quoted(name).text, TOKENIZER_MAX_SIZE - 1);
    tokenizer->size = (int32_t)larger(tokenizer->size, value + 1);
    return true;
}

static bool check_unused(const Tokenizer *tokenizer, int32_t id, const char *name, Error *err)
{
    return !tokenizer->tokens[id].bytes.size ||
           refuse(err, "%s has the id %d, which another token has too", word_quoted(name).text, id);
}

static bool read_token(Tokenizer *tokenizer, const char *name, int32_t id, Error *err)
{
    if (!check_unused(tokenizer, id, name, err))
        return false;
    Bytes text = {name, strlen(name)};
    size_t size = 0;
    uint8_t *bytes = arena_allocate(&tokenizer->arena, text.size);
    if (tokenizer->is_sentence_piece) {
        Bytes token = tokenizer->tokens[id].bytes = (Bytes){bytes, metaspace_unmark(bytes, text)};
        /* A token with a plain space is never used, since text has none by then. */
        bool is_character = utf8_character_start(text, text.size - 1) == 0 && *name != ' ';
        return !is_character || string_map_add(&tokenizer->whole_words, token, id, err);
    }
    bool is_spelled = !tokenizer->is_word_piece && byte_alphabet_read(bytes, &size, text);
    Bytes token =
        is_spelled ? (Bytes){bytes, size} : (Bytes){memcpy(bytes, text.data, text.size), text.size};
    tokenizer->tokens[id].bytes = token;
    return !is_spelled || !tokenizer->ignore_merges ||
           string_map_add(&tokenizer->whole_words, token, id, err);
}

/* Control characters other than white space, the first bytes of planes 4 to 16, which have no
 * script, and the bytes that UTF-8 never has. SmolLM2 has no token for 21 of these. */
static bool may_be_dropped(int byte)
{
    bool is_control = (byte < ' ' && (byte < '\t' || byte > '\r')) || byte == 0x7F;
    return is_control || byte == 0xC0 || byte == 0xC1 || byte > 0xF0;
}

static bool read_bytes(Tokenizer *tokenizer, const json_t *model, Error *err)
{
    for (int byte = 0; byte < BYTE_VALUES; byte++) {
        ByteAlphabet name = byte_alphabet_of(byte);
        tokenizer->byte_ids[byte] = id_of(json_object_get(model, "vocab"), name.text);
        bool is_in_utf8 = byte < 0xF5 && byte != 0xC0 && byte != 0xC1;
        if (tokenizer->byte_ids[byte] != NO_TOKEN || !is_in_utf8)
            continue;
        /* The package would put the unk_token in its place. */
        if (!may_be_dropped(byte) || json_member(model, "unk_token"))
            return refuse(err,
                          "no token stands for the byte 0x%02X (\"%s\"), so text would be lost; "
                          "add one to the vocabulary",
                          byte, name.text);
    }
    return true;
}

/* SentencePiece's tokens <0x00> to <0xFF>, which spell the characters that have none. */
static bool read_fallback_bytes(Tokenizer *tokenizer, const json_t *vocab, Error *err)
{
    for (int byte = 0; byte < BYTE_VALUES; byte++) {
        char name[sizeof "<0x00>"];
        snprintf(name, sizeof name, "<0x%02X>", (uint8_t)byte);
        int32_t id = tokenizer->byte_ids[byte] = id_of(vocab, name);
        if (id == NO_TOKEN)
            return refuse(err, "byte_fallback needs the token %s; add it to the vocabulary", name);
        tokenizer->tokens[id].bytes =
            (Bytes){arena_copy(&tokenizer->arena, &(uint8_t){byte}, 1), 1};
    }
    return id_of(vocab, METASPACE) != NO_TOKEN ||
           refuse(err, "no token stands for a space; add " METASPACE " to the vocabulary");
}

/* A merge is "left right" or ["left", "right"]. */
static bool read_merge(Merge *merge, const json_t *vocab, const json_t *entry, Error *err)
{
    const char *left = json_string_value(json_array_get(entry, 0));
    const char *right = json_string_value(json_array_get(entry, 1));
    const char *both = json_string_value(entry), *space = both ? strchr(both, ' ') : NULL;
    if (space ? strchr(space + 1, ' ') != NULL : !left || !right || json_array_size(entry) != 2)
        return refuse(err, "it is not two tokens");
    size_t left_size = space ? (size_t)(space - both) : strlen(left);
    right = space ? space + 1 : right;
    char joined[2 * TOKEN_MAX_BYTES + 1];
    if (left_size + strlen(right) >= sizeof joined)
        return refuse(err, "it makes a token longer than the limit of %d bytes", TOKEN_MAX_BYTES);
    memcpy(joined, space ? both : left, left_size);
    joined[left_size] = '\0';
    const char *unknown = joined;
    if ((merge->left = id_of(vocab, joined)) != NO_TOKEN) {
        memcpy(joined + left_size, right, strlen(right) + 1);
        merge->right = id_of(vocab, right);
        merge->result = id_of(vocab, joined);
        if (merge->right != NO_TOKEN && merge->result != NO_TOKEN)
            return true;
        unknown = merge->right == NO_TOKEN ? right : joined;
    }
    return refuse(err, "%s is not in the vocabulary; the two must come from one tokenizer",
                  word_quoted(unknown).text);
}

static bool note_join(Tokenizer *tokenizer, Merge merge, Error *err)
{
    Bytes left = tokenizer->tokens[merge.left].bytes, right = tokenizer->tokens[merge.right].bytes;
    uint8_t last = ((const uint8_t *)left.data)[left.size - 1],
            first = *(const uint8_t *)right.data;
    tokenizer->joins[last][first] = true;
    bool has_byte =
        merge.left == tokenizer->byte_ids[last] || merge.right == tokenizer->byte_ids[first];
    return !tokenizer->is_sentence_piece || !has_byte ||
           refuse(err, "a merge of byte_fallback's tokens is not implemented");
}

static bool read_merges(Tokenizer *tokenizer, const json_t *vocab, const json_t *list, Error *err)
{
    tokenizer->merge_count = (int32_t)json_array_size(list);
    tokenizer->merges = ARENA_NEW(&tokenizer->arena, Merge, tokenizer->merge_count);
    for (int32_t rank = 0; rank < tokenizer->merge_count; rank++) {
        Merge *merge = &tokenizer->merges[rank];
        if (!read_merge(merge, vocab, json_array_get(list, rank), err) ||
            !note_join(tokenizer, *merge, err))
            return fail_within(err, "merge %d", rank + 1);
        if (!pairs_set(&tokenizer->ranks, merge->left, merge->right, rank, err))
            return false;
    }
    return true;
}

/* A token that is looked for in normalized text is normalized too. */
static bool index_added(Tokenizer *tokenizer, const AddedToken *added, Error *err)
{
    int pass = added->normalized;
    if (pass && tokenizer->metaspace.is_normalizer && (added->lstrip || added->rstrip))
        return refuse(err,
                      "lstrip and rstrip are not implemented for a token that Replace normalizes");
    NormalText buffer = {0};
    Bytes key = added->content;
    bool indexed = !pass || tokenizer_normalize(&key, &buffer, tokenizer, false, err);
    if (indexed && key.size) {
        tokenizer->has_added[pass] = tokenizer->begins_added[pass][*(const uint8_t *)key.data] =
            true;
        tokenizer->longest_added = larger((int64_t)tokenizer->longest_added, (int64_t)key.size);
        indexed = trie_add(&tokenizer->trie, pass, key, added->id, err);
    }
    free(buffer.bytes);
    return indexed && string_map_add(&tokenizer->added_ids, added->content, added->id, err);
}

static bool read_added(Tokenizer *tokenizer, int32_t *next_id, json_t *entry, const json_t *vocab,
                       Error *err)
{
    const char *name;
    int id, lstrip = 0, rstrip = 0, single_word = 0, normalized = 0, special = 0;
    json_error_t error;
    if (json_unpack_ex(entry, &error, 0, "{s:s, s:i, s?b, s?b, s?b, s?b, s?b}", "content", &name,
                       "id", &id, "lstrip", &lstrip, "rstrip", &rstrip, "single_word", &single_word,
                       "normalized", &normalized, "special", &special) != 0)
        return refuse(err, "%s", error.text);
    /* The `tokenizers` package would give it this id, whatever the file says. */
    int32_t known = id_of(vocab, name);
    int32_t due = known != NO_TOKEN ? known : (*next_id)++;
    if (id != due)
        return refuse(err, "%s has the id %d, but %s is %d", word_quoted(name).text, id,
                      known != NO_TOKEN ? "its id in the vocabulary" : "the next free id", due);
    if (known == NO_TOKEN && !check_unused(tokenizer, id, name, err))
        return false;
    Token *token = &tokenizer->tokens[id];
    if (token->added)
        return refuse(err, "%s is there twice", word_quoted(name).text);
    Bytes content = {arena_copy(&tokenizer->arena, name, strlen(name)), strlen(name)};
    AddedToken added = {content, id, lstrip, rstrip, single_word, normalized};
    *token = (Token){known != NO_TOKEN ? token->bytes : content,
                     arena_copy(&tokenizer->arena, &added, sizeof added), special};
    return index_added(tokenizer, &added, err);
}

static bool read_model(Tokenizer *tokenizer, const json_t *model, Error *err)
{
    if (tokenizer->is_word_piece)
        return word_piece_read(tokenizer, model, err);
    const json_t *vocab = json_object_get(model, "vocab");
    bool has_bytes = tokenizer->is_sentence_piece ? read_fallback_bytes(tokenizer, vocab, err)
                                                  : read_bytes(tokenizer, model, err);
    return has_bytes && read_merges(tokenizer, vocab, json_object_get(model, "merges"), err);
}

bool vocabulary_read(Tokenizer *tokenizer, const json_t *document, Error *err)
{
    const json_t *model = json_object_get(document, "model");
    json_t *vocab = json_object_get(model, "vocab"), *merges = json_object_get(model, "merges");
    json_t *added = json_object_get(document, "added_tokens"), *value;
    if (!json_is_object(vocab) || (!tokenizer->is_word_piece && !json_is_array(merges)))
        return refuse(err, "the model needs a vocab, from tokens to ids%s",
                      tokenizer->is_word_piece ? "" : ", and a list of merges");
    if (added && !json_is_array(added))
        return refuse(err, "added_tokens is not a list");
    const char *name;
    size_t i;
    json_object_foreach (vocab, name, value)
        if (!admit(tokenizer, name, value, err))
            return false;
    json_array_foreach (added, i, value)
        if (!admit(tokenizer, json_text_at(value, "content"), json_object_get(value, "id"), err))
            return fail_within(err, "added token %zu", i + 1);
    tokenizer->tokens = ARENA_NEW(&tokenizer->arena, Token, tokenizer->size);
    json_object_foreach (vocab, name, value)
        if (!read_token(tokenizer, name, (int32_t)json_integer_value(value), err))
            return false;
    if (!read_model(tokenizer, model, err))
        return false;
    int32_t next_id = (int32_t)json_object_size(vocab);
    json_array_foreach (added, i, value)
        if (!read_added(tokenizer, &next_id, value, vocab, err))
            return fail_within(err, "added token %zu", i + 1);
    return true;
}
