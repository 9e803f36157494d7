/* Names of models on the Hugging Face Hub, hf://ORG/NAME[@REVISION], and their places in its cache.
 * Nothing here uses the network. */
#pragma once

#include "base/config/settings.h"

#define HUB_SCHEME "hf://"

enum { COMMIT_DIGITS = 40 };

typedef struct HubReference {
    const char *repository; /* "ORG/NAME" */
    const char *revision;   /* a commit, a branch or a tag */
} HubReference;

/* A Path that may instead hold a reference, until it is fetched. One that leads to a snapshot in
 * the cache is written as a reference to that commit. */
extern const FieldType field_path_or_hub;

/* `text` may be NULL. */
bool hub_is_reference(const char *text);
bool hub_parse(HubReference *reference, Arena *arena, const char *text, Error *err);

/* Whether a name from a user or a server is safe in a path and a URL. */
bool hub_is_plain_name(const char *name);
bool hub_is_hex(const char *text, size_t digits);

/* Whether a variable of the environment is 1, true, yes or on. */
bool hub_switch_is_on(const char *variable);

/* $HF_HOME, and the cache of models, as huggingface_hub finds them. */
bool hub_home(const char **folder, Arena *arena, Error *err);
bool hub_cache(const char **folder, Arena *arena, Error *err);
/* "models--ORG--NAME" */
const char *hub_folder_name(Arena *arena, const char *repository);

/* "hf://ORG/NAME@COMMIT" if the path is that snapshot's in the cache, and otherwise NULL. */
const char *hub_reference_of(Arena *arena, const char *path);

/* Turns a reference to a commit into its snapshot's path, whether or not that exists. Any other
 * path stays as it is. */
void hub_locate(Path *path, Arena *arena);
