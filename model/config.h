/* The config.json of a language model, as transformers reads and writes it. */
#pragma once

#include "model/settings.h"

#define FILE_CONFIG "config.json"

/* Gives a recipe's `model` that has neither a type nor layers the type that the file beside its
 * weights names. Leaves any other fault of the section to the reading of the settings. */
bool config_supply_type(Item *model, Arena *arena, Error *err);

/* Refuses a model.weights that is not there, or is in a form that is not read. */
bool config_check_weights(const ModelSettings *settings, Arena *arena, Error *err);

/* The folder that model.weights is, or is in; NULL without weights, or if they are gone. */
const char *config_folder(Arena *arena, const ModelSettings *settings);

/* Takes the settings that the recipe does not state from the file beside model.weights, if there is
 * one. Refuses a file that describes another model than the settings can. */
bool config_inherit(ModelSettings *settings, Arena *arena, Error *err);

/* The caller owns it. */
json_t *config_describe(const ModelSettings *settings);
