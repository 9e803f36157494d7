#include "cli/predict/prompts.h"

#include "data/text/given_texts.h"

#include <inttypes.h>
#include <string.h>

typedef struct Collector {
    Prompts *prompts;
    Arena *arena;
    const char *field;
    const Job *job;
    const Tokenizer *tokenizer;
    Encoder *encoder;
} Collector;

static bool add_prompt(const Collector *collector, Bytes text, Error *err)
{
    Tokens tokens;
    if (!encoder_run(&tokens, collector->encoder, text, err))
        return false;
    const Job *job = collector->job;
    if (!job->task->prompting->add_special_tokens(&tokens, collector->arena, collector->tokenizer,
                                                  job->model.format.text.length, err))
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

bool prompts_read(Prompts *prompts, Arena *arena, Texts words, const char *field,
                  const Tokenizer *tokenizer, const Job *job, Error *err)
{
    *prompts = (Prompts){0};
    Collector collector = {prompts, arena, field, job, tokenizer, NULL};
    bool read = encoder_new(&collector.encoder, tokenizer, err);
    for (int i = 0; read && i < words.count; i++) {
        const char *word = words.values[i];
        read = word_names_file(word) ? add_file(&collector, word, err)
                                     : add_prompt(&collector, (Bytes){word, strlen(word)}, err) ||
                                           fail_within(err, "the text %s", word_quoted(word).text);
    }
    encoder_free(collector.encoder);
    return read;
}
