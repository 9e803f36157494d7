/* The config.json that timm saves beside a model's weights. */
#pragma once

#include "model/io/pretrained.h"

/* Lays the config over what the weights file has told. Every key is used, known to leave the
 * model's outputs alone, or refused by name. */
bool timm_config_read(Pretrained *pretrained, Arena *arena, json_t *config, Error *err);

/* timm's name for the model; NULL if it has none such. */
const char *timm_architecture(const ModelSettings *settings);

/* The model_args that make that architecture this model, for this input. NULL if
 * it needs none. The caller owns them. */
json_t *timm_model_args(const ModelSettings *settings, Shape input);
