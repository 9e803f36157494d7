#include "cli/predict/stream.h"

#include <ctype.h>
#include <stdio.h>

static void print_new(TextStream *stream, Tokens tokens, bool is_last)
{
    ScratchArena arena = {0};
    Tokens fresh = {tokens.ids + stream->printed, tokens.count - stream->printed};
    for (const char *at = detokenizer_run(&arena, &stream->detokenizer, fresh, is_last); *at; at++)
        putchar(iscntrl((unsigned char)*at) && *at != '\n' && *at != '\t' ? '?' : *at);
    stream->printed = tokens.count;
}

void text_stream_print(void *context, Tokens tokens)
{
    print_new(context, tokens, false);
    fflush(stdout);
}

void text_stream_end(TextStream *stream, Tokens tokens)
{
    print_new(stream, tokens, true);
    putchar('\n');
}
