/* For the tests of text. A tokenizer of this size has no merges, so each byte is a token. */
#pragma once

#include "tests/unit/data_fixture.h"

#include <zlib.h>

#define TEXT_FILE "format: text\ntrain: a\ncache: cache\n"

enum { CAUSAL_BYTES = 257, MASKED_BYTES = 261, PADDING_ID = 1 };

static inline void ask_for(const Targets *targets)
{
    request.targets = targets;
    request.text = targets == &masked_token_targets
                       ? (TextRequest){PADDING_ID, MASKED_BYTES, .tokenizer = NULL}
                       : (TextRequest){NO_TOKEN, CAUSAL_BYTES, .tokenizer = NULL};
}

static inline void write_string(const char *name, const char *text)
{
    write_file(name, (Bytes){text, strlen(text)}, TEXT(""));
}

static inline void write_gzipped(const char *name, const char *text)
{
    gzFile file = gzopen(new_path(name), "wb");
    assert_int_equal(gzputs(file, text), strlen(text));
    assert_int_equal(gzclose(file), Z_OK);
}

/* Lines of 1 to `longest` random letters. */
static inline const char *random_lines(int count, int longest)
{
    char *text = arena_allocate(&arena, (size_t)count * (longest + 1) + 1);
    uint32_t state = 1;
    for (int line = 0, at = 0; line < count; line++) {
        state = state * 1664525 + 1013904223;
        for (uint32_t left = 1 + (state >> 16) % longest; left; left--) {
            state = state * 1664525 + 1013904223;
            text[at++] = (char)('a' + (state >> 16) % 26);
        }
        text[at++] = '\n';
    }
    return text;
}

typedef struct TextBatch {
    MicroBatchHeader place;
    Capacity capacity;
    int32_t *ids, *positions, *token_indices, *labels, *rows, *row_token_indices;
    int32_t (*spans)[2];
} TextBatch;

static inline TextBatch micro_batch_of(uint8_t *batch, const Dataset *dataset, LoaderPlan plan)
{
    BatchLayout layout = layout_of(dataset, plan);
    MicroBatchHeader place = *(MicroBatchHeader *)part_of(batch, layout, "place");
    LengthBuckets length_buckets =
        batch_length_buckets(&dataset_info(dataset)->format, plan.micro_batch_size);
    return (TextBatch){place,
                       length_buckets.capacities[place.length_bucket],
                       part_of(batch, layout, "ids"),
                       part_of(batch, layout, "positions"),
                       part_of(batch, layout, "token_indices"),
                       part_of(batch, layout, "labels"),
                       batch_field(&layout, "rows") ? part_of(batch, layout, "rows") : NULL,
                       part_of(batch, layout, "row_token_indices"),
                       part_of(batch, layout, "spans")};
}

static inline void unmask(TextBatch micro_batch)
{
    for (int64_t i = 0;
         micro_batch.rows && i < micro_batch.capacity.targets && micro_batch.rows[i] >= 0; i++)
        micro_batch.ids[micro_batch.rows[i]] = micro_batch.labels[i];
}

/* `end` is $, `begin` is ^, and without a tokenizer each id is a number and a space. */
static inline const char *spell(const Tokenizer *tokenizer, const int32_t *ids, int count)
{
    const char *text = "";
    for (int i = 0; i < count; i++) {
        if (!tokenizer) {
            text = arena_format(&arena, "%s%d ", text, ids[i]);
            continue;
        }
        SpecialTokens specials = tokenizer_specials(tokenizer);
        Bytes token = ids[i] == specials.end     ? TEXT("$")
                      : ids[i] == specials.begin ? TEXT("^")
                                                 : tokenizer_token(tokenizer, ids[i]);
        text = arena_format(&arena, "%s%.*s", text, (int)token.size, (const char *)token.data);
    }
    return text;
}

/* Each sample in brackets: unmasked, or as "inputs>targets". */
static inline const char *spell_split(const Dataset *dataset, Split split)
{
    LoaderPlan plan = evaluation_plan(dataset, split);
    TextBatch micro_batch = micro_batch_of(*end_readback(dataset, plan), dataset, plan);
    const Tokenizer *tokenizer = dataset_info(dataset)->text.tokenizer;
    unmask(micro_batch);
    const char *text = "";
    for (int64_t i = 0; i < plan.micro_batch_size - 1; i++) {
        int first = micro_batch.spans[i][0];
        int count = micro_batch.spans[i][1];
        text = arena_format(
            &arena, "%s[%s%s%s]", text, spell(tokenizer, micro_batch.ids + first, count),
            micro_batch.rows ? "" : ">",
            micro_batch.rows ? "" : spell(tokenizer, micro_batch.labels + first, count));
    }
    return text;
}

static inline void assert_spells(const char *yaml, const char *expected)
{
    Dataset *dataset = open_data(yaml);
    assert_string_equal(spell_split(dataset, SPLIT_TRAIN), expected);
    dataset_free(dataset);
}
