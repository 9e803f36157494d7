#include "data/tokenizer/census.h"

#include "base/arena.h"
#include "base/crew.h"
#include "data/text/held_text.h"
#include "data/tokenizer/splitter.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { SHARE_BYTES = 128 * 1024, SHARE_LINES = 4096, MAX_THREADS = 16 };

typedef struct Census {
    struct Counter *counters;
    atomic_int claimed; /* of those */
    pthread_mutex_t lock;
    Lines *lines;
    const HeldText *held;
    bool is_over; /* the text has ended, or a counter has failed */
} Census;

/* One thread, which copies lines in its turn and counts them in a lexicon of its own. */
typedef struct Counter {
    Splitter *splitter;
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
           (words->byte_count <= (size_t)CENSUS_MAX_MIB << 20 ||
            refuse(err, "the text's distinct words are over the limit of %d MiB; train on a part",
                   CENSUS_MAX_MIB));
}

static bool receive(void *words, int32_t id, Bytes word, Error *err)
{
    return id != NO_TOKEN || count_word(words, word, 1, err);
}

static bool copy_lines(Counter *counter, Census *census, Error *err)
{
    size_t size = 0;
    counter->line_count = 0;
    while (!census->is_over && size < SHARE_BYTES && counter->line_count < SHARE_LINES) {
        Line line;
        if (!lines_next(&line, census->lines, err))
            return false;
        census->is_over = !line.text.data;
        if (census->is_over)
            break;
        Bytes parts[PART_COUNT];
        held_text_divide(parts, census->held, &line);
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
    Census *census = argument;
    Counter *counter = &census->counters[atomic_fetch_add(&census->claimed, 1)];
    do {
        pthread_mutex_lock(&census->lock);
        census->is_over |= counter->failed;
        counter->failed |= !copy_lines(counter, census, &counter->err);
        census->is_over |= counter->failed;
        pthread_mutex_unlock(&census->lock);
        for (int i = 0; i < counter->line_count && !counter->failed; i++) {
            const size_t *bounds = &counter->bounds[i];
            Bytes line = {counter->text + bounds[0], bounds[1] - bounds[0]};
            counter->failed = !splitter_run(counter->splitter, line, true, &counter->err);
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

bool census_take(Lexicon *words, const Tokenizer *tokenizer, const TextFiles *files, int threads,
                 Error *err)
{
    /* One reader cannot feed more, and each holds its own copy of the common words. */
    threads = (int)larger(1, smaller(threads, MAX_THREADS));
    Arena arena = {0};
    Counter *counters = ARENA_NEW(&arena, Counter, threads);
    Census census = {.counters = counters, .held = files->held, .lock = PTHREAD_MUTEX_INITIALIZER};
    bool counted = lines_open(&census.lines, files, err);
    for (int i = 0; counted && i < threads; i++)
        counted = splitter_new(&counters[i].splitter, tokenizer, receive, &counters[i].words, err);
    if (counted)
        crew_run(threads, count_lines, &census);
    for (int i = 0; i < threads; i++) {
        counted = counted && gather(words, &counters[i], err);
        lexicon_free(&counters[i].words);
        splitter_free(counters[i].splitter);
        free(counters[i].text);
    }
    lines_close(census.lines);
    arena_free(&arena);
    return counted;
}
