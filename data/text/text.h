/* The samples of a data set of token_modality, and what its sources share. */
#pragma once

#include "data/dataset.h"
#include "data/shuffle.h"
#include "data/text/corpus.h"

/* The ids of a data set. */
typedef struct Vocabulary {
    Tokenizer *tokenizer; /* may be NULL */
    int64_t size;
    SpecialTokens specials;
} Vocabulary;

/* A split's samples: those of a corpus; or, if `order` has a count, those from `first` on in it. */
typedef struct TextView {
    const Corpus *corpus;
    Shuffle order;
    int64_t first;
} TextView;

typedef struct Text {
    Vocabulary vocabulary;
    Corpus stored[SPLIT_COUNT]; /* empty for a split that is absent, or a part of synthetic data */
    TextView views[SPLIT_COUNT];
    bool user_wrote_ids; /* so an id that is too large is reported with its file */
    /* Where samples have labels: how many texts each has, and the tokens around them. */
    int texts;
    Framing framing;
} Text;

/* What Targets.pack is given. */
typedef struct TextSample {
    const struct MicroBatch *batch;
    int64_t place; /* in the global batch */
    const Corpus *corpus;
    int64_t index; /* in the corpus */
    Range tokens;
} TextSample;

/* The most tokens of a corpus that one sample has. */
int64_t text_longest_piece(const Dataset *dataset);

/* Completes the DatasetInfo once the corpora are open and the samples counted. */
bool text_describe(Dataset *dataset, const DataRequest *request, Error *err);

/* For tables: the training set, or in evaluation the split that is open. */
Split text_leading_split(const Dataset *dataset);
/* The data.sequence_length for that split's longest sample. It affects the result, so the files of
 * validation and test have no say in it. */
int64_t text_default_length(int64_t longest, const DataRequest *request);

/* Members of the modalities of text. */
bool text_check_ids(const Dataset *dataset, int64_t ids, Error *err);
void text_summarize(Notes *lines, const DatasetInfo *info, int64_t vocab_size);
void text_summarize_json(json_t *plan, const DatasetInfo *info, int64_t vocab_size);
int text_workers_per_device(const Dataset *dataset);
Shape text_stated_shape(const DataSettings *settings);

/* Those that all three have alike. */
#define TEXT_MODALITY                                                           \
    .workers_per_device = text_workers_per_device, .summarize = text_summarize, \
    .summarize_json = text_summarize_json, .stated_shape = text_stated_shape,   \
    .size_setting = "data.sequence_length", .token_unit_name = "tokens"

/* For sources that have files: */

/* Opens the tokenizer, if there is a path. Refuses it as `name` if the targets cannot use it. */
bool text_open_tokenizer(Dataset *dataset, const char *path, const char *name, Error *err);

/* The files of one split, while they are opened. */
typedef struct CorpusFiles {
    Dataset *dataset;
    const DataRequest *request;
    Split split;
    bool holds_out; /* data.valid is a percentage of them */
    TextFiles files;
    uint64_t content;  /* for the keys of the cache: the hash of the files */
    uint64_t held_key; /* and that of all that decides `files.held`; 0 without */
} CorpusFiles;

/* Lists each split's files, has `open` make a corpus of them, and calls text_describe. */
bool text_open_files(Dataset *dataset, const DataRequest *request,
                     bool (*open)(CorpusFiles *source, Error *err), Error *err);

/* Calls corpus_scan, and checks the count of samples and the ids. */
bool text_scan(Corpus *corpus, const CorpusFiles *source, const Tokenizer *byte_counter,
               Error *err);

/* Tells the user that `work` begins on the files. */
void text_report(const CorpusFiles *source, const char *work);
