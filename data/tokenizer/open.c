/* A tokenizer's files: a tokenizer.json, or a vocab.json and those beside it. */
#include "base/magic.h"
#include "base/numeral.h"
#include "base/text_file.h"
#include "base/words.h"
#include "data/tokenizer/compose.h"
#include "data/tokenizer/parts.h"

#include <libgen.h>
#include <string.h>
#include <sys/stat.h>

/* It ends in LF, CRLF or CR. Tokens spell white space by other letters, so any at its end goes. */
static Bytes cut_line(const char **rest, const char *end)
{
    const char *start = *rest, *stop = start;
    while (stop < end && *stop != '\n' && *stop != '\r')
        stop++;
    *rest = stop + (stop < end) + bytes_start_with((Bytes){stop, end - stop}, "\r\n");
    while (stop > start && (stop[-1] == ' ' || stop[-1] == '\t'))
        stop--;
    return (Bytes){start, stop - start};
}

static bool read_merges(json_t *merges, Arena *arena, const char *path, Error *err)
{
    Bytes text;
    if (!text_file_read(&text, arena, path, err))
        return false;
    const char *start = text.data, *end = start + text.size;
    for (int number = 1; start < end; number++) {
        Bytes line = cut_line(&start, end);
        if (!line.size || bytes_start_with(line, "#version"))
            continue;
        if (memchr(line.data, '\0', line.size) ||
            json_array_append_new(merges, json_stringn(line.data, line.size)) != 0)
            return refuse(err, "%s:%d: it is not UTF-8 text", path, number);
    }
    return true;
}

/* What transformers saves beside a vocab.json. */
typedef struct Additions {
    json_t *tokens; /* from content to settings */
    bool add_prefix_space;
} Additions;

/* `token` is its content, or an object of settings. An id may be NULL, and is taken over. */
static bool add_token(Additions *additions, json_t *token, bool special, json_t *id, Error *err)
{
    const json_t *content = json_is_object(token) ? json_object_get(token, "content") : token;
    const char *name = json_string_value(content);
    if (!name) {
        json_decref(id);
        return refuse(err, "a token is neither a string nor an object with a content");
    }
    if (!json_object_get(additions->tokens, name))
        json_object_set_new(additions->tokens, name, compose_added(name, special));
    json_t *settings = json_object_get(additions->tokens, name);
    json_object_update_existing(settings, token);
    if (special)
        json_object_set_new(settings, "special", json_true());
    if (id)
        json_object_set_new(settings, "id", id);
    return true;
}

/* Under keys such as pad_token, and in lists under keys such as additional_special_tokens. */
static bool add_named(Additions *additions, json_t *file, Error *err)
{
    static const char *const keys[] = {
        "bos_token",           "eos_token", "unk_token",  "sep_token",
        "pad_token",           "cls_token", "mask_token", "additional_special_tokens",
        "extra_special_tokens"};
    for (int k = 0; k < COUNT_OF(keys); k++) {
        json_t *value = json_object_get(file, keys[k]);
        bool is_one = json_is_string(value) || json_object_get(value, "content");
        for (size_t i = 0; i < (is_one ? 1 : json_array_size(value)); i++)
            if (!add_token(additions, is_one ? value : json_array_get(value, i), true, NULL, err))
                return fail_within(err, "%s", keys[k]);
    }
    return true;
}

static bool add_numbered(Additions *additions, json_t *file, Error *err)
{
    const char *name;
    json_t *id;
    json_object_foreach (file, name, id) {
        json_t *content = json_string(name);
        bool added = add_token(additions, content, false, json_incref(id), err);
        json_decref(content);
        if (!added)
            return false;
    }
    return true;
}

static bool add_configured(Additions *additions, json_t *file, Error *err)
{
    additions->add_prefix_space = json_is_true(json_object_get(file, "add_prefix_space"));
    if (!add_named(additions, file, err))
        return false;
    const char *key;
    json_t *token;
    json_object_foreach (json_object_get(file, "added_tokens_decoder"), key, token) {
        Numeral id;
        if (!numeral_parse(&id, key) || !id.exact)
            return refuse(err, "added_tokens_decoder: %s is not an id", word_quoted(key).text);
        if (!add_token(additions, token, false, json_integer(id.integer), err))
            return fail_within(err, "added_tokens_decoder");
    }
    return true;
}

static bool read_additions(Additions *additions, Arena *arena, const char *folder, Error *err)
{
    /* The later has the last word. */
    static const struct {
        const char *name;
        bool (*add)(Additions *, json_t *, Error *);
    } files[] = {{"special_tokens_map.json", add_named},
                 {"added_tokens.json", add_numbered},
                 {"tokenizer_config.json", add_configured}};
    bool read = true;
    for (int i = 0; read && i < COUNT_OF(files); i++) {
        if (!file_exists_in(folder, files[i].name))
            continue;
        const char *path = arena_format(arena, "%s/%s", folder, files[i].name);
        json_t *file = NULL;
        read = text_file_read_object(&file, NULL, arena, path, err) &&
               (files[i].add(additions, file, err) || fail_within(err, "%s", path));
        json_decref(file);
    }
    return read;
}

static bool read_pair(json_t **document, Arena *arena, const char *path, Error *err)
{
    const char *folder = dirname(arena_format(arena, "%s", path));
    json_t *vocab = NULL, *merges = json_array();
    bool read = text_file_read_object(&vocab, NULL, arena, path, err) &&
                read_merges(merges, arena, arena_format(arena, "%s/" FILE_MERGES, folder), err);
    Additions additions = {compose_specials(vocab), false};
    read = read && read_additions(&additions, arena, folder, err);
    if (read)
        *document = compose_document(vocab, merges, additions.tokens, additions.add_prefix_space);
    json_decref(vocab);
    json_decref(merges);
    json_decref(additions.tokens);
    return read;
}

static bool find_file(const char **path, Arena *arena, Error *err)
{
    struct stat status;
    if (stat(*path, &status) != 0 || !S_ISDIR(status.st_mode))
        return true;
    if (!tokenizer_is_in(*path))
        return refuse(err, "%s has no " FILE_TOKENIZER ", nor a " FILE_VOCAB " with a " FILE_MERGES,
                      *path);
    *path = arena_format(arena, "%s/%s", *path,
                         file_exists_in(*path, FILE_TOKENIZER) ? FILE_TOKENIZER : FILE_VOCAB);
    return true;
}

static bool is_pair(const char *path)
{
    const char *slash = strrchr(path, '/');
    return strcmp(slash ? slash + 1 : path, FILE_VOCAB) == 0;
}

bool tokenizer_open(Tokenizer **tokenizer, const char *path, Error *err)
{
    *tokenizer = NULL;
    Arena arena = {0};
    json_t *document = NULL;
    Bytes text = {0};
    bool opened = find_file(&path, &arena, err) &&
                  (is_pair(path) ? read_pair(&document, &arena, path, err)
                                 : text_file_read_object(&document, &text, &arena, path, err)) &&
                  (tokenizer_build(tokenizer, document, text, err) ||
                   fail_within(err, "%s%s", path, is_pair(path) ? " with " FILE_MERGES : ""));
    json_decref(document);
    arena_free(&arena);
    return opened;
}

bool tokenizer_is_in(const char *folder)
{
    return file_exists_in(folder, FILE_TOKENIZER) ||
           (file_exists_in(folder, FILE_VOCAB) && file_exists_in(folder, FILE_MERGES));
}
