/* The files of a tiny tokenizer like RoBERTa's. */
#pragma once

#include "data/tokenizer/byte_alphabet.h"
#include "tests/fuzz/fuzz.h"

#define MERGES "#version: 0.2\nt h\nth e\nĠ the\n"

static inline Bytes vocabulary_json(Arena *arena)
{
    static const char *const names[] = {"<s>", "<pad>", "</s>", "<mask>", "th", "the", "Ġthe"};
    const char *text = "";
    for (int id = 0; id < COUNT_OF(names) + 256; id++) {
        const char *name =
            id < COUNT_OF(names)
                ? names[id]
                : arena_format(arena, "%s", byte_alphabet_of(id - COUNT_OF(names)).text);
        text = arena_format(arena, "%s%s\"%s%s\":%d", text, id ? "," : "{",
                            strchr("\"\\", *name) ? "\\" : "", name, id);
    }
    return bytes_of(arena_format(arena, "%s}", text));
}
