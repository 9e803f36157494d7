#include "data/text/given_texts.h"

#include "base/containers/reserve.h"
#include "base/os/extensions.h"
#include "data/table/table.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

bool word_names_file(const char *word)
{
    struct stat status;
    if (stat(word, &status) == 0)
        return !S_ISDIR(status.st_mode) || (strchr(word, '/') && word[strspn(word, "./")]);
    bool has_space = strchr(word, ' ');
    bool begins_as_path = glob_matches("@(/|./|../)[!/* ]*", word);
    bool ends_as_path = glob_matches("*.@(txt|jsonl|gz)", word) || path_is_table(word);
    return ends_as_path ? !has_space || begins_as_path : begins_as_path && !has_space;
}

typedef struct GivenTexts {
    Texts words;
    int texts; /* of a sample */
    struct TextPlace {
        const char *word;
        int64_t line; /* 0 where the word is the text */
    } * places;
    size_t count, capacity;
} GivenTexts;

static bool hand_over(GivenTexts *given, struct TextPlace place, Bytes text, TextSink sink,
                      Error *err)
{
    if (!RESERVE(given->places, given->capacity, given->count + 1, err))
        return false;
    given->places[given->count++] = place;
    return sink.take(sink.context, text, err);
}

static bool feed_file(GivenTexts *given, const char *path, TextSink sink, Error *err)
{
    if (path_is_table(path))
        return refuse(err, "%s is a table, and other inputs are not; predict the two apart", path);
    if (given->texts > 1)
        return refuse(err,
                      "%s has one text on each line, and the model takes pairs; give a table with "
                      "both columns",
                      path);
    TextFiles files = {&path, .count = 1};
    Lines *lines = NULL;
    Line line;
    size_t before = given->count;
    bool read = lines_open(&lines, &files, err);
    while (read && (read = lines_next(&line, lines, err)) && line.text.data)
        read = hand_over(given, (struct TextPlace){path, line.number}, line.text, sink, err);
    lines_close(lines);
    return read && (given->count > before || refuse(err, "%s has no text", path));
}

static bool feed_words(void *subject, TextSink sink, Error *err)
{
    Samples *samples = subject;
    GivenTexts *given = samples->state;
    for (int i = 0; i < given->words.count; i++) {
        const char *word = given->words.values[i];
        if (word_names_file(word)) {
            if (!feed_file(given, word, sink, err))
                return false;
        } else if (!hand_over(given, (struct TextPlace){word, 0}, (Bytes){word, strlen(word)}, sink,
                              err)) {
            return fail_within(err, "the text %s", word_quoted(word).text);
        }
    }
    if (given->count % given->texts)
        return refuse(err, "the model takes pairs of texts, and the last one has no partner; give "
                           "them two by two");
    return samples_reserve(samples, (int64_t)given->count / given->texts, err);
}

static const char *name_of(Arena *arena, const Samples *samples, int64_t index)
{
    const GivenTexts *given = samples->state;
    const struct TextPlace *place = &given->places[index * given->texts];
    if (place->line)
        return arena_format(arena, "%s:%" PRId64, place->word, place->line);
    return given->texts == 1 ? place->word
                             : arena_format(arena, "%s | %s", place[0].word, place[1].word);
}

static void close_given(void *state)
{
    free(((GivenTexts *)state)->places);
}

static const Source given_texts_source = {.name_of = name_of, .close = close_given};

TextFeed given_texts_open(Samples *samples, Texts words, int texts)
{
    *samples = (Samples){.source = &given_texts_source, .inputs_from.name = words.values[0]};
    GivenTexts *given = samples->state = ARENA_NEW(&samples->arena, GivenTexts, 1);
    *given = (GivenTexts){words, .texts = texts};
    return (TextFeed){feed_words, samples};
}
