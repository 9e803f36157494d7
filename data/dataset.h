/* The recipe's `data` section, and the samples that it names. */
#pragma once

#include "base/batch.h"
#include "base/config/settings.h"
#include "base/notes.h"
#include "base/warnings.h"
#include "data/data_files.h"
#include "data/host_shared.h"
#include "data/targets/targets.h"
#include "data/text/chat_format.h"

typedef enum Split { SPLIT_TRAIN, SPLIT_VALID, SPLIT_TEST, SPLIT_COUNT } Split;
extern const char *const split_names[SPLIT_COUNT + 1];

/* Where a split comes from: two files, paths, or a part of the training set. Zeroed when not
 * given. */
typedef struct SplitFiles {
    Origin origin;
    Path images;
    Path labels;
    Path targets; /* in place of `labels` */
    int path_count;
    Path *paths;
    double percent;
} SplitFiles;

/* Whether the split names files of its own. */
static inline bool split_has_files(const SplitFiles *files)
{
    return files->images.text || files->path_count > 0;
}

typedef struct Normalize {
    Origin origin;
    Numbers mean;
    Numbers std;
} Normalize;

typedef enum OnError { ON_ERROR_STOP, ON_ERROR_REPLACE } OnError;

typedef enum Copies { COPIES_TOGETHER, COPIES_ANYWHERE } Copies;

typedef enum TextSplit { TEXT_BY_LINES, TEXT_AS_STREAM } TextSplit;

typedef enum TokenType {
    TOKENS_AUTO,
    TOKENS_UINT8,
    TOKENS_UINT16,
    TOKENS_INT32,
    TOKENS_UINT32,
    TOKENS_INT64,
    TOKENS_UINT64,
} TokenType;

/* A path, or the word `train`. Zeroed when not given. */
typedef struct TokenizerSource {
    Path path;
    bool train;
} TokenizerSource;

/* What a table's columns hold. Each is a name, or a number from 0. */
typedef struct ColumnSettings {
    Origin origin;
    Texts text; /* one, or two for a pair */
    const char *image;
    Texts features;
    Texts label;
    const char *group;
    const char *system; /* these four, for a causal language model */
    Texts prompt;
    const char *completion;
    const char *messages;
} ColumnSettings;

enum { MAX_WORKERS = 1024 };

typedef struct DataSettings {
    Origin origin;
    Choice format;
    SplitFiles train;
    SplitFiles valid;
    SplitFiles test;
    ColumnSettings columns; /* these nine describe tables */
    Path root;
    Choice header;
    const char *delimiter;
    const char *encoding;
    Choice quoting;
    Choice decimal;
    int64_t folds;
    int64_t fold;
    int64_t samples; /* these two describe synthetic data */
    int64_t classes;
    Pair size; /* these two, images; for arrays they may be 0 */
    int64_t channels;
    Choice resize; /* these five, image folders */
    double crop_fraction;
    Choice interpolation;
    Choice on_error;
    Path cache;
    int64_t bit_depth;         /* 0 where the training set is to tell */
    TokenizerSource tokenizer; /* these seven, text */
    int64_t sequence_length;
    int64_t shortest_sequence; /* of synthetic tokens; 0 where all are of full length */
    Choice split;
    double mask_rate;
    const char *field;
    ChatFormat chat_format;
    Choice token_type; /* of token files */
    int64_t split_seed;
    Choice copies;
    bool shuffle;
    Variants augment;
    Normalize normalize;
    int64_t workers; /* per host; SETTING_AUTO for auto */
} DataSettings;

extern const Section data_section;

/* Whether the recipe gives its samples labels where they might have none, as texts may. */
static inline bool data_states_labels(const DataSettings *settings)
{
    return settings->columns.label.count > 0 || settings->classes > 0;
}

/* Whether it is a table without labels, and so one of prompts and answers. */
bool data_has_answers(const DataSettings *settings);

/* Whether validation takes a part of the training set. */
static inline bool data_holds_out(const DataSettings *settings)
{
    return settings->valid.percent > 0 || settings->folds > 0;
}

static inline bool data_joins_copies(const DataSettings *settings)
{
    return data_holds_out(settings) && settings->copies == COPIES_TOGETHER;
}

/* Read-only once open, so any number of threads may share it. */
typedef struct Dataset Dataset;

typedef struct TextInfo {
    const Tokenizer *tokenizer; /* NULL where tokens came without one */
    /* The tokenizer's size; without one, the largest id of any split plus one. */
    int64_t vocabulary;
    double sample_tokens; /* the mean of a training sample, as the model sees it */
    /* The bytes of text that a predicted token stands for, on average; 0 where that is unknown. */
    double target_bytes[SPLIT_COUNT];
    const ChatFormat
        *chat_format; /* as resolved; NULL unless the samples are prompts and answers */
} TextInfo;

/* Of all the values of a split's inputs, as they are stored. */
typedef struct ValueRange {
    double least, most;
    double magnitude; /* the mean absolute value */
} ValueRange;

typedef struct DatasetInfo {
    SampleFormat format;
    Normalize normalize;          /* as applied */
    int64_t samples[SPLIT_COUNT]; /* 0 for a split that the recipe lacks; below 2^31 */
    double sample_targets;        /* the mean number that a training sample has */
    const char *targets_text;     /* optional, for the plan: "10 classes", "15% masked" */
    /* The largest label of any split, plus one; 0 in regression. */
    int64_t classes;
    const char *const *class_names; /* as UTF-8; NULL where classes are only numbers */
    const int64_t *class_samples;   /* in the training split, for each class */
    int64_t counted_samples; /* that those are among, where a sample has any number of classes */
    const char *features;    /* as JSON, how a table's columns become the input; or NULL */
    uint64_t fingerprint;    /* of samples and labels, however they were stored */
    /* Of which samples a percentage holds out, and from what; data.test has no part in it. */
    uint64_t holdout_fingerprint;
    /* Zeroed for 8-bit samples, image files, and a split without a source of its own. */
    ValueRange ranges[SPLIT_COUNT];
    int bit_depth; /* for the run's recipe to state; 0 if it need not */
    TextInfo text;
    Notes notes; /* how the split was made, and what was ignored */
} DatasetInfo;

/* What a language model asks of text. */
typedef struct TextRequest {
    int32_t padding_id; /* for the TextFormat */
    int64_t vocabulary; /* the size of a tokenizer that is trained, and of synthetic tokens */
    /* Optional. Takes the place of data.tokenizer: a run's own copy, or that beside the weights.
     * With neither, text has one trained. */
    const char *tokenizer;
    TokenizerStyle style;
    int64_t most_length; /* that the model takes */
    Texts inputs; /* optional: texts, or files of them, to be labelled in place of the test split */
    bool by_longest; /* for the TextFormat */
} TextRequest;

/* For evaluating trained weights: the splits to open, and what the run knew of its training set. */
typedef struct EvalRequest {
    Split split; /* the one to evaluate */
    bool opens[SPLIT_COUNT];
    /* The weights are no run's on this data. The one split that opens is read by itself, and its
     * classes are then matched to theirs. `outputs` is 0 if they do not tell. */
    bool is_pretrained;
    Shape shape;
    int64_t outputs;
    int64_t classes;                /* of the two lists, either of which may be NULL */
    const char *const *class_names; /* ends with NULL */
    const int64_t *class_samples;
    int64_t counted_samples;
    const char *features;
    const char *target_scales;
} EvalRequest;

typedef struct DataRequest {
    const HostShared *host_shared;
    const Targets *targets;
    /* Optional. Is told once of each damaged file that data.on_error lets pass, on any thread. */
    void (*report_damage)(const char *message);
    /* Given exactly for a source of tokens. Unless it has labels, data.sequence_length is then set.
     */
    TextRequest text;
    Warnings *warnings;
    /* Optional. Is told before work that may take long: "tokenizing train.txt". */
    void (*report_work)(const char *message);
    const EvalRequest *evaluating; /* NULL for training, which opens every split */
    /* The data is that of an existing run, whose weights no stricter check may lock away. */
    bool has_run;
    /* Its recipe has no data.bit_depth. So all 16 bits are in use, and if it is of image files, it
     * began when those could only be JPEG and PNG. */
    bool predates_bit_depth;
    bool task_is_inferred; /* so labels that look like another task's are refused */
    const char *features;  /* optional: the encoding of a table's features that weights came with */
    bool is_unlabelled;    /* a table's rows are to be predicted, so it needs no column of labels */
    /* These two are set by dataset_open. Sources list each file before they read it. */
    DataFiles *files;
    Notes *notes;
} DataRequest;

static inline bool data_request_opens(const DataRequest *request, Split split)
{
    return !request->evaluating || request->evaluating->opens[split];
}

/* Reads and checks all that is cheap to check of what training will touch. `settings` outlives the
 * data set. */
bool dataset_open(Dataset **dataset, const DataSettings *settings, DataRequest request, Error *err);

/* Samples to be labelled, as the test split, each with NO_TARGET. They are prepared as `settings`
 * would prepare validation samples of shape `sample`; the files that it names need not exist. A
 * path is an image, a folder of images at any depth, or a .npy or .npz file of samples. */
bool dataset_open_unlabelled(Dataset **dataset, const DataSettings *settings, Shape sample,
                             const char *const *paths, int count, Error *err);
/* Likewise the rows of tables, which are read as the run's own were but need no labels. The
 * request is `evaluating`, and `settings` gets the paths as its test split. */
bool dataset_open_rows(Dataset **dataset, DataSettings *settings, DataRequest request, Texts paths,
                       Arena *arena, Error *err);
/* What the user knows a split's sample as: "photos/a.jpg", "x.npy[3]", "train.csv:17". */
const char *dataset_sample_name(Arena *arena, const Dataset *dataset, Split split, int64_t index);

/* The format of such samples, without any: the fields "labels", i32[samples], and "inputs",
 * [samples, ...sample]. `scale` and `shift` are for the caller to set. */
SampleFormat dataset_unlabelled_format(Shape sample);

/* The model learns (value - mean) / std of each target. Zeroed for none. */
typedef struct TargetScales {
    Numbers mean, std;
} TargetScales;

#define TARGETS_ARE_STANDARDISED                                                                \
    "targets are standardised, so the loss is too; other metrics and predictions are in their " \
    "own units"

/* Of the samples that are trained on. */
TargetScales dataset_fit_target_scales(Arena *arena, const Dataset *dataset);
/* For every split, in place of any that it had. No other thread may use the data set meanwhile. */
void dataset_scale_targets(Dataset *dataset, TargetScales scales);

/* Where the model learns standardised targets, gives rows of its outputs their own units again.
 * With `values`, they are the split's first rows, and that gets their true targets. */
void dataset_restore_units(float *outputs, float *values, Shape rows, const Dataset *dataset,
                           Split split);

void dataset_free(Dataset *dataset);
const DatasetInfo *dataset_info(const Dataset *dataset);

/* Every file that the samples come from, as it was when the data set was opened, for
 * data_file_check. All is copied into `arena`. */
DataFile *dataset_files(int64_t *count, Arena *arena, const Dataset *dataset);

/* Refuses a label or token that a model with so many outputs cannot give, naming where it is. */
bool dataset_check_labels(const Dataset *dataset, int64_t outputs, Error *err);
