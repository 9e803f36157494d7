#include "data/tokenizer/word_counts.h"

#include "base/arena.h"
#include "base/os/parallel_for.h"
#include "data/text/held_text.h"
#include "data/tokenizer/pre_tokenizer.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { SHARE_BYTES = 128 * 1024, SHARE_LINES = 4096, MAX_THREADS = 16 };

typedef struct WordCounts {
    struct Counter *counters;
    atomic_int claimed; /* of those */
    pthread_mutex_t lock;
    Lines *lines;
    const HeldText *held;
    bool is_over; /* the text has ended, or a counter has failed */
} WordCounts;

/* One thread, which copies lines in its turn and counts them in a lexicon of its own. */
typedef struct Counter {
    PreTokenizer *pre_tokenizer;
    Lexicon words;
    uint8_t *text;
    size_t capacity;
    size_t bounds[SHARE_LINES + 1];
    int line_count;
    bool failed;
    Error err;
} Counter;

static bool count_word(Lexicon *words, Bytes word, int64_t times, Error *err)
{
    return lexicon_add(words, word, times, err) &&
           (words->byte_count <= (size_t)WORD_COUNTS_MAX_MIB << 20 ||
            refuse(err, "the text's distinct words are over the limit of %d MiB; train on a part",
                   WORD_COUNTS_MAX_MIB));
}

static bool receive(void *words, int32_t id, Bytes word, Error *err)
{
    return id != NO_TOKEN || count_word(words, word, 1, err);
}

static bool copy_lines(Counter *counter, WordCounts *word_counts, Error *err)
{
    size_t size = 0;
    counter->line_count = 0;
    while (!word_counts->is_over && size < SHARE_BYTES && counter->line_count < SHARE_LINES) {
        Line line;
        if (!lines_next(&line, word_counts->lines, err))
            return false;
        word_counts->is_over = !line.text.data;
        if (word_counts->is_over)
            break;
        Bytes parts[PART_COUNT];
        held_text_divide(parts, word_counts->held, &line);
        Bytes kept = parts[PART_KEPT];
        if (line.is_blank || !kept.data)
            continue;
        if (!ROOM(counter->text, counter->capacity, size + kept.size, err))
            return false;
        memcpy(counter->text + size, kept.data, kept.size);
        size += kept.size;
        counter->bounds[++counter->line_count] = size;
    }
    return true;
}

static void *count_lines(void *argument)
{
    WordCounts *word_counts = argument;
    Counter *counter = &word_counts->counters[atomic_fetch_add(&word_counts->claimed, 1)];
    do {
        pthread_mutex_lock(&word_counts->lock);
        word_counts->is_over |= counter->failed;
        counter->failed |= !copy_lines(counter, word_counts, &counter->err);
        word_counts->is_over |= counter->failed;
        pthread_mutex_unlock(&word_counts->lock);
        for (int i = 0; i < counter->line_count && !counter->failed; i++) {
            const size_t *bounds = &counter->bounds[i];
            Bytes line = {counter->text + bounds[0], bounds[1] - bounds[0]};
            counter->failed = !pre_tokenizer_run(counter->pre_tokenizer, line, true, &counter->err);
        }
    } while (counter->line_count);
    return NULL;
}

static bool gather(Lexicon *words, const Counter *counter, Error *err)
{
    if (counter->failed) {
        *err = counter->err;
        return false;
    }
    for (size_t i = 0; i < counter->words.count; i++)
        if (!count_word(words, lexicon_word(&counter->words, i), counter->words.entries[i].value,
                        err))
            return false;
    return true;
}

bool word_counts_take(Lexicon *words, const Tokenizer *tokenizer, const TextFiles *files,
                      int threads, Error *err)
{
    /* One reader cannot feed more, and each holds its own copy of the common words. */
    threads = (int)larger(1, smaller(threads, MAX_THREADS));
    Arena arena = {0};
    Counter *counters = ARENA_NEW(&arena, Counter, threads);
    WordCounts word_counts = {
        .counters = counters, .held = files->held, .lock = PTHREAD_MUTEX_INITIALIZER};
    bool counted = lines_open(&word_counts.lines, files, err);
    for (int i = 0; counted && i < threads; i++)
        counted = pre_tokenizer_new(&counters[i].pre_tokenizer, tokenizer, receive,
                                    &counters[i].words, err);
    if (counted)
        parallel_for(threads, count_lines, &word_counts);
    for (int i = 0; i < threads; i++) {
        counted = counted && gather(words, &counters[i], err);
        lexicon_free(&counters[i].words);
        pre_tokenizer_free(counters[i].pre_tokenizer);
        free(counters[i].text);
    }
    lines_close(word_counts.lines);
    arena_free(&arena);
    return counted;
}
