/* What a model's weights expect and give, which is saved with them: all that is needed to use them
 * without the data that they were trained on. */
#pragma once

#include "base/settings.h"

/* Members that a file does not tell are zero. */
typedef struct Signature {
    Shape input; /* of one sample, as stored */
    Numbers mean;
    Numbers std;
    int64_t outputs;
    const char *const *class_names; /* NULL where classes are only numbers */
    int64_t class_count;            /* of the names */
} Signature;

/* As JSON, for the metadata key SIGNATURE_KEY. */
#define SIGNATURE_KEY "lockstep"
const char *signature_text(Arena *arena, const Signature *signature);

/* From a weights file of ours. Of any other, only the mean and std are found: in the config.json
 * that timm saves beside it, or else ImageNet's if it has the head of one of
 * torchvision's models. */
bool signature_read(Signature *signature, Arena *arena, const char *path, Error *err);

/* The first class that both name, but differently; -1 if there is none. */
int64_t signature_first_other_class(const Signature *a, const Signature *b);

/* Its name, or else its number. */
const char *class_name(Arena *arena, const Signature *signature, int64_t index);

/* `path` itself, or the model.safetensors in it if it is a folder. */
const char *weights_file(Arena *arena, const char *path);
