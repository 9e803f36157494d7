#include "data/text/split_names.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

static const char *const training_words[] = {"train", "training", NULL};
static const char *const scoring_words[] = {"val",  "valid", "validation", "dev",
                                            "eval", "test",  "testing",    NULL};

/* Where one of `words` stands between non-letters, in the first part of a path; or -1. */
static int find_word(const char *path, const char *const *words)
{
    for (int start = 0, end; path[start] && path[start] != '/'; start = end + (end == start)) {
        for (end = start; isalpha((unsigned char)path[end]);)
            end++;
        size_t length = end - start;
        for (const char *const *word = words; *word; word++)
            if (strlen(*word) == length && strncasecmp(path + start, *word, length) == 0)
                return start;
    }
    return -1;
}

/* Deeper names are not looked at, since a corpus of code has many a train.py beside a test.py. */
static bool check_folder(const Listing *train, const char *folder, Arena *arena, Error *err)
{
    size_t length = strlen(folder);
    const char **training = NULL, **scoring = NULL;
    int training_count = 0, scoring_count = 0;
    for (int i = 0; i < train->count; i++) {
        const char *path = train->files[i].path;
        if (strncmp(path, folder, length) != 0 || path[length] != '/')
            continue;
        const char *name = path + length + 1;
        if (find_word(name, training_words) >= 0)
            ARENA_APPEND(arena, training, training_count, name);
        else if (find_word(name, scoring_words) >= 0)
            ARENA_APPEND(arena, scoring, scoring_count, name);
    }
    for (int i = 0; i < scoring_count; i++) {
        int start = find_word(scoring[i], scoring_words);
        for (int j = 0; j < training_count; j++) {
            if (strncmp(training[j], scoring[i], start) != 0)
                continue;
            if (find_word(training[j], training_words) == start)
                return refuse(err,
                              "%s holds %s beside %s, so it looks like data for scoring; name it "
                              "in data.valid or data.test, or list the files to train on",
                              folder, scoring[i], training[j]);
        }
    }
    return true;
}

bool split_names_check(const Listing *train, const SplitFiles *source, Arena *arena, Error *err)
{
    for (int i = 0; i < source->path_count; i++)
        if (!check_folder(train, source->paths[i].text, arena, err))
            return false;
    return true;
}
