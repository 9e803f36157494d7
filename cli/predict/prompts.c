#include "cli/predict/prompts.h"

#include "base/os/extensions.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

typedef struct Collector {
    Prompts *prompts;
    Arena *arena;
    const char *field;
    const TextFormat *format;
    const Tokenizer *tokenizer;
    SpecialTokens special;
    Encoder *encoder;
} Collector;

static bool wrap_masked(Tokens *tokens, const Collector *collector, Error *err)
{
    int64_t count = tokens->count + 2;
    if (count > collector->format->length)
        return refuse(err,
                      "it has %" PRId64 " tokens, and the run's data.sequence_length is %" PRId64
                      "; shorten it",
                      count, collector->format->length);
    int32_t *ids = ARENA_NEW(collector->arena, int32_t, count);
    bool has_mask = false;
    for (int64_t i = 0; i < tokens->count; i++) {
        ids[i + 1] = tokens->ids[i];
        has_mask = has_mask || tokens->ids[i] == collector->special.mask;
    }
    ids[0] = collector->special.begin;
    ids[count - 1] = collector->special.end;
    *tokens = (Tokens){ids, count};
    Bytes mask = tokenizer_token(collector->tokenizer, collector->special.mask);
    return has_mask || refuse(err, "it has nothing to fill in; write %.*s in place of a word",
                              (int)mask.size, (const char *)mask.data);
}

static bool begin_causal(Tokens *tokens, const Collector *collector, Error *err)
{
    int32_t prefix = tokenizer_frame(collector->tokenizer).before;
    /* A document begins after the end of the last. */
    if (prefix == NO_TOKEN && !tokens->count)
        prefix = collector->special.end;
    int64_t added = prefix != NO_TOKEN;
    int32_t *ids = ARENA_NEW(collector->arena, int32_t, tokens->count + 1);
    ids[0] = prefix;
    memcpy(ids + added, tokens->ids, tokens->count * sizeof *ids);
    *tokens = (Tokens){ids, tokens->count + added};
    return tokens->count ||
           refuse(err, "it is empty, and the tokenizer has no token to begin with");
}

static bool add_prompt(const Collector *collector, Bytes text, Error *err)
{
    Tokens tokens;
    if (!encoder_run(&tokens, collector->encoder, text, err))
        return false;
    bool is_masked = collector->format->objective == OBJECTIVE_MASKED;
    if (is_masked ? !wrap_masked(&tokens, collector, err) : !begin_causal(&tokens, collector, err))
        return false;
    Prompt prompt = {
        arena_format(collector->arena, "%.*s", (int)text.size, (const char *)text.data), tokens};
    ARENA_APPEND(collector->arena, collector->prompts->values, collector->prompts->count, prompt);
    return true;
}

static bool add_file(const Collector *collector, const char *path, Error *err)
{
    TextFiles files = {&path, 1, .field = collector->field};
    Lines *lines = NULL;
    Line line;
    int before = collector->prompts->count;
    bool read = lines_open(&lines, &files, err);
    while (read && (read = lines_next(&line, lines, err)) && line.text.data)
        read = add_prompt(collector, line.text, err) ||
               fail_within(err, "%s:%" PRId64, path, line.number);
    lines_close(lines);
    return read && (collector->prompts->count > before || refuse(err, "%s has no text", path));
}

/* A mistyped name should not be taken for a text, nor a text for a folder that happens to exist. */
static bool names_file(const char *word)
{
    struct stat status;
    if (stat(word, &status) == 0)
        return !S_ISDIR(status.st_mode) || (strchr(word, '/') && word[strspn(word, "./")]);
    bool has_space = strchr(word, ' ');
    bool begins_as_path = glob_matches("@(/|./|../)[!/* ]*", word);
    bool ends_as_path = glob_matches("*.@(txt|jsonl|gz)", word);
    return ends_as_path ? !has_space || begins_as_path : begins_as_path && !has_space;
}

bool prompts_read(Prompts *prompts, Arena *arena, Texts words, const char *field,
                  const Tokenizer *tokenizer, const TextFormat *format, Error *err)
{
    *prompts = (Prompts){0};
    Collector collector = {prompts, arena, field, format, tokenizer, tokenizer_specials(tokenizer),
                           NULL};
    bool read = encoder_new(&collector.encoder, tokenizer, err);
    for (int i = 0; read && i < words.count; i++) {
        const char *word = words.values[i];
        read = names_file(word) ? add_file(&collector, word, err)
                                : add_prompt(&collector, (Bytes){word, strlen(word)}, err) ||
                                      fail_within(err, "the text %s", word_quoted(word).text);
    }
    encoder_free(collector.encoder);
    return read;
}
