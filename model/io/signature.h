/* What a model's weights expect and give, which is saved with them: all that is needed to use them
 * without the data that they were trained on. */
#pragma once

#include "base/config/settings.h"
#include "model/io/safetensors.h"

/* Members that a file does not tell are zero. */
typedef struct Signature {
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
} Signature;

/* As JSON, for the metadata key SIGNATURE_KEY. */
#define SIGNATURE_KEY "lockstep"
const char *signature_text(Arena *arena, const Signature *signature);

/* From the metadata of a weights file of ours; of any other, it is zeroed. */
bool signature_read(Signature *signature, Arena *arena, const char *path, Error *err);
bool signature_parse(Signature *signature, Arena *arena, const Safetensors *stored, Error *err);

/* Gives it ImageNet's mean and std, unless it has its own. */
void signature_assume_imagenet(Signature *signature);

/* The first class that both name, but differently; -1 if there is none. */
int64_t signature_first_other_class(const Signature *a, const Signature *b);

/* Its name, or else its number. */
const char *class_name(Arena *arena, const Signature *signature, int64_t index);

#define FILE_WEIGHTS "model.safetensors"
#define FILE_WEIGHTS_INDEX FILE_WEIGHTS ".index.json"

/* `path` itself; or of a folder, its FILE_WEIGHTS, or else its FILE_WEIGHTS_INDEX. */
const char *weights_file(Arena *arena, const char *path);
