/* What a model's weights expect and give, which is saved with them: all that is needed to use them
 * without the data that they were trained on. */
#pragma once

#include "base/config/settings.h"
#include "model/io/safetensors.h"

/* Members that a file does not tell are zero. */
typedef struct WeightsMeta {
    Shape input; /* of one sample, as stored */
    Numbers mean;
    Numbers std;
    int64_t outputs;
    const char *const *class_names; /* NULL where classes are only numbers */
    int64_t class_count;            /* of the names */
    /* How an image file is fitted to the input, as the data keys of these names have it. */
    const char *resize;
    double crop_fraction;
    const char *interpolation;
    int64_t bit_depth;         /* in use in 16-bit pixels, if fewer than all */
    const char *features;      /* as JSON, how a table's columns become the input */
    const char *target_scales; /* as JSON; see train/job/target_scales.h */
    const char *model; /* as JSON, the recipe's keys of a model that its tensors do not tell */
    const char *base;  /* of LoRA's adapters: the fingerprint of the weights that they go with */
} WeightsMeta;

/* As JSON, for the metadata key WEIGHTS_META_KEY. */
#define WEIGHTS_META_KEY "lockstep"
const char *weights_meta_text(Arena *arena, const WeightsMeta *meta);

/* From the metadata of a weights file of ours; of any other, it is zeroed. */
bool weights_meta_read(WeightsMeta *meta, Arena *arena, const char *path, Error *err);
bool weights_meta_parse(WeightsMeta *meta, Arena *arena, const Safetensors *stored, Error *err);

/* A mean or a std in a library's config. The first leaves `numbers` alone where the key is absent.
 */
bool weights_meta_read_numbers(Numbers *numbers, const json_t *config, const char *key,
                               Arena *arena, Error *err);
json_t *weights_meta_per_channel(Numbers numbers, int64_t channels);

/* Gives it ImageNet's mean and std, unless it has its own. */
void weights_meta_assume_imagenet(WeightsMeta *meta);

/* The first class that both name, but differently; -1 if there is none. */
int64_t weights_meta_first_other_class(const WeightsMeta *a, const WeightsMeta *b);

/* Its name, or else its number. */
const char *class_name(Arena *arena, const WeightsMeta *meta, int64_t index);

#define FILE_FEATURES "features.json" /* a run folder's copy of `features` */
#define FILE_WEIGHTS "model.safetensors"
#define FILE_WEIGHTS_INDEX FILE_WEIGHTS ".index.json"

/* `path` itself; or of a folder, its FILE_WEIGHTS, or else its FILE_WEIGHTS_INDEX. */
const char *weights_file(Arena *arena, const char *path);
