/* A micro-batch as named fields: all that data and model know of each other. It is one block of
 * bytes, so that one copy takes it to a device. */
#pragma once

#include "base/shape.h"

/* A sample with this label counts towards no loss, accuracy or gradient (PyTorch's number). */
enum { NO_TARGET = -100 };

/* The field "place", with which every micro-batch starts. The counter-based RNG of a device needs
 * the micro-batch's position in the run. */
typedef struct MicroBatchHeader {
    uint32_t step;         /* from 0 */
    uint32_t first_sample; /* in the global batch */
    uint32_t damaged;      /* samples that had to be replaced */
    uint32_t tokens;       /* of text, without padding */
    uint32_t length_bucket;
} MicroBatchHeader;

/* Pads ids, positions and rows. */
enum { NO_TOKEN = -1 };

enum { MAX_SEQUENCE = 1 << 16 };

/* What the first dimension of a field counts. */
typedef enum BatchAxis { PER_SAMPLE, PER_TOKEN, PER_TARGET } BatchAxis;

typedef struct BatchField {
    const char *name;
    BatchAxis axis;
    Shape shape;    /* in a SampleFormat, of one row; in a BatchLayout, of all rows */
    int64_t offset; /* in a BatchLayout, in bytes */
} BatchField;

enum { MAX_BATCH_FIELDS = 12 };

/* Whose special tokens a model relies on. The numbers are in the keys of the cache. */
typedef enum TokenizerStyle { STYLE_ROBERTA = 1, STYLE_GPT2, STYLE_BERT } TokenizerStyle;

typedef struct TextFormat {
    int64_t length;   /* the most tokens of a sample that the model sees */
    bool is_ragged;   /* many samples are shorter, so micro-batches are packed by length bucket */
    bool by_longest;  /* and those buckets also go by a micro-batch's longest sample */
    double mask_rate; /* data.mask_rate */
    /* RoBERTa's rule: positions start at padding_id + 1, and a padding token gets the position
     * padding_id without advancing the count. With NO_TOKEN they start at 0. */
    int32_t padding_id;
    int32_t token_types; /* how many the field "token_types" tells apart; 0 without it */
    /* Where targets are an uneven share of the tokens: its mean, and its std among samples. */
    double target_share, target_share_std;
    /* The most targets of so many samples and tokens. NULL where each token has one. */
    int64_t (*most_targets)(const struct TextFormat *format, int64_t samples, int64_t tokens);
} TextFormat;

/* What a data set's samples are like. */
typedef struct SampleFormat {
    /* Of one sample: [height, width, channels] or [features], as u8, u16 or f32; or i32[length]. */
    Shape shape;
    /* The model sees stored * scale + shift; each has one number per channel or feature. */
    const float *scale;
    const float *shift;
    int64_t values;  /* the width of the field "values"; 0 without it */
    bool mixes;      /* training mixes the images of a micro-batch */
    TextFormat text; /* zeroed unless the samples are tokens */
    /* Those after "place". data/dataset.h, data/text/packing.h and data/targets/ name them. */
    int field_count;
    BatchField fields[MAX_BATCH_FIELDS - 1];
} SampleFormat;

/* `row` has a rank of 0 for one number. */
void batch_add_field(SampleFormat *format, const char *name, BatchAxis axis, Shape row);

/* What a micro-batch may hold. */
typedef struct Capacity {
    int64_t tokens;  /* the rows of the fields that are PER_TOKEN */
    int64_t targets; /* and PER_TARGET */
    int64_t longest; /* the most tokens of one sample */
} Capacity;

enum { MAX_LENGTH_BUCKETS = 256 };

/* A micro-batch takes the first bucket that holds it, and each bucket has its own graph. In the
 * largest, which is last and holds any micro-batch, sample n starts at n * length; in the others,
 * samples follow each other. A format that is not ragged has one bucket. */
typedef struct LengthBuckets {
    int count;
    Capacity capacities[MAX_LENGTH_BUCKETS];
} LengthBuckets;

LengthBuckets batch_length_buckets(const SampleFormat *format, int64_t samples);
int length_bucket_of(const LengthBuckets *buckets, int64_t tokens, int64_t longest);
/* Likewise, where the tokens do not bound the targets. */
int length_bucket_holding(const LengthBuckets *buckets, Capacity needed);

typedef struct BatchLayout {
    int field_count;
    BatchField fields[MAX_BATCH_FIELDS];
    int64_t bytes;
} BatchLayout;

/* Of the largest bucket. */
BatchLayout batch_layout(const SampleFormat *format, int64_t samples);
/* A smaller bucket uses the start of each field, so the offsets and the size are the same. */
BatchLayout batch_layout_at(const SampleFormat *format, int64_t samples, Capacity capacity);

/* NULL if there is no such field. Both compare names, so call them outside loops over samples. */
const BatchField *batch_field(const BatchLayout *layout, const char *name);
void *batch_field_data(const BatchLayout *layout, const void *batch, const char *name);

/* How much of its capacity a micro-batch uses. Zeroed without the field "spans". */
typedef struct Occupancy {
    int64_t tokens;
    int64_t pairs; /* of tokens in one sample: the sum of the squared lengths */
    int64_t targets;
} Occupancy;

Occupancy batch_occupancy(const BatchLayout *layout, const void *batch, Capacity capacity);
