/* The recipes that come with Lockstep, less those for benchmarks and checks. */
#pragma once

#include "base/arena.h"
#include "base/error.h"

/* What the first line of each points an editor at. */
#define SCHEMA_FILE "recipe.schema.json"

typedef struct ShippedRecipe {
    const char *file; /* "fashion-cnn.yaml" */
    const char *text;
    const char *summary;              /* the comment on its second line */
    const struct ShippedRecipe *base; /* what it extends, or NULL */
} ShippedRecipe;

typedef struct Shipped {
    int count;
    const char **names; /* "fashion-cnn"; ends with NULL */
    ShippedRecipe *recipes;
} Shipped;

bool shipped_read(Shipped *shipped, Arena *arena, Error *err);

/* By its name or its file's. NULL if there is none. */
const ShippedRecipe *shipped_find(const Shipped *shipped, const char *name);
