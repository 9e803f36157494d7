#include "cli/predict/stream.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

/* Under WordPiece, the space before a token depends on its having one before it. */
static const char *unprinted_text(Arena *arena, const TextStream *stream, Tokens tokens)
{
    Tokens before = {tokens.ids + larger(stream->printed - 1, 0), stream->printed > 0};
    Tokens both = {before.ids, before.count + tokens.count - stream->printed};
    return tokenizer_decode(arena, stream->tokenizer, both) +
           strlen(tokenizer_decode(arena, stream->tokenizer, before));
}

static void print(const char *text)
{
    for (; *text; text++)
        putchar(iscntrl((unsigned char)*text) && *text != '\n' && *text != '\t' ? '?' : *text);
}

/* Whether decoding has made a question mark of the last byte. */
static bool ends_within_character(const char *text, Bytes last_token)
{
    return last_token.size && ((const char *)last_token.data)[last_token.size - 1] != '?' &&
           text[strlen(text) - 1] == '?';
}

void text_stream_print(void *context, Tokens tokens)
{
    TextStream *stream = context;
    ScratchArena arena = {0};
    const char *text = unprinted_text(&arena, stream, tokens);
    if (!*text || ends_within_character(
                      text, tokenizer_token(stream->tokenizer, tokens.ids[tokens.count - 1])))
        return;
    print(text);
    fflush(stdout);
    stream->printed = tokens.count;
}

void text_stream_end(TextStream *stream, Tokens tokens)
{
    ScratchArena arena = {0};
    print(unprinted_text(&arena, stream, tokens));
    putchar('\n');
}
