/* The inside of a tokenizer. Whatever its source, it is built from a tokenizer.json document. */
#pragma once

#include "base/containers/heap.h"
#include "base/containers/string_map.h"
#include "base/containers/trie.h"
#include "base/json.h"
#include "data/tokenizer/bert_text.h"
#include "data/tokenizer/byte_alphabet.h"
#include "data/tokenizer/metaspace.h"
#include "data/tokenizer/pattern.h"
#include "data/tokenizer/tokenizer.h"

#define FILE_VOCAB "vocab.json"
#define FILE_WORD_PIECES "vocab.txt"
#define FILE_MERGES "merges.txt"

enum { TOKENIZER_MAX_SIZE = 1 << 22, TOKEN_MAX_BYTES = 1024, MAX_PATTERNS = 8 };

/* Found in the text before it is cut into words. */
typedef struct AddedToken {
    Bytes content;
    int32_t id;
    bool lstrip, rstrip; /* it takes the white space on that side */
    bool single_word;    /* it does not count inside a word */
    bool normalized;     /* it is looked for in the second pass, in what the first leaves, once
                            normalized */
} AddedToken;

typedef struct Token {
    Bytes bytes;
    const AddedToken *added;
    bool is_special;
} Token;

typedef struct Merge {
    int32_t left, right, result;
} Merge;

typedef struct WordPiece {
    PairTable trie;
    const char *prefix; /* of the tokens that go on with a word: "##" */
    int32_t unknown;
    int64_t longest_word; /* in characters; a longer one is unknown */
} WordPiece;

enum { PASSES = TRIE_ROOTS };

struct Tokenizer {
    Arena arena;
    Bytes json;
    Token *tokens;
    int32_t size;
    int32_t byte_ids[BYTE_VALUES];
    int32_t merge_count;
    Merge *merges;         /* by rank */
    PairTable ranks;       /* of pairs of ids */
    StringMap whole_words; /* ids that are taken without merging: all under ignore_merges, and
                              SentencePiece's characters */
    bool joins[BYTE_VALUES][BYTE_VALUES]; /* whether some merge puts the two bytes side by side */

    /* Byte-level BPE: */
    Pattern patterns[MAX_PATTERNS]; /* each divides the words of the one before */
    int pattern_count;
    bool is_nfc;

    /* BPE of characters, which falls back on bytes: */
    bool is_sentence_piece;
    Metaspace metaspace;

    /* In place of BPE: */
    bool is_word_piece;
    WordPiece word_piece;
    BertNormalizer normalizer;

    StringMap added_ids;
    PairTable trie; /* of the added tokens as they are looked for; a pass's number is its root */
    bool begins_added[PASSES][BYTE_VALUES];
    bool has_added[PASSES];
    size_t longest_added; /* in bytes */
    bool add_prefix_space, use_regex, ignore_merges;
    SpecialTokens specials;
    TokenTemplate template;
    Framing framings[MAX_TEXTS]; /* of one text and of a pair; empty where the file has none that is
                                    implemented */
    json_t *config;              /* TokenizerConfig.settings, or NULL */
};

/* `text` is the document as a file has it, or none to have it written out. */
bool tokenizer_build(Tokenizer **tokenizer, const json_t *document, Bytes text, Error *err);

bool stage_is(const json_t *stage, const char *type);
/* A new array: a Sequence's stages, which it has under `key`; or the stage alone; or none for NULL.
 */
json_t *stage_list(json_t *stage, const char *key);
/* `known` is what Lockstep reads in its place. Returns false. */
bool stage_refuse(const char *name, const json_t *stage, const char *known, Error *err);

/* Refuses the stages around the model that are not implemented, and notes the others' settings. */
bool stages_read(Tokenizer *tokenizer, const json_t *document, Error *err);
/* The tokens, merges and added tokens. */
bool vocabulary_read(Tokenizer *tokenizer, const json_t *document, Error *err);
/* Once the vocabulary is read. */
bool specials_read(Tokenizer *tokenizer, const json_t *document, Error *err);
/* Keeps the settings of a TokenizerConfig, and takes the special tokens that they name. */
void specials_configure(Tokenizer *tokenizer, json_t *config);
/* The id of the added token with this content, which may be NULL; or NO_TOKEN. */
int32_t specials_find(const Tokenizer *tokenizer, const char *content);

/* Replaces the text, which is not empty, by what the normalizer makes of it. That may lie in
 * `buffer`. `is_resumed` is for text that goes on from another, and so gets no prefix. */
bool tokenizer_normalize(Bytes *text, NormalText *buffer, const Tokenizer *tokenizer,
                         bool is_resumed, Error *err);

const Tokenizer *encoder_tokenizer(const Encoder *encoder);

/* Once the tokens of the vocabulary are read, and before the added ones. */
bool word_piece_read(Tokenizer *tokenizer, const json_t *model, Error *err);
/* Writes at most one id for each byte of the word, and gives their count. */
size_t word_piece_encode(int32_t *ids, const WordPiece *pieces, Bytes word);
/* What a token adds to the text before it, and whether a space comes between. */
Bytes word_piece_join(bool *is_spaced, const WordPiece *pieces, Bytes token);

/* Once the post-processor's tokens are checked. */
void framings_read(Tokenizer *tokenizer, const json_t *processor);

typedef struct Learned {
    Merge *merges;
    int32_t count;
} Learned;

/* Byte-pair encoding: learns up to `wanted` merges from words and their counts, in whatever order
 * those are. New tokens are numbered from `first_id`. Of pairs as common, that with the lower ids
 * is first. */
bool learn_merges(Learned *learned, Arena *arena, const StringMap *words, const int32_t *byte_ids,
                  int32_t first_id, int32_t wanted, Error *err);

/* Training numbers these bytes with 32 bits. */
enum { WORD_COUNTS_MAX_MIB = 1024 };

/* Counts the words of the text that is not held out, as the pre-tokenizer cuts them. Their order in
 * `words` depends on the threads. The caller frees it, also after a failure. */
bool word_counts_take(StringMap *words, const Tokenizer *tokenizer, const TextFiles *files,
                      int threads, Error *err);
bool word_counts_feed(StringMap *words, const Tokenizer *tokenizer, TextFeed feed, Error *err);
