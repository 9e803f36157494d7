/* The config.json of an image model, as transformers reads and writes it. */
#pragma once

#include "model/io/pretrained.h"

/* Whether the model_type is that of an image family which transformers has. */
bool image_config_has_type(const char *model_type);

/* Sets the architecture's model, and the input's size. Every key is used, known to leave the
 * model's outputs alone, or refused by name. */
bool image_config_read(Pretrained *pretrained, Arena *arena, json_t *config, Error *err);

/* All but the classes. The caller owns it. Refuses a model that transformers does not have. */
bool image_config_describe(json_t **config, const ModelSettings *settings, Shape input, Error *err);

/* For WeightsMeta.model: the keys of a family that its tensors alone would not tell, as JSON. NULL
 * where they do. */
const char *image_settings_text(Arena *arena, const ModelSettings *settings);
/* Sets the architecture's model from such a text. */
bool image_settings_parse(Architecture *architecture, Arena *arena, const char *text, Error *err);
