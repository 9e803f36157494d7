/* Finds a run's or a sweep's files again after its project was moved or copied. The folder's other
 * files hold absolute paths; location.json also says where each lay relative to the folder. */
#pragma once

#include "base/config/document.h"

#include <jansson.h>

#define FILE_LOCATION "location.json"

/* The folder's new location.json: the absolute paths among the scalars of `document`, and those
 * that it had before. */
json_t *location_describe(const char *folder, const Item *document);
/* The same for a run: the paths of its recipe, and the run that it extends. */
json_t *location_describe_run(const char *folder, const Item *recipe);
/* A path as a scalar for location_describe. */
Item *location_item(Arena *arena, const char *path);

/* Where `path` is now; `path` itself unless it is recorded and has moved with the folder. */
const char *location_find(Arena *arena, const char *folder, const char *path);
/* The same for every path of a document that was read from the folder. */
void location_apply(Item *document, Arena *arena, const char *folder);

/* Where the run is that this one extends; NULL if it extends none. */
const char *location_parent(Arena *arena, const char *folder);

/* Tells the user that paths have moved with the folder; NULL if none has. */
const char *location_note(Arena *arena, const char *folder);

/* On either system, since a folder may come from the other. */
bool location_is_absolute(const char *path);
