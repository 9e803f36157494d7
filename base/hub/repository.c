#include "base/hub/repository.h"

#include "base/hub/download.h"
#include "base/os/extensions.h"
#include "base/os/files.h"

#include <errno.h>
#include <libgen.h>
#include <string.h>
#include <unistd.h>

enum { SHA256_DIGITS = 64 };

/* A sweep reads its recipe for each trial. It must get one commit, and wait out one timeout. */
static json_t *known_commits;
static Error unreachable;

static const char *ref_path(HubRepository *repository)
{
    return arena_format(&repository->arena, "%s/refs/%s", repository->folder,
                        repository->reference.revision);
}

/* NULL if the cache has none. */
static const char *cached_commit(HubRepository *repository)
{
    char *text;
    if (!file_read_text(&text, &repository->arena, ref_path(repository), &(Error){0}))
        return NULL;
    text[strcspn(text, "\r\n")] = 0;
    return hub_is_hex(text, COMMIT_DIGITS) ? text : NULL;
}

static void set_commit(HubRepository *repository, const char *commit)
{
    if (repository->commit || !commit || !hub_is_hex(commit, COMMIT_DIGITS))
        return;
    repository->commit = arena_format(&repository->arena, "%s", commit);
    if (!known_commits)
        known_commits = json_object();
    json_object_set_new(known_commits, repository->text, json_string(commit));
}

static void go_offline(HubRepository *repository, const Error *obstacle)
{
    repository->is_offline = true;
    repository->obstacle = *obstacle;
    set_commit(repository, cached_commit(repository));
}

bool hub_open(HubRepository *repository, const char *reference, Error *err)
{
    Arena *arena = &repository->arena;
    const char *cache;
    if (!hub_parse(&repository->reference, arena, reference, err) || !hub_cache(&cache, arena, err))
        return false;
    const char *name = hub_folder_name(arena, repository->reference.repository);
    repository->text = arena_format(arena, "%s", reference);
    repository->folder = folder_file(arena, cache, name);
    repository->locks = arena_format(arena, "%s/.locks/%s", cache, name);
    set_commit(repository, repository->reference.revision);
    set_commit(repository, json_text_at(known_commits, reference));
    if (hub_switch_is_on("HF_HUB_OFFLINE") || hub_switch_is_on("TRANSFORMERS_OFFLINE"))
        error_set(&unreachable, ERROR_INPUT,
                  "HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE is set; unset "
                  "it, or run `lockstep plan` where the hub can be reached");
    if (*unreachable.message)
        go_offline(repository, &unreachable);
    return true;
}

void hub_close(HubRepository *repository)
{
    hub_client_free(repository->client);
    arena_free(&repository->arena);
}

const char *hub_snapshot(Arena *arena, const HubRepository *repository)
{
    return arena_format(arena, "%s/snapshots/%s", repository->folder, repository->commit);
}

static const char *snapshot_file(HubRepository *repository, const char *name)
{
    return folder_file(&repository->arena, hub_snapshot(&repository->arena, repository), name);
}

/* An empty file that says that the commit has no such file. */
static const char *absence_mark(HubRepository *repository, const char *name)
{
    return arena_format(&repository->arena, "%s/.no_exist/%s/%s", repository->folder,
                        repository->commit, name);
}

static bool is_cached(HubRepository *repository, const char *name)
{
    return repository->commit && access(snapshot_file(repository, name), F_OK) == 0;
}

static bool make_parent(Arena *arena, const char *path, Error *err)
{
    return folder_make(dirname(arena_format(arena, "%s", path)), err);
}

/* A cache that may only be read is of use too, so a failure is none. */
static void write_note(HubRepository *repository, const char *path, const char *text)
{
    Error ignored;
    if (make_parent(&repository->arena, path, &ignored))
        file_replace(path, (Bytes){text, strlen(text)}, &ignored);
}

void hub_remember(HubRepository *repository)
{
    const char *cached = cached_commit(repository);
    bool is_new = !cached || strcmp(cached, repository->commit) != 0;
    if (is_new && strcmp(repository->reference.revision, repository->commit) != 0)
        write_note(repository, ref_path(repository), repository->commit);
}

static const char *url_path(HubRepository *repository, const char *name)
{
    Arena *arena = &repository->arena;
    char *rest = arena_format(
        arena, "%s", repository->commit ? repository->commit : repository->reference.revision);
    const char *revision = string_split(&rest, "/");
    while (rest)
        revision = arena_format(arena, "%s%%2F%s", revision, string_split(&rest, "/"));
    return arena_format(arena, "%s/resolve/%s/%s", repository->reference.repository, revision,
                        name);
}

/* Whether the reply describes the file or says that there is none. */
static bool check_reply(const HubReply *reply, const HubRepository *repository, Error *err)
{
    const char *code = reply->error_code.text;
    const char *remedy = hub_client_has_token(repository->client)
                             ? "check that your token is current, and has access"
                             : "set HF_TOKEN, or run `hf auth login`";
    if (strcmp(code, "GatedRepo") == 0)
        return refuse(err, "the model is gated; accept its terms on its page of the hub, and %s",
                      remedy);
    if (strcmp(code, "RevisionNotFound") == 0)
        return refuse(err, "the model has no such commit, branch or tag");
    if (strcmp(code, "RepoNotFound") == 0 || reply->status == 401 || reply->status == 403)
        return refuse(err, "the hub has no such model, or it is private; check the name, or %s",
                      remedy);
    if (reply->status == 404)
        return true;
    if (reply->status >= 400)
        return fail(err, "the hub answers with status %ld; try again later", reply->status);
    bool has_hash =
        hub_is_hex(reply->etag.text, COMMIT_DIGITS) || hub_is_hex(reply->etag.text, SHA256_DIGITS);
    if (!has_hash || !hub_is_hex(reply->commit.text, COMMIT_DIGITS))
        return fail(err,
                    "the server does not give a file's commit and hash as the hub does; check any "
                    "proxy or HF_ENDPOINT");
    return true;
}

static bool ask(HubReply *reply, HubRepository *repository, const char *name, Error *err)
{
    if (!repository->client && !hub_client_new(&repository->client, err))
        return false;
    if (hub_head(reply, repository->client, url_path(repository, name), err))
        return check_reply(reply, repository, err);
    error_prefix(err, "the hub cannot be reached");
    error_append(err, "check the network, or run `lockstep plan` where it can be");
    unreachable = *err;
    return false;
}

static bool store(HubRepository *repository, const char *name, const HubReply *reply, Error *err)
{
    Arena *arena = &repository->arena;
    const char *hash = reply->etag.text;
    Download download = {
        .name = folder_file(arena, repository->reference.repository, name),
        .url_path = url_path(repository, name),
        .hash = hash,
        .size = reply->size,
        .blob = arena_format(arena, "%s/blobs/%s", repository->folder, hash),
        .lock = arena_format(arena, "%s/%s.lock", repository->locks, hash),
    };
    const char *link = snapshot_file(repository, name);
    if (!make_parent(arena, download.blob, err) || !make_parent(arena, download.lock, err) ||
        !hub_download(repository->client, &download, err) || !make_parent(arena, link, err))
        return false;
    if (symlink(arena_format(arena, "../../blobs/%s", hash), link) != 0 &&
        !is_cached(repository, name))
        return fail(err, "cannot make the link %s: %s", link, strerror(errno));
    return true;
}

static bool consult_hub(HubRepository *repository, const char *name, Error *err)
{
    HubReply reply;
    Error obstacle;
    if (!ask(&reply, repository, name, &obstacle)) {
        go_offline(repository, &obstacle);
        return true;
    }
    set_commit(repository, reply.commit.text);
    if (reply.status != 404) {
        repository->is_served = true;
        return is_cached(repository, name) || store(repository, name, &reply, err);
    }
    /* A mirror's bare 404 may mean that it lacks the whole commit. */
    bool is_sure = repository->is_served || strcmp(reply.error_code.text, "EntryNotFound") == 0;
    if (is_sure && repository->commit)
        write_note(repository, absence_mark(repository, name), "");
    return true;
}

bool hub_fetch(bool *is_present, HubRepository *repository, const char *name, Error *err)
{
    if (!hub_is_plain_name(name))
        return refuse(err, "%s: %s is not the plain name of a file", repository->text,
                      word_quoted(name).text);
    bool is_settled = is_cached(repository, name) ||
                      (repository->commit && access(absence_mark(repository, name), F_OK) == 0);
    if (!is_settled && !repository->is_offline && !consult_hub(repository, name, err))
        return fail_within(err, "%s: %s", repository->text, name);
    *is_present = is_cached(repository, name);
    return true;
}

bool hub_fetch_optional(HubRepository *repository, const char *names, Error *err)
{
    for (char *rest = arena_format(&repository->arena, "%s", names); rest;)
        if (!hub_fetch(&(bool){0}, repository, string_split(&rest, " "), err))
            return false;
    return true;
}

void hub_explain_absence(Error *err, const HubRepository *repository, const char *what)
{
    if (repository->is_offline) {
        error_set(err, repository->obstacle.kind, "%s is not in the cache at %s, and %s",
                  repository->text, repository->folder, repository->obstacle.message);
    } else if (repository->commit) {
        error_set(err, ERROR_INPUT, "%s has no %s", repository->text, what);
    } else {
        error_set(err, ERROR_INPUT, "the hub has no %s, or it has no %s", repository->text, what);
    }
}
