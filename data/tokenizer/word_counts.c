#include "data/tokenizer/parts.h"

#include "base/os/parallel_for.h"
#include "data/text/chunks.h"
#include "data/tokenizer/pre_tokenizer.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { MAX_THREADS = 16 };

typedef struct WordCounts {
    struct WordCounter *counters;
    atomic_int claimed; /* of those */
    pthread_mutex_t lock;
    Chunker chunker;
    bool has_failed;
} WordCounts;

/* One thread, which reads a chunk in its turn and counts it in a distinct of its own. */
typedef struct WordCounter {
    PreTokenizer *pre_tokenizer;
    StringMap words;
    Chunk chunk;
    bool failed;
    Error err;
} WordCounter;

static bool count_word(StringMap *words, Bytes word, int64_t times, Error *err)
{
    return string_map_add(words, word, times, err) &&
           (words->byte_count <= (size_t)WORD_COUNTS_MAX_MIB << 20 ||
            refuse(err, "the text's distinct words are over the limit of %d MiB; train on a part",
                   WORD_COUNTS_MAX_MIB));
}

static bool receive(void *words, int32_t id, Bytes word, Error *err)
{
    return id != NO_TOKEN || count_word(words, word, 1, err);
}

static bool count_chunk(WordCounter *counter, Error *err)
{
    const Passage *lines = (const Passage *)counter->chunk.passages.bytes;
    const uint8_t *text = counter->chunk.text.bytes;
    for (size_t i = 0; i < counter->chunk.passages.size / sizeof *lines; i++) {
        Bytes line = {text, lines[i].size};
        if (lines[i].part == PART_KEPT &&
            !pre_tokenizer_run(counter->pre_tokenizer, line, true, err))
            return false;
        text += line.size;
    }
    return true;
}

static void *count_lines(void *argument)
{
    WordCounts *job = argument;
    WordCounter *counter = &job->counters[atomic_fetch_add(&job->claimed, 1)];
    for (;;) {
        pthread_mutex_lock(&job->lock);
        if (!job->has_failed && !counter->failed)
            counter->failed = !chunker_read(&counter->chunk, &job->chunker, NULL, &counter->err);
        job->has_failed |= counter->failed;
        bool is_over = job->has_failed || counter->chunk.passages.size == 0;
        pthread_mutex_unlock(&job->lock);
        if (is_over)
            return NULL;
        counter->failed = !count_chunk(counter, &counter->err);
    }
}

static bool merge_counts(StringMap *words, const WordCounter *counter, Error *err)
{
    if (counter->failed) {
        *err = counter->err;
        return false;
    }
    for (size_t i = 0; i < counter->words.count; i++)
        if (!count_word(words, string_map_key(&counter->words, i), counter->words.entries[i].value,
                        err))
            return false;
    return true;
}

bool word_counts_take(StringMap *words, const Tokenizer *tokenizer, const TextFiles *files,
                      int threads, Error *err)
{
    /* One reader cannot feed more, and each holds its own copy of the common words. */
    threads = (int)larger(1, smaller(threads, MAX_THREADS));
    ScratchArena arena = {0};
    WordCounter *counters = ARENA_NEW(&arena, WordCounter, threads);
    WordCounts word_counts = {
        .counters = counters, .chunker.files = files, .lock = PTHREAD_MUTEX_INITIALIZER};
    bool counted = lines_open(&word_counts.chunker.lines, files, err);
    for (int i = 0; counted && i < threads; i++)
        counted = pre_tokenizer_new(&counters[i].pre_tokenizer, tokenizer, receive,
                                    &counters[i].words, err);
    if (counted)
        parallel_for(threads, count_lines, &word_counts);
    for (int i = 0; i < threads; i++) {
        counted = counted && merge_counts(words, &counters[i], err);
        string_map_free(&counters[i].words);
        pre_tokenizer_free(counters[i].pre_tokenizer);
        free(counters[i].chunk.text.bytes);
        free(counters[i].chunk.passages.bytes);
    }
    lines_close(word_counts.chunker.lines);
    return counted;
}

static bool count_text_words(void *pre_tokenizer, Bytes text, Error *err)
{
    return pre_tokenizer_run(pre_tokenizer, text, true, err);
}

bool word_counts_feed(StringMap *words, const Tokenizer *tokenizer, TextFeed feed, Error *err)
{
    PreTokenizer *pre_tokenizer;
    bool counted = pre_tokenizer_new(&pre_tokenizer, tokenizer, receive, words, err) &&
                   feed.run(feed.subject, (TextSink){count_text_words, pre_tokenizer}, err);
    pre_tokenizer_free(pre_tokenizer);
    return counted;
}
