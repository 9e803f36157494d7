/* The settings tables, for people and for editors. */
#pragma once

#include "base/config/settings.h"

#include <stdio.h>

/* A JSON Schema for recipes. The caller owns it. */
json_t *reference_schema(const Section *recipe);

/* "whole number, 1 to 8, or auto" */
const char *reference_type(Arena *arena, const Field *field);

/* What a key is for; and its type, its default and when it applies. Both are whole sentences. */
const char *reference_meaning(Arena *arena, const Field *field);
const char *reference_facts(Arena *arena, const Section *section, const Field *field);

/* Prints the keys under `topic`: a section ("batch"), a key ("lr.warmup") or a variant ("conv"). An
 * unknown topic is refused with the nearest one. */
bool reference_print_topic(FILE *out, const Section *recipe, const char *topic, Error *err);

/* Prints one line for each top-level key. */
void reference_print_topics(FILE *out, const Section *recipe);
