/* The reference of recipe keys, for a terminal. */
#include "cli/help/reference.h"
#include "base/config/numeral.h"
#include "cli/help/catalog.h"

#include <string.h>

enum { COLUMNS = 100, INDENT = 4, NAME_COLUMNS = 22 };

const char *reference_type(Arena *arena, const Field *field)
{
    const char *type = field->choices ? words_joined(arena, field->choices) : field->type->noun;
    const char *word = field->type == &field_ordinals ? "auto" : field->word;
    ShortText range = field_range(field);
    if (field->min.kind == CLOSED && field->max.kind == CLOSED)
        type = arena_format(arena, "%s, %s to %s", type, numeral_text(field->min.value).text,
                            numeral_text(field->max.value).text);
    else if (range.text[0])
        type = arena_format(arena, "%s, %s", type, range.text);
    return word ? arena_format(arena, "%s, or %s", type, word) : type;
}

/* "when `type` is sgd or lars"; NULL for a key that always applies. */
static const char *only_text(Arena *arena, const Section *section, const Field *field)
{
    if (!field->only)
        return NULL;
    /* Another field may have the same key, under other choices. */
    Section alone = {.fields = (Field[]){section->fields[0], *field}, .field_count = 2};
    return arena_format(arena, "when `%s` is %s", section->fields[0].key,
                        section_choices_text(arena, &alone, field->key));
}

static const char *shorthand_text(Arena *arena, const Section *section)
{
    if (!section->shorthand)
        return "";
    return arena_format(arena, " A value in place of the map stands for `%s`.", section->shorthand);
}

/* Prints `text` from column `indent`, where the cursor is, and breaks it at spaces. */
static void print_wrapped(FILE *out, int indent, const char *text)
{
    for (int column = indent; *text; text += strspn(text, " ")) {
        int length = (int)strcspn(text, " ");
        if (column > indent && column + 1 + length > COLUMNS)
            column = fprintf(out, "\n%*s", indent, "") - 1;
        column += fprintf(out, "%s%.*s", column > indent ? " " : "", length, text);
        text += length;
    }
    fputc('\n', out);
}

static void print_labelled(FILE *out, const char *label, const char *text)
{
    print_wrapped(out, fprintf(out, "%*s%-*s ", INDENT, "", NAME_COLUMNS - INDENT - 1, label),
                  text);
}

static void print_indented(FILE *out, const char *text)
{
    print_wrapped(out, fprintf(out, "%*s", INDENT, ""), text);
}

const char *reference_meaning(Arena *arena, const Field *field)
{
    return arena_format(arena, "%s%s", catalog_help(field),
                        field->section ? shorthand_text(arena, field->section) : "");
}

const char *reference_facts(Arena *arena, const Section *section, const Field *field)
{
    const char *facts = arena_format(arena, "Type: %s.", reference_type(arena, field));
    if (field->default_text)
        facts = arena_format(arena, "%s Default: %s.", facts, field->default_text);
    const char *only = only_text(arena, section, field);
    if (only)
        facts = arena_format(arena, "%s Only %s%s.", facts, only,
                             field->required ? ", and then required" : "");
    else if (field->required)
        facts = arena_format(arena, "%s Required.", facts);
    return facts;
}

static void print_key(FILE *out, Arena *arena, const Table *table, const Field *field)
{
    fprintf(out, "%s\n", key_path(arena, table->path, field->key));
    print_indented(out, reference_meaning(arena, field));
    print_indented(out, reference_facts(arena, table->section, field));
    if (field->variants)
        print_indented(out, arena_format(arena, "Each entry is one of these topics: %s.",
                                         words_joined(arena, field_variant_names(arena, field))));
    fputc('\n', out);
}

/* Prints the keys of the table at `path`, if there is one, and of the sections under them. */
static void print_keys_under(FILE *out, Catalog *catalog, const char *path)
{
    for (const Table *table = catalog->tables; table < catalog->tables + catalog->count; table++) {
        if (strcmp(table->path, path) != 0)
            continue;
        for (int i = 0; i < table->section->field_count; i++) {
            const Field *field = &table->section->fields[i];
            print_key(out, &catalog->arena, table, field);
            print_keys_under(out, catalog, key_path(&catalog->arena, path, field->key));
        }
    }
}

/* Something that a topic can name: a key, or with no field, a variant. */
typedef struct Topic {
    const Table *table;
    const Field *field;
    const char *path;
} Topic;

static Topic *list_topics(int *count, Catalog *catalog)
{
    Topic *topics = NULL;
    *count = 0;
    for (const Table *table = catalog->tables; table < catalog->tables + catalog->count; table++) {
        if (table->list)
            ARENA_APPEND(&catalog->arena, topics, *count, ((Topic){table, NULL, table->path}));
        for (int i = 0; i < table->section->field_count; i++) {
            const Field *field = &table->section->fields[i];
            Topic topic = {table, field, key_path(&catalog->arena, table->path, field->key)};
            ARENA_APPEND(&catalog->arena, topics, *count, topic);
        }
    }
    return topics;
}

static void print_topic(FILE *out, Catalog *catalog, const Topic *topic)
{
    Arena *arena = &catalog->arena;
    const Section *section = topic->table->section;
    if (topic->field) {
        print_key(out, arena, topic->table, topic->field);
    } else {
        fprintf(out, "%s\n", topic->path);
        print_indented(out,
                       arena_format(arena, "%s%s", section->help, shorthand_text(arena, section)));
        print_indented(out, arena_format(arena, "An entry of %s.", topic->table->list));
        fputc('\n', out);
    }
    print_keys_under(out, catalog, topic->path);
    for (const Section *const *variant = topic->field ? topic->field->variants : NULL;
         variant && *variant; variant++)
        print_labelled(out, (*variant)->name, (*variant)->help);
}

/* A whole path names one topic: "conv.kernel" or "model.layers.conv.kernel". Unless `whole`, a
 * key alone names every topic that has it. */
static bool is_named(Arena *arena, const Topic *topic, const char *name, bool whole)
{
    const char *list = topic->table->list;
    const Field *field = topic->field;
    if (!whole)
        return field && (strcmp(field->key, name) == 0 ||
                         (field->choices && words_find(field->choices, name) >= 0));
    return strcmp(topic->path, name) == 0 ||
           (list && strcmp(key_path(arena, list, topic->path), name) == 0);
}

static bool refuse_topic(Catalog *catalog, const Topic *topics, int count, const char *name,
                         Error *err)
{
    const char **paths = ARENA_NEW(&catalog->arena, const char *, count + 1);
    const char **last_parts = ARENA_NEW(&catalog->arena, const char *, count + 1);
    for (int i = 0; i < count; i++) {
        paths[i] = topics[i].path;
        last_parts[i] = topics[i].field ? topics[i].field->key : topics[i].path;
    }
    const char *nearest = nearest_word(name, strchr(name, '.') ? paths : last_parts);
    error_set(err, ERROR_INPUT, "unknown topic %s", word_quoted(name).text);
    if (nearest) {
        error_append(err, "did you mean %s?", nearest);
    } else {
        /* The recipe's own keys come first. */
        paths[catalog->tables[0].section->field_count] = NULL;
        error_append(err, "for recipe keys, try %s", words_joined(&catalog->arena, paths));
    }
    return false;
}

bool reference_print_topic(FILE *out, const Section *recipe, const char *topic, Error *err)
{
    ScopedCatalog catalog = catalog_new(recipe);
    int count;
    const Topic *topics = list_topics(&count, &catalog);
    bool found = false;
    for (int pass = 0; pass < 2 && !found; pass++) {
        for (int i = 0; i < count; i++) {
            if (is_named(&catalog.arena, &topics[i], topic, pass == 0)) {
                print_topic(out, &catalog, &topics[i]);
                found = true;
            }
        }
    }
    return found || refuse_topic(&catalog, topics, count, topic, err);
}

void reference_print_topics(FILE *out, const Section *recipe)
{
    ScopedCatalog catalog = catalog_new(recipe);
    const Section *top = catalog.tables[0].section;
    for (int i = 0; i < top->field_count; i++) {
        const char *help = catalog_help(&top->fields[i]);
        const char *stop = strstr(help, ". ");
        int length = stop ? (int)(stop - help) + 1 : (int)strlen(help);
        print_labelled(out, top->fields[i].key, arena_format(&catalog.arena, "%.*s", length, help));
    }
}
