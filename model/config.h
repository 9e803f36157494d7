/* The config.json of a language model, as transformers reads and writes it. */
#pragma once

#include "model/settings.h"

#define FILE_CONFIG "config.json"

/* The folder that model.weights is, or is in; NULL without weights. */
const char *config_folder(Arena *arena, const ModelSettings *settings);

/* Takes the settings that the recipe does not state from the file beside model.weights, if there is
 * one. Refuses a file that describes another model than the settings can. */
bool config_inherit(ModelSettings *settings, Arena *arena, Error *err);

/* The caller owns it. */
json_t *config_describe(const ModelSettings *settings);
