/* The preprocessor_config.json that transformers saves beside an image model. */
#pragma once

#include "model/io/weights_meta.h"

#define FILE_PREPROCESSOR "preprocessor_config.json"

/* Sets the input's size, how an image is fitted to it, and the mean and std. `usual_processor` is
 * the class where the file names none. A way of resizing that Lockstep lacks is told in words, for
 * the recipe to replace or be refused. */
bool preprocessor_read(WeightsMeta *meta, Arena *arena, json_t *config, const char *usual_processor,
                       Error *err);

/* The nearest that transformers' processors come to the weights' own. The caller owns it. */
json_t *preprocessor_describe(const WeightsMeta *meta);
