/* BPE and WordPiece, as the `tokenizers` package does them for GPT-2, RoBERTa, Llama, Qwen and
 * BERT. */
#pragma once

#include "base/batch.h"
#include "base/json.h"
#include "base/os/files.h"
#include "data/text/lines.h"

#define FILE_TOKENIZER "tokenizer.json"
#define FILE_TOKENIZER_CONFIG "tokenizer_config.json"
#define FILE_CHAT_TEMPLATE "chat_template.jinja"

/* Read-only once open, so any number of threads may share it. */
typedef struct Tokenizer Tokenizer;

/* `path` is a tokenizer.json, a vocab.json with merges.txt beside it, a vocab.txt, or a folder with
 * any. What transformers saves beside them acts as it does in AutoTokenizer. Errors are
 * ERROR_INPUT, and name the file. */
bool tokenizer_open(Tokenizer **tokenizer, const char *path, Error *err);
/* Whether a folder has such files. */
bool tokenizer_is_in(const char *folder);
/* May be called with NULL. */
void tokenizer_free(Tokenizer *tokenizer);

/* Whether each sample lies between `begin` and `end`. Otherwise no token follows a text, since a
 * prompt would be taken to have ended. */
static inline bool style_wraps_text(TokenizerStyle style)
{
    return style != STYLE_GPT2;
}

typedef struct TextSink {
    bool (*take)(void *context, Bytes text, Error *err);
    void *context;
} TextSink;

/* Texts from anywhere, which `run` hands to a sink one by one. */
typedef struct TextFeed {
    bool (*run)(void *subject, TextSink sink, Error *err);
    void *subject;
} TextFeed;

/* Learns a byte-level BPE of up to `size` tokens: fewer if the text runs out of pairs. They include
 * all bytes and the style's special tokens. `threads` changes no byte of the result. */
bool tokenizer_train(Tokenizer **tokenizer, const TextFiles *files, int64_t size,
                     TokenizerStyle style, int threads, Error *err);
bool tokenizer_train_on_feed(Tokenizer **tokenizer, TextFeed feed, int64_t size,
                             TokenizerStyle style, Error *err);

/* A tokenizer.json that the `tokenizers` package loads, and that gives a text the same ids. */
Bytes tokenizer_json(const Tokenizer *tokenizer);

/* The tokenizer.json and tokenizer_config.json to save with a model. Together they open as the same
 * tokenizer, and put the same tokens around a text as training does. The caller
 * owns the config. */
Bytes tokenizer_json_for(Arena *arena, const Tokenizer *tokenizer, TokenizerStyle style);
json_t *tokenizer_describe(const Tokenizer *tokenizer, TokenizerStyle style, int64_t length);

/* The first id that stands for one token in `a` and for another in `b`, or NO_TOKEN. */
int32_t tokenizer_first_conflict(const Tokenizer *a, const Tokenizer *b);

/* Of all that decides the ids, however it was stored. */
uint64_t tokenizer_fingerprint(const Tokenizer *tokenizer);

bool tokenizer_is_word_piece(const Tokenizer *tokenizer);

/* The largest id, plus one. */
int32_t tokenizer_size(const Tokenizer *tokenizer);

/* NO_TOKEN where it has none. GPT-2's <|endoftext|> is both `begin` and `end`. */
typedef struct SpecialTokens {
    int32_t begin, end, pad, mask;
} SpecialTokens;

SpecialTokens tokenizer_specials(const Tokenizer *tokenizer);
bool tokenizer_is_special(const Tokenizer *tokenizer, int32_t id);

/* What the post-processor (TemplateProcessing) puts around a text, such as BOS and EOS; NO_TOKEN
 * where it puts nothing. */
typedef struct TokenTemplate {
    int32_t before, after;
} TokenTemplate;

TokenTemplate tokenizer_template(const Tokenizer *tokenizer);

/* The Jinja text of its chat template, or of the default among several. NULL if it has none. */
const char *tokenizer_chat_template(const Tokenizer *tokenizer);

/* The bytes that an id stands for, which need not be whole characters; under WordPiece, its name.
 * None for an unknown id. */
Bytes tokenizer_token(const Tokenizer *tokenizer, int32_t id);

typedef struct Tokens {
    const int32_t *ids;
    int64_t count;
} Tokens;

/* As UTF-8, with U+FFFD for bytes that are no whole character, and for a null. */
const char *tokenizer_decode(Arena *arena, const Tokenizer *tokenizer, Tokens tokens);

/* Decodes tokens as they come. Zeroed but for the tokenizer, it is at the start of a text. */
typedef struct Detokenizer {
    const Tokenizer *tokenizer;
    bool has_begun;
    uint8_t pending[3]; /* the start of a character that a later token may finish */
    size_t pending_size;
} Detokenizer;

/* The text that the tokens add. The calls up to the last one together give tokenizer_decode's. */
const char *detokenizer_run(Arena *arena, Detokenizer *detokenizer, Tokens tokens, bool is_last);

enum { MAX_TEXTS = 2, MAX_FRAME_PARTS = 8 };

/* How one text or a pair becomes a sample: "[CLS] A [SEP] B [SEP]". */
typedef struct Framing {
    int count;
    struct FramePart {
        int32_t id; /* NO_TOKEN for the next text */
        int32_t type;
    } parts[MAX_FRAME_PARTS];
    bool keeps_ends; /* a text that is too long loses its start */
} Framing;

/* Refuses a tokenizer that has no tokens to put around so many texts. */
bool tokenizer_framing(Framing *framing, const Tokenizer *tokenizer, int texts, Error *err);

/* Shortens the texts so that they have `room` tokens together, as truncation `longest_first` does.
 * An absent second text is empty. */
void framing_truncate(Range texts[MAX_TEXTS], const Framing *framing, int64_t room);

enum { TEXT_MAX_MIB = 1024 };

/* One thread's working memory, and its cache of words. The tokenizer outlives it. */
typedef struct Encoder Encoder;

bool encoder_new(Encoder **encoder, const Tokenizer *tokenizer, Error *err);
/* Lends the ids until the next call. It puts no special token around the text, but knows those
 * within it. Refuses text that is not UTF-8. */
bool encoder_run(Tokens *tokens, Encoder *encoder, Bytes text, Error *err);
/* The same for a part of a text. Only the first part gets a prefix space. */
bool encoder_run_part(Tokens *tokens, Encoder *encoder, Bytes text, bool is_first, Error *err);
/* From now on a special token's name is text like any other, as with split_special_tokens. */
void encoder_split_special_tokens(Encoder *encoder);
/* A place near the end of well-formed text at which a new part may begin with no id changed,
 * whatever follows the text. It is 0 if none is found. */
bool encoder_find_cut(size_t *cut, Encoder *encoder, Bytes text, Error *err);
/* May be called with NULL. */
void encoder_free(Encoder *encoder);
