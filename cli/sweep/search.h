/* The trials that a recipe and a command line ask for. */
#pragma once

#include "cli/commands/command.h"
#include "cli/sweep/settings.h"

/* Trials are numbered as digits are: the draw, then each key of the grid, and `seed` fastest. */
typedef struct Search {
    Arena arena;
    const Item *base;       /* the recipe with its plain overrides */
    SweepSettings settings; /* whose grid has the command line's keys too */
    bool is_planning;       /* for any machine, not to run on this one */
    int layer;              /* above all of `base` */
    const char **keys;      /* those of `random`, and then of the grid */
    int key_count;
    int trial_count;
    int repeats; /* over `seed` and data.split_seed; 1 without */
    int rungs;   /* 0 without halving */
    /* The caller's choice: the grid's lists are equally long, and trial N has value N of each. */
    bool is_zipped;
} Search;

/* Whether the command line gives some key several values. */
bool search_is_listed(const Arguments *arguments);

/* `search` starts zeroed, but for `is_zipped` and `is_planning`. */
bool search_read(Search *search, const Arguments *arguments, Error *err);
void search_free(Search *search);

/* A trial's value of each key. */
const Item **search_values(Arena *arena, const Search *search, int trial);

/* A trial's recipe, which shares nothing that can change with any other. */
bool search_document(Item **document, Arena *arena, const Search *search, int trial, Error *err);
