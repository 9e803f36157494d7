/* A Source is a value of `data.format`. A new one is a file that defines NAME_source, and a line in
 * the lists at the top of data/settings.c. */
#pragma once

#include "base/columns.h"
#include "data/augment/resized_crop.h"
#include "data/dataset.h"
#include "data/table/features.h"
#include "data/text/lines.h"
#include "data/workspace.h"

enum { MAX_SAMPLES = INT32_MAX, MAX_LABEL = MAX_COLUMNS - 1, MAX_SAMPLE_VALUES = 1 << 28 };

/* A file or the like, and the key of the recipe that names it. */
typedef struct FileRef {
    const Origin *origin; /* NULL where no recipe does */
    const char *key;
    const char *name;
} FileRef;

/* Puts "cnn.yaml:4:19: data.train.images: /sets/train.npy: " before the message. */
void file_ref_locate(Error *err, FileRef file);

#define file_ref_fail(err, file) (file_ref_locate(err, file), false)
#define file_ref_refuse(err, file, ...) \
    (error_set(err, ERROR_INPUT, __VA_ARGS__), file_ref_fail(err, file))

/* Puts the place of a key of `data` before the message, and returns false. */
static inline bool data_fail_at(const DataSettings *settings, const char *key, Error *err)
{
    settings_locate(err, &settings->origin, key);
    return false;
}

#define DAMAGE_REMEDY "to go on without such images, set data.on_error: replace"

typedef struct Source Source;

typedef struct InputStats {
    uint64_t fingerprint;
    ValueRange range;
} InputStats;

/* Samples that stay on one side of a split. */
typedef struct Groups {
    int32_t *of_sample; /* NULL where each sample is alone */
    int64_t count;
} Groups;

/* The arrays of one split, in the order in which they are stored. */
typedef struct Samples {
    const Source *source;
    Shape shape; /* of one */
    int64_t count;
    int32_t *labels;     /* from malloc; 0 to MAX_LABEL, or NO_TARGET; all 0 in regression */
    int64_t label_limit; /* the largest label, plus one */
    int64_t value_count;
    float *values;                  /* from malloc; in regression, [count, value_count] */
    int64_t classes;                /* 0 where only the labels tell */
    const char *const *class_names; /* may be NULL */
    Groups groups;                  /* from malloc */
    /* From malloc: hashes that identical samples share, until the split is drawn. Only the process
     * that does the host's work has them, and only if samples_need_keys. */
    uint64_t *keys;
    struct RowIndex *rows; /* of a table: where each sample is */
    const char
        *features; /* of a table: how its columns become the input; see data/table/features.h */
    Features target_scales; /* if it has any, the model learns (value - mean) / std */
    int bit_depth;          /* in use in 16-bit pixels; 0 where there can be none */
    InputStats stats;
    FileRef inputs_from;
    FileRef labels_from;
    Arena arena; /* for the source's state and names */
    void *state; /* the source's own */
} Samples;

/* What a source of arrays is asked to open. */
typedef struct OpenArgs {
    const DataSettings *settings;
    Split split;
    const SplitFiles *files;
    DataRequest request;
    const Samples *train;        /* NULL while the training set itself is opened */
    const TextFiles *tables;     /* the split's, with `format: table` */
    const TextFiles *all_tables; /* by Split */
} OpenArgs;

/* What a source is asked to load. */
typedef struct LoadArgs {
    int64_t index;
    Workspace *workspace;
    const RandomCrop *crop; /* only for a source that `decodes_images`; NULL for the plain view */
} LoadArgs;

struct MicroBatch;

/* What all sources of one kind of sample share: how they are split, and batched. */
typedef struct Modality {
    bool (*open)(Dataset *dataset, const DataRequest *request, Error *err);
    bool (*fill)(const struct MicroBatch *batch, Error *err);
    bool (*check_labels)(const Dataset *dataset, int64_t outputs, Error *err);
    int (*workers_per_device)(const Dataset *dataset); /* the most that are of use */

    /* Adds the plan's lines. `vocab_size` is the model's, or 0 if it has none. */
    void (*summarize)(Notes *lines, const DatasetInfo *info, int64_t vocab_size);
    /* Optional. Likewise adds members to the plan's JSON. */
    void (*summarize_json)(json_t *plan, const DatasetInfo *info, int64_t vocab_size);
    /* Optional. A sample's shape, where the settings tell it without the data. */
    Shape (*stated_shape)(const DataSettings *settings);
    const char *size_setting; /* what to make smaller when a sample takes too much memory */
    /* Optional. What MicroBatchHeader.tokens counts, and so what a run reports beside samples. */
    const char *token_unit_name;
} Modality;

extern const Modality array_modality, token_modality, labelled_text_modality, chat_modality;

struct Source {
    char name[24]; /* must be first: data_source() casts its address to the Source */
    const Modality *modality;

    /* For token_modality and labelled_text_modality: */

    /* Opens the vocabulary and the corpora of the data set's Text. Under the first it calls
     * text_describe; under the second splits_open, and so it has `open` too. */
    bool (*open_tokens)(Dataset *dataset, const DataRequest *request, Error *err);
    bool can_train_tokenizer;

    /* For array_modality: */

    /* Fills `samples`, which are to be closed even if this fails. */
    bool (*open)(Samples *samples, const OpenArgs *args, Error *err);
    /* Optional. Completes the training set from the samples that are not held out: those at `kept`,
     * or all. */
    bool (*fit)(Samples *samples, const int32_t *kept, int64_t count, const OpenArgs *args,
                Error *err);
    /* Called by many threads at once. ERROR_INPUT means that the sample is damaged. */
    bool (*load)(void *sample, const Samples *samples, LoadArgs args, Error *err);
    /* Optional, for a source with a file for each sample. The first gives that file as it was
     * found. The second follows each load, and refuses a file that is no longer so. */
    DataFile (*file_of)(Arena *arena, const Samples *samples, int64_t index);
    bool (*check_unchanged)(const Samples *samples, LoadArgs args, bool loaded, Error *err);
    /* Optional. What the user knows a sample as, if not its array's name and its index. */
    const char *(*name_of)(Arena *arena, const Samples *samples, int64_t index);
    /* Optional. The sample's path below its class's folder: "patient7/1.png". */
    const char *(*path_in_class)(const Samples *samples, int64_t index);
    /* Optional. Releases what a `state` that is not NULL holds. */
    void (*close)(void *state);
    bool decodes_images;      /* it cuts samples out of image files, so it makes the random crop */
    bool resizes_arrays;      /* to data.size, where that is given */
    bool has_numeric_targets; /* its targets may be read as numbers, and not only as classes */
    bool splits_share_folder; /* one path may hold several splits */
};

const Source *data_source(const DataSettings *settings);
bool data_is_table(const DataSettings *settings);

/* `format: table` is one of several sources, by the columns that hold the inputs. */
const Source *table_source_for(const ColumnSettings *columns);

static inline const Modality *data_modality(const DataSettings *settings)
{
    return data_source(settings)->modality;
}

/* Tells that training leaves out so many `things` because they belong to `split`; or, where that
 * has all of them and so none is left out, warns of it. */
void source_note_overlap(const OpenArgs *args, Split split, int64_t count, const char *things);
void source_warn_of_same_data(const OpenArgs *args, Split split);

/* Samples that training has too. */
typedef struct Leak {
    Split split;
    const char *noun;  /* "image" */
    int64_t count, of; /* `of` counts the split's samples that were compared */
    const char *first; /* the name of one */
} Leak;

/* A few recur in any large set, and get a note. Over a tenth get a warning. */
void source_report_leak(const DataRequest *request, Leak leak);

/* Refuses more than MAX_SAMPLES. */
bool samples_check_count(int64_t count, Error *err);

/* Sets the count, and allocates as many labels. */
bool samples_reserve(Samples *samples, int64_t count, Error *err);

/* For a source that needs no workspace: refuses values that are not finite, and takes the
 * range and fingerprint of samples as they are loaded, so that how they are stored has no effect.
 * Also takes any keys. */
bool samples_scan(Samples *samples, const OpenArgs *args, Error *err);

/* Whether these are to be split with their copies together, and this process is to find them. */
bool samples_need_keys(const OpenArgs *args);

/* `index` is for the message. */
bool sample_check_finite(const void *sample, Shape shape, int64_t index, Error *err);

void samples_close(Samples *samples);

/* Refuses a name that is not UTF-8, since it is to be saved with the weights. */
bool class_name_check(const char *name, Error *err);
