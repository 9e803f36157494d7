#include "base/hub/reference.h"

#include "base/os/extensions.h"
#include "base/os/files.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FOLDER_PREFIX "models--"
#define SNAPSHOTS "/snapshots/"

enum { MAX_NAME_BYTES = 120 };

bool hub_is_reference(const char *text)
{
    return text && strncmp(text, HUB_SCHEME, strlen(HUB_SCHEME)) == 0;
}

bool hub_is_plain_name(const char *name)
{
    size_t size = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.");
    return size && size <= MAX_NAME_BYTES && !name[size] && *name != '.';
}

bool hub_is_hex(const char *text, size_t digits)
{
    return strlen(text) == digits && strspn(text, "0123456789abcdef") == digits;
}

/* Whether the text is at most so many plain names, joined by slashes. */
static bool has_plain_parts(Arena *arena, const char *text, int most)
{
    char *rest = arena_format(arena, "%s", text);
    for (int count = 1; rest; count++)
        if (count > most || !hub_is_plain_name(string_split(&rest, "/")))
            return false;
    return true;
}

bool hub_parse(HubReference *reference, Arena *arena, const char *text, Error *err)
{
    char *revision = arena_format(arena, "%s", text + strlen(HUB_SCHEME));
    const char *repository = string_split(&revision, "@");
    *reference = (HubReference){repository, revision ? revision : "main"};
    /* The hub forbids these, since two dashes stand for the slash in the cache. */
    bool has_odd_dash = glob_matches("*@(--|-/|/-)*", repository) || *repository == '-';
    if (has_odd_dash || !has_plain_parts(arena, repository, 2) ||
        !has_plain_parts(arena, reference->revision, 8))
        return refuse(err,
                      "%s is not " HUB_SCHEME "ORG/NAME or " HUB_SCHEME "ORG/NAME@REVISION, "
                      "where a revision is a commit, a branch or a tag",
                      word_quoted(text).text);
    return true;
}

bool hub_switch_is_on(const char *variable)
{
    const char *value = getenv(variable);
    bool is_on = false;
    return value && (strcmp(value, "1") == 0 || (word_boolean(&is_on, value) && is_on));
}

/* The first variable that is set gives the folder, or the one that holds it. */
typedef struct FolderVariable {
    const char *name, *suffix;
} FolderVariable;

static bool find_folder(const char **folder, Arena *arena, const FolderVariable *variables,
                        const char *suffix, Error *err)
{
    for (; variables->name; variables++) {
        const char *value = getenv(variables->name);
        if (!value || !*value)
            continue;
        char here[PATH_MAX];
        Item *item =
            item_scalar(arena, arena_format(arena, "%s%s%s", value, variables->suffix, suffix));
        item->place =
            (SourcePosition){"environment", getcwd(here, sizeof here) ? here : "/", 0, 0, 0};
        Path path;
        if (!field_path.read(&path, NULL, item, variables->name, arena, err))
            return false;
        *folder = path.text;
        return true;
    }
    return refuse(err, "there is no folder for Hugging Face's cache; set HF_HOME");
}

static const FolderVariable home_variables[] = {
    {"HF_HOME", ""}, {"XDG_CACHE_HOME", "/huggingface"}, {"HOME", "/.cache/huggingface"}, {0}};

bool hub_home(const char **folder, Arena *arena, Error *err)
{
    return find_folder(folder, arena, home_variables, "", err);
}

bool hub_cache(const char **folder, Arena *arena, Error *err)
{
    static const FolderVariable own[] = {{"HF_HUB_CACHE", ""}, {"HUGGINGFACE_HUB_CACHE", ""}, {0}};
    return find_folder(folder, arena, own, "", err) ||
           find_folder(folder, arena, home_variables, "/hub", err);
}

const char *hub_folder_name(Arena *arena, const char *repository)
{
    int owner = (int)strcspn(repository, "/");
    if (!repository[owner])
        return arena_format(arena, FOLDER_PREFIX "%s", repository);
    return arena_format(arena, FOLDER_PREFIX "%.*s--%s", owner, repository, repository + owner + 1);
}

void hub_locate(Path *path, Arena *arena)
{
    HubReference reference;
    const char *cache;
    Error ignored;
    if (hub_is_reference(path->text) && hub_parse(&reference, arena, path->text, &ignored) &&
        hub_is_hex(reference.revision, COMMIT_DIGITS) && hub_cache(&cache, arena, &ignored))
        path->text = arena_format(arena, "%s/%s" SNAPSHOTS "%s", cache,
                                  hub_folder_name(arena, reference.repository), reference.revision);
}

const char *hub_reference_of(Arena *arena, const char *path)
{
    if (!glob_matches("*/" FOLDER_PREFIX "*" SNAPSHOTS "+([0-9a-f])", path))
        return NULL;
    const char *commit = path_name(path);
    const char *folder =
        arena_format(arena, "%.*s", (int)(commit - path - strlen(SNAPSHOTS)), path);
    const char *owner = strstr(path_name(folder), "--");
    if (!owner)
        return NULL;
    owner += 2;
    const char *dashes = strstr(owner, "--");
    const char *reference = dashes ? arena_format(arena, HUB_SCHEME "%.*s/%s@%s",
                                                  (int)(dashes - owner), owner, dashes + 2, commit)
                                   : arena_format(arena, HUB_SCHEME "%s@%s", owner, commit);
    Path located = {reference};
    hub_locate(&located, arena);
    return strcmp(located.text, path) == 0 ? reference : NULL;
}
