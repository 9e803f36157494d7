
#include "base/os/extensions.h"
#include "data/mapping.h"
#include "data/sources/source.h"
#include "data/table/table.h"
#include "data/text/listing.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <xxhash.h>

/* Shards of tokens are all of one size, but differ this early. */
enum { HEAD_BYTES = 4096 };

/* A file, with what makes it quick to search for its copies. */
typedef struct FileKey {
    const ListedFile *file;
    uint64_t head; /* the hash of its first bytes */
} FileKey;

static int by_size(const void *first, const void *second)
{
    int64_t a = ((const FileKey *)first)->file->size, b = ((const FileKey *)second)->file->size;
    return (a > b) - (a < b);
}

static int by_size_and_head(const void *first, const void *second)
{
    uint64_t a = ((const FileKey *)first)->head, b = ((const FileKey *)second)->head;
    int order = by_size(first, second);
    return order ? order : (a > b) - (a < b);
}

/* A file that cannot be read is reported by its source, with its split. */
static uint64_t hash_head(const char *path)
{
    ScopedFile file = {0};
    if (!file_map(&file, path, &(Error){0}))
        return 0;
    return XXH3_64bits(file.bytes, smaller((int64_t)file.size, HEAD_BYTES));
}

static bool have_same_contents(const ListedFile *a, const ListedFile *b)
{
    if (file_id_equal(a->id, b->id))
        return true;
    uint64_t first = 0, second = 0;
    return mapping_hash_file(&first, a->path, &(Error){0}) &&
           mapping_hash_file(&second, b->path, &(Error){0}) && first == second;
}

typedef enum SplitOverlap { OVERLAP_NONE, OVERLAP_BY_FOLDER, OVERLAP_STATED } SplitOverlap;

/* How a training file is among the sorted files of another split. */
static SplitOverlap find_overlap(const ListedFile *file, const FileKey *keys, int count)
{
    FileKey key = {.file = file};
    if (file->size == 0 || !bsearch(&key, keys, count, sizeof key, by_size))
        return OVERLAP_NONE;
    key.head = hash_head(file->path);
    const FileKey *match = bsearch(&key, keys, count, sizeof key, by_size_and_head);
    if (!match)
        return OVERLAP_NONE;
    while (match > keys && by_size_and_head(match - 1, &key) == 0)
        match--;
    SplitOverlap overlap = OVERLAP_NONE;
    for (; match < keys + count && by_size_and_head(match, &key) == 0; match++) {
        if (!have_same_contents(file, match->file))
            continue;
        if (file_id_equal(file->root, file->id) || file_id_equal(file->root, match->file->root))
            return OVERLAP_STATED;
        overlap = OVERLAP_BY_FOLDER;
    }
    return overlap;
}

/* Returns the files that stay in both. */
static PathCount remove_overlap(Listing *train, const Listing *other, Arena *arena)
{
    FileKey *keys = ARENA_NEW(arena, FileKey, other->count);
    for (int i = 0; i < other->count; i++)
        keys[i] = (FileKey){&other->files[i], hash_head(other->files[i].path)};
    qsort(keys, other->count, sizeof *keys, by_size_and_head);
    PathCount shared = {0};
    int kept = 0;
    for (int i = 0; i < train->count; i++) {
        ListedFile file = train->files[i];
        SplitOverlap overlap = find_overlap(&file, keys, other->count);
        if (overlap == OVERLAP_STATED)
            path_count_add(&shared, file.path);
        if (overlap == OVERLAP_BY_FOLDER)
            path_count_add(&train->left_out, file.path);
        else
            train->files[kept++] = file;
    }
    train->count = kept;
    return shared;
}

static const char *const training_words[] = {"train", "training", NULL};
static const char *const evaluation_words[] = {"val",  "valid", "validation", "dev",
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

/* Refuses a training folder that has splits side by side, such as wiki.train.txt and
 * wiki.test.txt. Deeper names are not looked at, since a corpus of code has many a train.py beside
 * a test.py. */
static bool check_folder(const Listing *train, const char *folder, Arena *arena, Error *err)
{
    size_t length =
        path_is_pattern(folder) ? (size_t)(path_name(folder) - folder - 1) : strlen(folder);
    const char **training = NULL, **others = NULL;
    int training_count = 0, other_count = 0;
    for (int i = 0; i < train->count; i++) {
        const char *path = train->files[i].path;
        if (strncmp(path, folder, length) != 0 || path[length] != '/')
            continue;
        const char *name = path + length + 1;
        if (find_word(name, training_words) >= 0)
            ARENA_APPEND(arena, training, training_count, name);
        else if (find_word(name, evaluation_words) >= 0)
            ARENA_APPEND(arena, others, other_count, name);
    }
    for (int i = 0; i < other_count; i++) {
        int start = find_word(others[i], evaluation_words);
        for (int j = 0; j < training_count; j++) {
            if (strncmp(training[j], others[i], start) != 0)
                continue;
            if (find_word(training[j], training_words) == start)
                return refuse(
                    err,
                    "%s holds %s beside %s, so it looks like data for evaluation; name it "
                    "in data.valid or data.test, or list the files to train on",
                    folder, others[i], training[j]);
        }
    }
    return true;
}

/* Records and tokens have no usual suffix, so only what comes with a data set is known by name. */
static bool is_no_companion(const char *path)
{
    return !glob_matches_any_case("@(@(readme|licen[cs]e|copying|notice)?(.txt)|"
                                  "*.@(md|rst|pdf|html|py|ipynb|sh|pkl|yaml|yml))",
                                  path_name(path));
}

/* Which files of a folder are data. Any file may be plain text. */
static FileFilter *filter_for(const DataSettings *settings)
{
    if (data_is_table(settings))
        return path_is_table;
    return settings->field || !data_source(settings)->can_train_tokenizer ? is_no_companion : NULL;
}

static bool list_split(Listing *listing, const SplitFiles *const sources[], Split split,
                       FileFilter *admits, Arena *arena, Error *err)
{
    SplitFiles others = {0};
    for (Split other = 0; other < SPLIT_COUNT; other++)
        for (int i = 0; other != split && i < sources[other]->path_count; i++)
            ARENA_APPEND(arena, others.paths, others.path_count, sources[other]->paths[i]);
    return listing_make(listing, sources[split], &others, admits, arena, err);
}

static void note_omissions(Notes *notes, const Listing *listing, Split split, Arena *arena)
{
    if (listing->left_out.count)
        notes_add(notes, "split", "data.%s leaves out what another split has: %s",
                  split_names[split], path_count_text(arena, listing->left_out));
    if (listing->foreign.count)
        notes_add(notes, "ignored", "what is of another format in data.%s: %s", split_names[split],
                  path_count_text(arena, listing->foreign));
    if (listing->hidden.count)
        notes_add(notes, "ignored", "%d hidden %s in data.%s: %s", listing->hidden.count,
                  listing->hidden.count == 1 ? "file or folder" : "files or folders",
                  split_names[split], path_count_text(arena, listing->hidden));
}

/* A corpus may well have some tables among its files. */
static void warn_of_tables(Warnings *warnings, const Listing *train)
{
    for (int i = 0; i < train->count; i++)
        if (!glob_matches_any_case("*.@(csv|tsv)?(.gz)", train->files[i].path))
            return;
    if (train->count)
        warnings_add(warnings,
                     "%s is named as a table, but is read as plain text, with its labels and "
                     "delimiters; to train on its columns, set data.format: table and data.columns",
                     train->files[0].path);
}

bool split_files_list(TextFiles files[SPLIT_COUNT], const DataSettings *settings,
                      const DataRequest *request, Arena *arena, Error *err)
{
    Notes *notes = request->notes;
    const SplitFiles *sources[SPLIT_COUNT] = {&settings->train, &settings->valid, &settings->test};
    Listing listings[SPLIT_COUNT] = {0};
    for (Split split = 0; split < SPLIT_COUNT; split++) {
        /* The others decide which files training has, but need not exist unless they are opened. */
        bool opens = data_request_opens(request, split);
        if (!split_has_files(sources[split]) || !(opens || listings[SPLIT_TRAIN].count))
            continue;
        if (!list_split(&listings[split], sources, split, filter_for(settings), arena, err) &&
            opens)
            /* The tables to predict come from the command line. */
            return !request->is_unlabelled && data_fail_at(settings, split_names[split], err);
    }
    for (Split split = SPLIT_VALID; split < SPLIT_COUNT && listings[SPLIT_TRAIN].count; split++) {
        PathCount shared = remove_overlap(&listings[SPLIT_TRAIN], &listings[split], arena);
        /* A table's source compares the rows themselves. */
        if (shared.count && !data_is_table(settings) && request->warnings)
            warnings_add(request->warnings,
                         "data.%s is not held out, as data.train has %s too, so its scores will be "
                         "too good; name other files, or hold out a percentage as data.valid",
                         split_names[split], path_count_text(arena, shared));
    }
    if (!data_is_table(settings) && !settings->field && !request->has_run)
        warn_of_tables(request->warnings, &listings[SPLIT_TRAIN]);
    for (int i = 0; !request->has_run && i < settings->train.path_count; i++)
        if (!check_folder(&listings[SPLIT_TRAIN], settings->train.paths[i].text, arena, err))
            return data_fail_at(settings, "train", err);
    for (Split split = 0; split < SPLIT_COUNT; split++) {
        const Listing *listing = &listings[split];
        files[split] = (TextFiles){0};
        if (!data_request_opens(request, split))
            continue;
        if (listing->count == 0 && listing->left_out.count)
            return settings_refuse(err, &settings->origin, split_names[split],
                                   "it has only what another split has (%s); give it files of its "
                                   "own, or give a percentage as data.valid",
                                   path_count_text(arena, listing->left_out));
        note_omissions(notes, listing, split, arena);
        files[split] = listing_files(listing, arena);
    }
    return true;
}
