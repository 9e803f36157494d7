/* What a value of `data.format` provides. A new format is one file, its Reader declared here, and
 * a line in each of the two lists in reader.c. */
#pragma once

#include "data/dataset.h"

enum { MAX_SAMPLES = INT32_MAX, MAX_LABEL = INT32_MAX - 1, MAX_SAMPLE_VALUES = 1 << 28 };

/* A file or the like, and the key of the recipe that names it. */
typedef struct Mention {
    const Origin *origin;
    const char *key;
    const char *name;
} Mention;

/* Puts "cnn.yaml:4:19: data.train.images: /sets/train.npy: " before the message. */
void mention_locate(Error *err, Mention mention);

#define mention_refuse(err, mention, ...) \
    (error_set(err, ERROR_INPUT, __VA_ARGS__), mention_locate(err, mention), false)

/* The samples of one Source, in the order in which they are stored. */
typedef struct Samples {
    const Commons *commons; /* for `open` */
    Shape shape;            /* of one */
    int64_t count;
    int32_t *labels;      /* from malloc; 0 to MAX_LABEL, or NO_TARGET */
    uint64_t fingerprint; /* of the inputs' values */
    Mention inputs_from;
    Mention labels_from;
    void *state; /* the reader's own */
} Samples;

typedef struct Reader {
    /* Fills `samples`, which are closed even if this fails. */
    bool (*open)(Samples *samples, const DataSettings *settings, const Source *source, Error *err);
    /* Called by many threads at once. */
    bool (*load)(void *sample, const Samples *samples, int64_t index, Error *err);
    /* Frees a `state` that is not NULL. */
    void (*close)(void *state);
} Reader;

extern const Reader idx_reader, npy_reader, synthetic_reader;

/* Both are indexed by DataSettings.format. */
extern const char *const reader_names[];
extern const Reader *const readers[];

/* Sets the count, and allocates as many labels. */
bool samples_reserve(Samples *samples, int64_t count, Error *err);
