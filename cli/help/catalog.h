/* Every settings table that a recipe can reach, as a flat list. Variants may hold each other, and
 * each is listed once. */
#pragma once

#include "base/config/settings.h"

typedef struct Table {
    const Section *section;
    const char *path; /* "", "data.normalize"; a variant's starts at its name: "conv" */
    const char *list; /* for a variant, the key that first offers it: "model.layers" */
} Table;

/* The first table is the recipe's own, with `extends` and `sweep` added. Each is followed by those
 * under it. */
typedef struct Catalog {
    Arena arena;
    Table *tables;
    int count;
} Catalog;

Catalog catalog_new(const Section *recipe);
void catalog_free(Catalog *catalog);
#define ScopedCatalog __attribute__((cleanup(catalog_free))) Catalog

/* A field's help, or else that of its section. */
const char *catalog_help(const Field *field);
