/* Lays a recipe, or one override, over the layers before it. All change the tree in place. */
#pragma once

#include "base/config/document.h"

/* Maps merge, unless `type` or `format` changes; any other value replaces what was there. */
void merge_layer(Item **root, Arena *arena, Item *layer);

/* Puts the value, which becomes part of the tree, at "key.path". */
bool merge_value(Item **root, Arena *arena, const char *path, Item *value, Error *err);

/* Applies "key.path=value", whose items all get `place`. */
bool merge_override(Item **root, Arena *arena, const char *override, SourcePosition place,
                    Error *err);
