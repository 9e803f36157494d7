#include "cli/predict/prompts.h"

#include "data/text/chat.h"
#include "data/text/given_texts.h"

#include <inttypes.h>
#include <string.h>

typedef struct Collector {
    Prompts *prompts;
    Arena *arena;
    PromptOptions options;
    const Job *job;
    const Tokenizer *tokenizer;
    Encoder *encoder;
    ChatEncoder *chat;
} Collector;

static bool encode_text(Tokens *tokens, const Collector *collector, Bytes text, Error *err)
{
    const Job *job = collector->job;
    return encoder_run(tokens, collector->encoder, text, err) &&
           job->task->prompting->add_special_tokens(tokens, collector->arena, collector->tokenizer,
                                                    job->model.format.text.length, err);
}

static bool encode_message(Tokens *tokens, const Collector *collector, const char *text, Error *err)
{
    Message messages[] = {{ROLE_SYSTEM, .content = collector->options.system},
                          {ROLE_USER, .content = text}};
    int skipped = !collector->options.system;
    Conversation conversation = {messages + skipped, COUNT_OF(messages) - skipped};
    if (!chat_encode_prompt(tokens, collector->chat, conversation, err))
        return false;
    int64_t length = collector->job->model.format.text.length;
    if (tokens->count > length)
        return refuse(err,
                      "it has %" PRId64 " tokens in the chat format, and the model sees %" PRId64
                      "; shorten it",
                      tokens->count, length);
    tokens->ids = arena_copy(collector->arena, tokens->ids, tokens->count * sizeof *tokens->ids);
    return tokens->count || refuse(err, "it is empty, and the chat format adds nothing to it");
}

static bool add_prompt(const Collector *collector, Bytes text, Error *err)
{
    Prompt prompt = {
        .text = arena_format(collector->arena, "%.*s", (int)text.size, (const char *)text.data)};
    bool encoded = collector->chat ? encode_message(&prompt.tokens, collector, prompt.text, err)
                                   : encode_text(&prompt.tokens, collector, text, err);
    if (!encoded)
        return false;
    ARENA_APPEND(collector->arena, collector->prompts->values, collector->prompts->count, prompt);
    return true;
}

static bool add_file(const Collector *collector, const char *path, Error *err)
{
    TextFiles files = {&path, 1, .field = collector->options.field};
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

bool prompts_read(Prompts *prompts, Arena *arena, Texts words, PromptOptions options,
                  const Tokenizer *tokenizer, const Job *job, Error *err)
{
    *prompts = (Prompts){0};
    Collector collector = {prompts, arena, options, job, .tokenizer = tokenizer};
    bool read = options.chat ? chat_encoder_new(&collector.chat, options.chat, tokenizer, err)
                             : encoder_new(&collector.encoder, tokenizer, err);
    for (int i = 0; read && i < words.count; i++) {
        const char *word = words.values[i];
        read = word_names_file(word) ? add_file(&collector, word, err)
                                     : add_prompt(&collector, (Bytes){word, strlen(word)}, err) ||
                                           fail_within(err, "the text %s", word_quoted(word).text);
    }
    encoder_free(collector.encoder);
    chat_encoder_free(collector.chat);
    return read;
}
