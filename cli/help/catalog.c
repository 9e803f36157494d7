#include "cli/help/catalog.h"
#include "cli/recipe/recipe.h"
#include "cli/sweep/settings.h"

#include <assert.h>
#include <string.h>

static bool has_variant(const Catalog *catalog, const Section *section)
{
    for (int i = 0; i < catalog->count; i++) {
        const Table *table = &catalog->tables[i];
        if (table->list && strcmp(table->path, section->name) == 0) {
            /* The name alone is a variant's topic and its key in $defs. */
            assert(table->section == section);
            return true;
        }
    }
    return false;
}

static void add_table(Catalog *catalog, Table table)
{
    ARENA_APPEND(&catalog->arena, catalog->tables, catalog->count, table);
    for (int i = 0; i < table.section->field_count; i++) {
        const Field *field = &table.section->fields[i];
        const char *path = key_path(&catalog->arena, table.path, field->key);
        if (field->section)
            add_table(catalog, (Table){field->section, path, NULL});
        for (const Section *const *variant = field->variants; variant && *variant; variant++)
            if (!has_variant(catalog, *variant))
                add_table(catalog,
                          (Table){*variant, (*variant)->name, table.list ? table.list : path});
    }
}

Catalog catalog_new(const Section *recipe)
{
    Catalog catalog = {0};
    Field *fields = ARENA_NEW(&catalog.arena, Field, recipe->field_count + 2);
    memcpy(fields, recipe->fields, recipe->field_count * sizeof *fields);
    fields[recipe->field_count] = recipe_extends;
    fields[recipe->field_count + 1] = recipe_sweep;
    Section *top = arena_copy(&catalog.arena, recipe, sizeof *recipe);
    top->fields = fields;
    top->field_count += 2;
    add_table(&catalog, (Table){top, "", NULL});
    return catalog;
}

void catalog_free(Catalog *catalog)
{
    arena_free(&catalog->arena);
}

const char *catalog_help(const Field *field)
{
    if (field->help)
        return field->help;
    return field->section && field->section->help ? field->section->help : "";
}
