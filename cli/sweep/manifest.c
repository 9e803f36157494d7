#include "cli/sweep/manifest.h"

#include "base/os/extensions.h"
#include "cli/run/location.h"
#include "cli/show/output.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#define FOLDER_LOGS "logs"

enum { MOST_RUNGS = 64 };

bool folder_holds_sweep(const char *path)
{
    return folder_has(path, FILE_SWEEP);
}

static json_t *manifest_json(const Manifest *manifest)
{
    json_t *trials = json_array();
    for (int i = 0; i < manifest->count; i++) {
        const Entry *trial = &manifest->trials[i];
        json_array_append_new(
            trials, json_pack("{s:s, s:o, s:I, s:s}", "name", trial->name, "values",
                              json_texts(trial->values, manifest->key_count), "steps",
                              (json_int_t)trial->steps, "fingerprint", trial->fingerprint));
    }
    const JsonMember members[] = {
        {"format", json_integer(SWEEP_FORMAT)},
        {"directory", json_text(manifest->directory)},
        {"recipe", json_text(manifest->recipe)},
        {"overrides", json_texts(manifest->overrides, manifest->override_count)},
        {"keys", json_texts(manifest->keys, manifest->key_count)},
        {"metric", json_string(manifest->metric)},
        {"factor", json_integer(manifest->factor)},
        {"rungs", json_integer(manifest->rungs)},
        {"repeats", json_integer(manifest->repeats)},
        {"trials", trials},
    };
    return json_members(members, COUNT_OF(members));
}

static bool take_text(const char **text, Arena *arena, const json_t *object, const char *key)
{
    const char *value = json_text_at(object, key);
    *text = value ? arena_format(arena, "%s", value) : NULL;
    return value != NULL;
}

static bool take_texts(const char ***texts, int *count, Arena *arena, const json_t *list)
{
    *count = (int)json_array_size(list);
    *texts = ARENA_NEW(arena, const char *, *count);
    for (int i = 0; i < *count; i++) {
        if (!json_is_string(json_array_get(list, i)))
            return false;
        (*texts)[i] = arena_format(arena, "%s", json_string_value(json_array_get(list, i)));
    }
    return json_is_array(list);
}

static bool take_entry(Entry *entry, Arena *arena, const json_t *trial, int key_count)
{
    int count;
    entry->steps = json_integer_at(trial, "steps");
    return entry->steps > 0 && take_text(&entry->name, arena, trial, "name") &&
           take_text(&entry->fingerprint, arena, trial, "fingerprint") &&
           take_texts(&entry->values, &count, arena, json_object_get(trial, "values")) &&
           count == key_count;
}

static bool take_manifest(Manifest *manifest, Arena *arena, json_t *json)
{
    json_t *trials;
    if (json_unpack(json, "{s:i, s:i, s:i, s:o}", "factor", &manifest->factor, "rungs",
                    &manifest->rungs, "repeats", &manifest->repeats, "trials", &trials) != 0 ||
        !take_text(&manifest->directory, arena, json, "directory") ||
        !take_text(&manifest->recipe, arena, json, "recipe") ||
        !take_text(&manifest->metric, arena, json, "metric") ||
        !take_texts(&manifest->overrides, &manifest->override_count, arena,
                    json_object_get(json, "overrides")) ||
        !take_texts(&manifest->keys, &manifest->key_count, arena, json_object_get(json, "keys")))
        return false;
    manifest->count = (int)json_array_size(trials);
    manifest->trials = ARENA_NEW(arena, Entry, manifest->count);
    for (int i = 0; i < manifest->count; i++)
        if (!take_entry(&manifest->trials[i], arena, json_array_get(trials, i),
                        manifest->key_count))
            return false;
    return manifest->count && manifest->key_count && manifest->repeats > 0 &&
           manifest->count % manifest->repeats == 0 && manifest->rungs >= 0 &&
           manifest->rungs <= MOST_RUNGS && (!manifest->rungs || manifest->factor > 1);
}

bool manifest_read(Manifest *manifest, Arena *arena, const char *path, Error *err)
{
    *manifest = (Manifest){.path = path};
    if (!folder_holds_sweep(path))
        return refuse(err, "%s is not a sweep folder: it has no " FILE_SWEEP, path);
    json_auto_t *json = NULL;
    if (!folder_load_json(&json, path, FILE_SWEEP, err))
        return false;
    manifest->format = json_integer_at(json, "format");
    bool taken = manifest->format > 0 && take_manifest(manifest, arena, json);
    if (!format_check_version(path, manifest->format, SWEEP_FORMAT, err))
        return false;
    return taken || refuse(err, "%s is damaged; restore it, or sweep into a new folder",
                           folder_file(arena, path, FILE_SWEEP));
}

static const char *first_difference(Arena *arena, const Manifest *held, const Manifest *wanted)
{
    if (held->count != wanted->count || held->repeats != wanted->repeats)
        return arena_format(arena, "it has %s, in repeats of %d",
                            counted(held->count, "trial").text, held->repeats);
    for (int i = 0; i < held->count; i++) {
        const char *label = manifest_label(arena, held, i);
        if (strcmp(label, manifest_label(arena, wanted, i)) != 0)
            return arena_format(arena, "it has %s", label);
        if (strcmp(held->trials[i].fingerprint, wanted->trials[i].fingerprint) != 0)
            return arena_format(arena, "its %s has other settings, data or starting weights",
                                label);
    }
    if (held->rungs != wanted->rungs || held->factor != wanted->factor)
        return "its sweep.halving is another";
    return strcmp(held->metric, wanted->metric) == 0
               ? NULL
               : arena_format(arena, "it is ranked by %s", held->metric);
}

static bool check_same(const Manifest *wanted, Error *err)
{
    ScratchArena arena = {0};
    Manifest held;
    if (!manifest_read(&held, &arena, wanted->path, err))
        return false;
    const char *difference = first_difference(&arena, &held, wanted);
    if (!difference)
        return true;
    error_set(err, ERROR_INPUT, "%s holds a different sweep: %s", wanted->path, difference);
    if (folder_has(wanted->path, FILE_LOCATION))
        return fail_remedy(err, "choose another --out, or continue that one with the recipe and "
                                "words that its " FILE_SWEEP " names");
    return fail_remedy(err, "an earlier Lockstep began it, and may have split or read the same "
                            "files differently; give the `lockstep sweep` command another --out, "
                            "or continue one trial with `lockstep resume TRIAL --out NEW`");
}

static bool create(Manifest *manifest, Arena *arena, Error *err)
{
    Folder folder = {0};
    bool opened = manifest->path ? folder_open(&folder, manifest->path, false, err)
                                 : folder_open_fresh(&folder, manifest->recipe, err);
    if (opened)
        manifest->path = arena_format(arena, "%s", folder_name(&folder).text);
    bool created = opened && folder_write_json(&folder, FILE_SWEEP, manifest_json(manifest), err);
    folder_close(&folder);
    return created;
}

bool manifest_establish(Manifest *manifest, Arena *arena, const char *path, Error *err)
{
    /* Parts start together. One that loses the race finds the folder occupied, or half written;
     * its second attempt then waits for the winner's lock. */
    enum { ATTEMPTS = 2 };
    manifest->path = path;
    bool created = false;
    for (int i = 0; i < ATTEMPTS && !created && !(path && folder_holds_sweep(path)); i++)
        created = create(manifest, arena, err);
    if (!created && !(path && folder_holds_sweep(path) && check_same(manifest, err)))
        return false;
    if (!folder_hold(&manifest->folder, manifest->path, err))
        return false;
    manifest->path = manifest->folder.path;
    return folder_make(folder_file(arena, manifest->path, FOLDER_LOGS), err) &&
           folder_make(folder_file(arena, manifest->path, FOLDER_STATE), err);
}

const char *manifest_label(Arena *arena, const Manifest *manifest, int trial)
{
    const Entry *entry = &manifest->trials[trial];
    char *label = arena_format(arena, "%s (", entry->name);
    for (int i = 0; i < manifest->key_count; i++)
        label = arena_format(arena, "%s%s=%s%c", label, manifest->keys[i], entry->values[i],
                             i + 1 < manifest->key_count ? ' ' : ')');
    for (char *at = label; *at; at++)
        if (iscntrl((unsigned char)*at))
            *at = '?';
    return label;
}

int64_t manifest_round_steps(const Manifest *manifest, int trial, int round)
{
    int64_t steps = manifest->trials[trial].steps;
    for (; round < manifest->rungs; round++)
        steps = divide_up(steps, manifest->factor);
    return steps;
}

const char *manifest_run_folder(Arena *arena, const Manifest *manifest, int trial)
{
    return folder_file(arena, manifest->path, manifest->trials[trial].name);
}

static const char *log_file(Arena *arena, const Manifest *manifest, int trial)
{
    return arena_format(arena, FOLDER_LOGS "/%s.log", manifest->trials[trial].name);
}

const char *manifest_log(Arena *arena, const Manifest *manifest, int trial)
{
    return folder_file(arena, manifest->path, log_file(arena, manifest, trial));
}

PathText manifest_log_name(Arena *arena, const Manifest *manifest, int trial)
{
    return folder_file_name(&manifest->folder, log_file(arena, manifest, trial));
}

const char *manifest_state_file(Arena *arena, const Manifest *manifest, const char *name,
                                const char *suffix)
{
    return folder_file(arena, manifest->path,
                       arena_format(arena, FOLDER_STATE "/%s%s", name, suffix));
}

/* As with a run's lock, the kernel releases it however its holder ends, and a file system without
 * locks is no obstacle. */
bool manifest_lock(int *lock, const Manifest *manifest, const char *name, bool wait, Error *err)
{
    ScratchArena arena = {0};
    const char *path = manifest_state_file(&arena, manifest, name, ".lock");
    *lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    bool opened = *lock >= 0 || fail(err, "cannot write %s: %s", path, strerror(errno));
    if (opened && !file_lock(*lock, wait) && errno == EWOULDBLOCK) {
        close(*lock);
        *lock = -1;
    }
    return opened;
}

void manifest_unlock(const int *lock)
{
    if (*lock < 0)
        return;
    /* Closing is not enough while a child that is being started has a copy. */
    file_unlock(*lock);
    close(*lock);
}
