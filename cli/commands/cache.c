#include "data/cache.h"
#include "base/hub/reference.h"
#include "base/words.h"
#include "cli/commands/command.h"
#include "cli/show/output.h"

#include <string.h>
#include <sys/stat.h>
#include <time.h>

#define MODEL_PREFIX "models--"

/* Links count for nothing: a snapshot's lead to blobs that are counted. */
static int64_t tree_bytes(const char *path)
{
    struct stat status;
    if (lstat(path, &status) != 0)
        return 0;
    if (!S_ISDIR(status.st_mode))
        return S_ISREG(status.st_mode) ? status.st_size : 0;
    ScratchArena arena = {0};
    FileNames files = {0};
    folder_list(&files, &arena, path, &(Error){0});
    int64_t bytes = 0;
    for (int i = 0; i < files.count; i++)
        bytes += tree_bytes(folder_file(&arena, path, files.names[i]));
    return bytes;
}

static bool list_models(Arena *arena, Error *err)
{
    const char *folder;
    FileNames files;
    if (!hub_cache(&folder, arena, err) || !folder_list(&files, arena, folder, err))
        return false;
    int models = 0;
    int64_t total = 0;
    for (int i = 0; i < files.count; i++) {
        if (strncmp(files.names[i], MODEL_PREFIX, strlen(MODEL_PREFIX)) != 0)
            continue;
        int64_t bytes = tree_bytes(folder_file(arena, folder, files.names[i]));
        printf("%s%10s  %s\n", models++ ? "" : "\n", bytes_text(bytes).text, files.names[i]);
        total += bytes;
    }
    if (models)
        printf("%s of %s in %s, which other programs share; remove a model's folder to free it\n",
               bytes_text(total).text, counted(models, "model").text, folder);
    return true;
}

static void list_entries(const CacheList *entries, const char *folder)
{
    int64_t total = 0;
    for (const ListedCache *entry = entries->items; entry < entries->items + entries->count;
         entry++) {
        char date[32] = "";
        struct tm parts;
        if (localtime_r(&entry->made, &parts))
            strftime(date, sizeof date, "%Y-%m-%d %H:%M", &parts);
        printf("%10s  %s  %-15s  %s\n", bytes_text(entry->bytes).text, date, entry->contents,
               entry->name);
        total += entry->bytes;
    }
    printf("%s of %s in %s\n", bytes_text(total).text, counted(entries->count, "cache").text,
           folder);
}

static bool clear_entries(const CacheList *entries, const char *folder, Error *err)
{
    int removed = 0;
    int64_t total = 0;
    for (const ListedCache *entry = entries->items; entry < entries->items + entries->count;
         entry++) {
        bool is_removed;
        if (!cache_remove(&is_removed, folder, entry, err))
            return false;
        if (!is_removed)
            printf("%s stays, as a run is making it\n", entry->name);
        removed += is_removed;
        total += is_removed ? entry->bytes : 0;
    }
    printf("removed %s of %s from %s\n", bytes_text(total).text, counted(removed, "cache").text,
           folder);
    return true;
}

static bool act(Arena *arena, const Arguments *arguments, Error *err)
{
    enum { LIST, CLEAR };
    static const char *const actions[] = {"list", "clear", NULL};
    const char *word = arguments->subject ? arguments->subject : actions[LIST];
    int action = words_find(actions, word);
    if (action < 0)
        return word_refuse(err, word, actions, "cache cannot %s", word_quoted(word).text);
    if (arguments->override_count > 1)
        return refuse(err, "unexpected %s; name one folder",
                      word_quoted(arguments->overrides[1]).text);
    const char *named = arguments->override_count ? arguments->overrides[0] : NULL;
    if (named && !path_is_folder(named))
        return refuse(err, "%s is not a folder; name a recipe's data.cache", named);
    const char *folder = named ? named : cache_user_folder(arena);
    if (!folder)
        return refuse(err, "without HOME there is no usual cache; name a recipe's data.cache");
    CacheList entries;
    if (!cache_list(&entries, arena, folder, err))
        return false;
    if (action == CLEAR)
        return clear_entries(&entries, folder, err);
    list_entries(&entries, folder);
    return named || list_models(arena, err);
}

const Command cache_command = {
    .name = "cache",
    .usage = "list|clear [FOLDER]",
    .summary = "Lists or removes the tokens and decoded images that runs have kept.",
    .details = "FOLDER is a recipe's data.cache; by default $XDG_CACHE_HOME/lockstep or\n"
               "~/.cache/lockstep. `clear` removes no other file there, and runs make again what\n"
               "they need. Downloaded models are listed too, and never removed.\n",
    .takes_files = true,
    .act = act,
};
