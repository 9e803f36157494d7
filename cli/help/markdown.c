/* The settings tables repeat a key for each family or layer that has it. This page does not. */
#include "cli/help/markdown.h"
#include "cli/help/catalog.h"
#include "cli/help/reference.h"

#include <stdio.h>
#include <string.h>

static bool same_text(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

/* Whether they differ at most in their defaults, and in the choices under which they apply. */
static bool same_key(Arena *arena, const Field *a, const Field *b)
{
    return same_text(a->key, b->key) && same_text(a->help, b->help) && a->required == b->required &&
           same_text(reference_type(arena, a), reference_type(arena, b));
}

static bool same_key_and_default(Arena *arena, const Field *a, const Field *b)
{
    return same_key(arena, a, b) && same_text(a->default_text, b->default_text);
}

typedef bool Likeness(Arena *arena, const Field *a, const Field *b);

/* Whether one of the fields from `start` up to `end` is like `field`. */
static bool any_like(Arena *arena, const Field *start, const Field *end, const Field *field,
                     Likeness *alike)
{
    while (start < end && !alike(arena, start, field))
        start++;
    return start < end;
}

static bool has_key(Arena *arena, const Section *section, const Field *field)
{
    return any_like(arena, section->fields, section->fields + section->field_count, field,
                    same_key_and_default);
}

/* The choices under which a field like this one applies: "sgd or lars". NULL stands for all. */
static const char *choices_of(Arena *arena, const Section *section, const Field *field,
                              Likeness *alike)
{
    if (!field->only)
        return NULL;
    Field *fields = ARENA_NEW(arena, Field, section->field_count);
    Section like = {.fields = fields, .field_count = 1};
    fields[0] = section->fields[0];
    for (int i = 1; i < section->field_count; i++)
        if (alike(arena, &section->fields[i], field))
            fields[like.field_count++] = section->fields[i];
    return section_choices_text(arena, &like, field->key);
}

static void print_defaults(Arena *arena, const Section *section, const Field *field)
{
    const char *all = choices_of(arena, section, field, same_key);
    for (const Field *other = field; other < section->fields + section->field_count; other++) {
        if (!other->default_text || !same_key(arena, other, field) ||
            any_like(arena, field, other, other, same_key_and_default))
            continue;
        const char *some = choices_of(arena, section, other, same_key_and_default);
        printf("; `%s`", other->default_text);
        if (!same_text(some, all))
            printf(" for %s", some);
    }
}

static void print_keys(Arena *arena, const Section *section, int indent);

static const Field *first_with_section(const Section *section, const Section *inner)
{
    const Field *field = section->fields;
    while (field->section != inner)
        field++;
    return field;
}

static void print_key(Arena *arena, const Section *section, const Field *field, int indent)
{
    printf("%*s- `%s` (%s", indent, "", field->key, reference_type(arena, field));
    print_defaults(arena, section, field);
    printf("%s%s): %s", field->required ? "; required" : "",
           same_text(field->key, section->shorthand) ? "; main" : "", catalog_help(field));
    const Field *first = field->section ? first_with_section(section, field->section) : field;
    if (first != field)
        printf(" A map has the keys of `%s`.", first->key);
    putchar('\n');
    if (field->section && first == field)
        print_keys(arena, field->section, indent + 2);
}

/* Those that apply under exactly these choices. */
static void print_group(Arena *arena, const Section *section, const char *choices, int indent)
{
    for (const Field *field = section->fields; field < section->fields + section->field_count;
         field++)
        if (!any_like(arena, section->fields, field, field, same_key) &&
            same_text(choices_of(arena, section, field, same_key), choices))
            print_key(arena, section, field, indent);
}

static void print_keys(Arena *arena, const Section *section, int indent)
{
    print_group(arena, section, NULL, indent);
    const char **printed = ARENA_NEW(arena, const char *, section->field_count + 1);
    for (int i = 0, count = 0; i < section->field_count; i++) {
        const char *choices = choices_of(arena, section, &section->fields[i], same_key);
        if (!choices || words_find(printed, choices) >= 0)
            continue;
        printed[count++] = choices;
        if (indent)
            printf("%*s- For %s:\n", indent, "", choices);
        else
            printf("\n**For %s:**\n\n", choices);
        print_group(arena, section, choices, indent ? indent + 2 : 0);
    }
}

/* Whether most of the variants have this very key, as layers have `name` and `from`. */
static bool is_common(Arena *arena, const Section *const *variants, const Field *field)
{
    int lead = 0;
    for (; *variants; variants++)
        lead += has_key(arena, *variants, field) ? 1 : -1;
    return lead > 0;
}

static void print_variant(Arena *arena, const Section *const *variants, const Section *variant)
{
    printf("- **`%s`**: %s\n", variant->name, variant->help);
    for (const Field *field = variant->fields; field < variant->fields + variant->field_count;
         field++) {
        const Section *const *first = variants;
        while (*first != variant && !has_key(arena, *first, field))
            first++;
        bool is_main = same_text(field->key, variant->shorthand);
        if (is_common(arena, variants, field) && !is_main)
            continue;
        if (*first == variant)
            print_key(arena, variant, field, 2);
        else
            printf("  - `%s`%s: As for `%s`.\n", field->key, is_main ? " (main)" : "",
                   (*first)->name);
    }
}

static void print_variants(Arena *arena, const char *list, const Section *const *variants)
{
    printf("\n## Entries of `%s`\n\n", list);
    const Section *first = variants[0];
    int common = 0;
    for (int i = 0; i < first->field_count; i++) {
        if (!is_common(arena, variants, &first->fields[i]))
            continue;
        if (common++ == 0)
            puts("Each takes these keys:\n");
        print_key(arena, first, &first->fields[i], 0);
    }
    if (common)
        puts("\nThe entries, with their own keys:\n");
    for (const Section *const *variant = variants; *variant; variant++)
        print_variant(arena, variants, *variant);
}

static void print_section(Arena *arena, const Field *field)
{
    const Section *section = field->section;
    printf("\n## `%s`\n\n%s\n\n", field->key, catalog_help(field));
    print_keys(arena, section, 0);
    const Section *const *printed = NULL;
    for (int i = 0; i < section->field_count; i++) {
        const Field *list = &section->fields[i];
        if (!list->variants || list->variants == printed)
            continue;
        printed = list->variants;
        print_variants(arena, key_path(arena, field->key, list->key), list->variants);
    }
}

void markdown_print(const Section *recipe)
{
    ScopedCatalog catalog = catalog_new(recipe);
    const Section *top = catalog.tables[0].section;
    puts("## Top level\n");
    for (int i = 0; i < top->field_count; i++)
        if (!top->fields[i].section)
            print_key(&catalog.arena, top, &top->fields[i], 0);
    for (int i = 0; i < top->field_count; i++)
        if (top->fields[i].section)
            print_section(&catalog.arena, &top->fields[i]);
}
