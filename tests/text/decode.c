/* For each list of ids in the JSON on standard input, prints its text whole and token by token. */
#include "data/tokenizer/tokenizer.h"

#include <stdio.h>

static void print_texts(const Tokenizer *tokenizer, const json_t *list)
{
    ScratchArena arena = {0};
    size_t count = json_array_size(list);
    int32_t *ids = ARENA_NEW(&arena, int32_t, count);
    Detokenizer detokenizer = {.tokenizer = tokenizer};
    json_t *steps = json_array();
    for (size_t i = 0; i < count; i++) {
        ids[i] = (int32_t)json_integer_value(json_array_get(list, i));
        const char *step =
            detokenizer_run(&arena, &detokenizer, (Tokens){&ids[i], 1}, i + 1 == count);
        json_array_append_new(steps, json_string(step));
    }
    const char *whole = tokenizer_decode(&arena, tokenizer, (Tokens){ids, (int64_t)count});
    json_auto_t *both = json_pack("[s, o]", whole, steps);
    puts(json_format(&arena, both, JSON_ENSURE_ASCII));
}

int main(int count, char **words)
{
    Tokenizer *tokenizer;
    Error err = {.message = "usage: decode_tokens TOKENIZER < IDS"};
    if (count != 2 || !tokenizer_open(&tokenizer, words[1], &err)) {
        error_report(&err);
        return 2;
    }
    json_auto_t *lists = json_loadf(stdin, 0, NULL);
    for (size_t i = 0; i < json_array_size(lists); i++)
        print_texts(tokenizer, json_array_get(lists, i));
    tokenizer_free(tokenizer);
    return 0;
}
