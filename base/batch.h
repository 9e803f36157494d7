/* A micro-batch's input: all that data and model know of each other. It is one block of bytes, so
 * that one copy takes it to a device. */
#pragma once

#include "base/shape.h"

/* A sample with this label counts towards no loss, accuracy or gradient (PyTorch's number). */
enum { NO_TARGET = -100 };

/* Where a micro-batch lies in the run, which is what counted randomness on a device needs. */
typedef struct MicroBatchPlace {
    uint32_t step;          /* from 0 */
    uint32_t first_sample;  /* in the global batch */
    uint32_t damaged;       /* samples that had to be replaced */
    uint32_t tokens;        /* of text, without padding */
    uint32_t length_bucket; /* of the ladder */
} MicroBatchPlace;

typedef enum BatchPart {
    BATCH_PLACE,    /* a MicroBatchPlace, as i32 */
    BATCH_TARGETS,  /* labels, i32[samples]; in regression, 0 or NO_TARGET */
    BATCH_VALUES,   /* in regression, f32[samples, values] */
    BATCH_PARTNERS, /* with mixing, i32[samples]: the label of the image that was mixed in, or its
                       own */
    BATCH_SHARES,   /* with mixing, f32[samples]: the part that is the sample's own */
    BATCH_INPUTS,   /* [samples, ...sample] */
    /* Text fills a Capacity. Its inputs are ids, i32[tokens], and its labels i32[targets]. */
    BATCH_POSITIONS,     /* i32[tokens]: rows of the table of positions */
    BATCH_TOKEN_INDICES, /* i32[tokens]: place in the global batch * length + place in the sample */
    BATCH_SPANS,         /* i32[samples, 2]: each sample's first token, and its count */
    BATCH_ROWS, /* i32[targets]: the token of each label; absent where every token has one */
    BATCH_ROW_TOKEN_INDICES, /* i32[targets], with those rows: their seats */
    BATCH_PARTS,
} BatchPart;

/* A part that is absent has a rank of 0. */
typedef struct BatchLayout {
    Shape shape[BATCH_PARTS];
    int64_t offset[BATCH_PARTS];
    int64_t bytes;
} BatchLayout;

/* In the padding of ids, positions and rows. That of seats is 0, and that of labels NO_TARGET. */
enum { NO_TOKEN = -1 };

enum { MAX_SEQUENCE = 1 << 16 };

/* What a model learns from text: hidden tokens from those around, or each from those before. */
typedef enum Objective { OBJECTIVE_NONE, OBJECTIVE_MASKED, OBJECTIVE_CAUSAL } Objective;

typedef struct TextFormat {
    Objective objective;
    int64_t length; /* the most tokens of a sample that the model sees */
    bool is_ragged; /* many samples are shorter, so micro-batches are packed into a ladder of
                       capacities */
    /* With OBJECTIVE_MASKED, no sample has more than ceil(mask_rate * its tokens) targets. */
    double mask_rate;
    /* RoBERTa's rule: positions count from padding_id + 1 and pass over tokens with that id, whose
     * own position it is. With NO_TOKEN they count from 0. */
    int32_t padding_id;
    bool is_prompt; /* a micro-batch is one sample, and BATCH_ROWS names the token asked about */
} TextFormat;

/* What a data set's samples are like. */
typedef struct SampleFormat {
    /* Of one sample: [height, width, channels] or [features], as u8, u16 or f32; or i32[length]. */
    Shape shape;
    /* The model sees stored * scale + shift; each has one number per channel or feature. */
    const float *scale;
    const float *shift;
    int64_t values;  /* of a target in regression; 0 for classes */
    bool mixes;      /* training mixes the images of a micro-batch */
    TextFormat text; /* zeroed unless the samples are text */
} SampleFormat;

/* The rows that a micro-batch of text is packed into. */
typedef struct Capacity {
    int64_t tokens;
    int64_t targets;
} Capacity;

enum { MAX_LENGTH_BUCKETS = 256 };

/* A micro-batch takes the lowest rung that holds its tokens, and each rung is compiled by itself.
 * At the top, which holds any micro-batch, sample n starts at n * length; below, samples follow
 * each other. Other data than ragged text has the one rung. */
typedef struct LengthBuckets {
    int count;
    Capacity capacities[MAX_LENGTH_BUCKETS];
} LengthBuckets;

LengthBuckets batch_length_buckets(const SampleFormat *format, int64_t samples);
int length_bucket_of(const LengthBuckets *length_buckets, int64_t tokens);

/* Of the top rung. */
BatchLayout batch_layout(const SampleFormat *format, int64_t samples);
/* Of any rung: it uses the start of each part, so the offsets and the size are the top's. */
BatchLayout batch_layout_at(const SampleFormat *format, int64_t samples, Capacity capacity);

/* How much of its capacity a micro-batch of text uses. */
typedef struct Occupancy {
    int64_t tokens;
    int64_t pairs; /* of tokens in one sample: the sum of the squared lengths */
    int64_t targets;
} Occupancy;

Occupancy batch_occupancy(const BatchLayout *layout, const void *batch, Capacity capacity);
