/* Paths: expanded and made absolute when read, escaped when written. */
#include "base/config/fields.h"
#include "base/hub/reference.h"
#include "base/os/files.h"
#include "base/os/platform.h"

#include <ctype.h>
#include <limits.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>

typedef struct Expansion {
    Arena *arena;
    char *text;
    size_t length;
} Expansion;

static void append(Expansion *out, const char *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        ARENA_APPEND(out->arena, out->text, out->length, bytes[i]);
}

static const char *finish(Expansion *out)
{
    append(out, "", 1);
    return out->text;
}

/* Expands a leading ~ or ~user, and moves `text` past it. As in a shell, an unknown user's name
 * stays as it is. */
static bool expand_home(Expansion *out, const char **text, Error *err)
{
    int length = (int)strcspn(*text, PATH_SEPARATORS);
    const char *home = getenv("HOME");
    if (length > 1) {
        const struct passwd *user =
            getpwnam(arena_format(out->arena, "%.*s", length - 1, *text + 1));
        if (!user)
            return true;
        home = user->pw_dir;
    }
    if (!home || !*home)
        return refuse(err, "~ needs the environment variable HOME, which is not set");
    append(out, home, strlen(home));
    *text += length;
    return true;
}

static bool expand(Expansion *out, const char *text, Error *err);

/* `inside` is what stood between ${ and }. */
static bool expand_braces(Expansion *out, const char *inside, Error *err)
{
    if (inside[0] == '%' && strspn(inside + 1, "0123456789ABCDEF") == 2 && !inside[3] &&
        strcmp(inside, "%00") != 0) {
        char byte = (char)strtol(inside + 1, NULL, 16);
        append(out, &byte, 1);
        return true;
    }
    int length = 0;
    while (isalnum((unsigned char)inside[length]) || inside[length] == '_')
        length++;
    bool has_default = strncmp(inside + length, ":-", 2) == 0;
    if (length == 0 || (inside[length] && !has_default))
        return refuse(err, "${%s} is neither ${NAME} nor ${NAME:-default}; $${ is a literal ${",
                      inside);
    const char *name = arena_format(out->arena, "%.*s", length, inside);
    const char *value = getenv(name);
    if (value && *value)
        append(out, value, strlen(value));
    else if (has_default)
        return expand(out, inside + length + 2, err);
    else
        return refuse(err, "the environment variable %s is %s; set it, or give this key a path",
                      name, value ? "empty" : "not set");
    return true;
}

/* The brace that closes the one at `open`, or NULL. */
static const char *closing_brace(const char *open)
{
    int depth = 0;
    for (const char *at = open; *at; at++) {
        depth += (*at == '{') - (*at == '}');
        if (depth == 0)
            return at;
    }
    return NULL;
}

static bool expand(Expansion *out, const char *text, Error *err)
{
    if (*text == '~' && out->length == 0 && !expand_home(out, &text, err))
        return false;
    while (*text) {
        if (strncmp(text, "$${", 3) == 0) {
            append(out, "${", 2);
            text += 3;
        } else if (strncmp(text, "${", 2) == 0) {
            const char *close = closing_brace(text + 1);
            if (!close)
                return refuse(err, "${ has no closing brace; $${ is a literal ${");
            int length = (int)(close - text) - 2;
            if (!expand_braces(out, arena_format(out->arena, "%.*s", length, text + 2), err))
                return false;
            text = close + 1;
        } else {
            append(out, text++, 1);
        }
    }
    return true;
}

/* Drops "." and empty parts. ".." stays, since what comes before it may be a link. */
static const char *tidy(Arena *arena, const char *path)
{
    Expansion out = {.arena = arena};
    path = path_with_slashes(arena, path);
    int root = path_root_length(path);
    int drive = root - (root && path[root - 1] == '/');
    append(&out, path, drive);
    for (path += drive; *path;) {
        size_t length = strcspn(path, "/");
        if (length > 1 || (length == 1 && *path != '.')) {
            append(&out, "/", 1);
            append(&out, path, length);
        }
        path += length + (path[length] == '/');
    }
    if (out.length == (size_t)drive)
        append(&out, "/", 1);
    return finish(&out);
}

static bool resolve(Path *path, const Item *item, bool allows_hub, Arena *arena, Error *err)
{
    Expansion out = {.arena = arena};
    if (strlen(item->text) >= PATH_MAX)
        return refuse(err, "the path is longer than the limit of %d bytes", PATH_MAX - 1);
    if (!expand(&out, item->text, err))
        return false;
    if (out.length == 0)
        return refuse(err, "the path is empty");
    const char *text = path->text = finish(&out);
    if (hub_is_reference(text) && !allows_hub)
        return refuse(err,
                      HUB_SCHEME " names only a model or a tokenizer; download the files, as with "
                                 "`hf download`, and give their path");
    if (hub_is_reference(text))
        return hub_parse(&(HubReference){0}, arena, text, err);
    if (allows_hub && strncmp(text, "https://", strlen("https://")) == 0)
        return refuse(err, "this is a web address; write a model of Hugging Face as " HUB_SCHEME
                           "ORG/NAME");
    if (!path_root_length(text))
        text = arena_format(arena, "%s%s%s", item->place.folder,
                            *path_name(item->place.folder) ? "/" : "", text);
    path->text = tidy(arena, text);
    return true;
}

static bool read_path(void *member, const Field *field, const Item *item, const char *path,
                      Arena *arena, Error *err)
{
    if (item->kind != ITEM_SCALAR)
        return field_expected(err, field, item, path, "a path");
    return resolve(member, item, false, arena, err) || item_fail(err, item, path);
}

static bool read_path_or_hub(void *member, const Field *field, const Item *item, const char *path,
                             Arena *arena, Error *err)
{
    if (item->kind != ITEM_SCALAR)
        return field_expected(err, field, item, path, "a path or " HUB_SCHEME "ORG/NAME");
    return resolve(member, item, true, arena, err) || item_fail(err, item, path);
}

static bool is_utf8(const char *text)
{
    json_t *checked = json_string(text);
    json_decref(checked);
    return checked != NULL;
}

static Item *write_path(const void *member, const Field *field, Arena *arena)
{
    (void)field;
    const char *text = ((const Path *)member)->text;
    if (!text)
        return NULL;
    bool utf8 = is_utf8(text);
    Expansion out = {.arena = arena};
    for (; *text; text++) {
        /* A dollar sign just before an escaped byte would make it read as $${. */
        if (!utf8 && ((*text & 0x80) || *text == '$')) {
            append(&out, arena_format(arena, "${%%%02X}", (unsigned char)*text), 6);
            continue;
        }
        if (strncmp(text, "${", 2) == 0)
            append(&out, "$", 1);
        append(&out, text, 1);
    }
    return item_scalar(arena, finish(&out));
}

static Item *write_path_or_hub(const void *member, const Field *field, Arena *arena)
{
    const char *text = ((const Path *)member)->text;
    const char *reference = text ? hub_reference_of(arena, text) : NULL;
    return reference ? item_scalar(arena, reference) : write_path(member, field, arena);
}

static json_t *path_schema(const Field *field)
{
    json_t *schema = field_text.schema(field);
    json_object_set_new(schema, "minLength", json_integer(1));
    return schema;
}

const FieldType field_path = {read_path, write_path, path_schema, .noun = "path"};
const FieldType field_path_or_hub = {read_path_or_hub, write_path_or_hub, path_schema,
                                     .noun = "path"};
