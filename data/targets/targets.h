/* The ways to prepare a batch's targets, one to a file. A task names one in DataRequest.targets.
 * Every batch has the field "labels", where NO_TARGET is padding. A row fills it, and may add more.
 */
#pragma once

#include "base/batch.h"
#include "data/tokenizer/tokenizer.h"

struct Array;
struct DataRequest;
struct Dataset;
struct DataSettings;
struct MicroBatch;
struct Samples;
struct TextSample;
struct TokenPacker;

/* What the label columns of a table hold. */
typedef enum LabelKind {
    LABELS_NONE,    /* the targets come from the input */
    LABELS_CLASS,   /* sets Samples.labels, classes and class_names */
    LABELS_NUMBERS, /* sets Samples.values, and class_names to the columns' names */
    LABELS_SET,     /* sets Samples.values to 0 or 1 for each class, and classes and class_names */
} LabelKind;

typedef struct Targets {
    LabelKind label_kind;
    /* Optional. Refuses settings that these targets cannot work with. */
    bool (*check)(const struct DataSettings *settings, Error *err);
    /* Once the splits are open, adds the row's fields and completes the DatasetInfo. */
    bool (*describe)(struct Dataset *dataset, const struct DataRequest *request, Error *err);

    /* For samples that come with labels: */

    const char *holdout_phrase; /* what a percentage as data.valid is taken of: "each class" */
    /* For a source with a file of targets. The caller names that file in errors. */
    bool (*check_shape)(Shape shape, Error *err);
    bool (*read)(struct Samples *samples, const struct Array *targets, Error *err);
    /* Optional. Follows the opening of each split. */
    bool (*complete)(struct Samples *samples, const struct DataRequest *request, Error *err);
    /* Follows the inputs. On entry, "labels" holds the index of each sample among `samples`. */
    bool (*fill)(const struct MicroBatch *batch, const struct Samples *samples, Error *err);

    /* For tokens that are their own targets: */

    int added_tokens;     /* special tokens that each sample gains */
    int lookahead_tokens; /* at the end of a stream, which are only targets */
    bool counts_bytes;    /* whether TextInfo.target_bytes is wanted */
    /* Optional. `tokenizer` is NULL where token files come without one. */
    bool (*check_tokenizer)(const Tokenizer *tokenizer, const char *name, Error *err);
    /* Writes the ids and targets of the packer's next sample, which is not empty. */
    void (*pack)(struct TokenPacker *packer, const struct TextSample *sample);
} Targets;

extern const Targets class_targets, set_targets, value_targets, masked_token_targets,
    next_token_targets;
