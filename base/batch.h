/* A shard's input: all that data and model know of each other. It is one block of bytes, so that
 * one copy takes it to a device. */
#pragma once

#include "base/shape.h"

/* A sample with this label counts towards no loss, accuracy or gradient (PyTorch's number). */
enum { NO_TARGET = -100 };

/* Where a shard lies in the run, which is what counted randomness on a device needs. */
typedef struct ShardPlace {
    uint32_t step;         /* from 0 */
    uint32_t first_sample; /* in the global batch */
    uint32_t damaged;      /* samples that had to be replaced */
} ShardPlace;

typedef enum BatchPart {
    BATCH_PLACE,    /* a ShardPlace, as i32[3] */
    BATCH_TARGETS,  /* labels, i32[samples]; in regression, 0 or NO_TARGET */
    BATCH_VALUES,   /* in regression, f32[samples, values] */
    BATCH_PARTNERS, /* with mixing, i32[samples]: the label of the image that was mixed in, or its
                       own */
    BATCH_SHARES,   /* with mixing, f32[samples]: the part that is the sample's own */
    BATCH_INPUTS,   /* [samples, ...sample] */
    BATCH_PARTS,
} BatchPart;

/* A part that is absent has a rank of 0. */
typedef struct BatchLayout {
    Shape shape[BATCH_PARTS];
    int64_t offset[BATCH_PARTS];
    int64_t bytes;
} BatchLayout;

/* What a data set's samples are like. */
typedef struct SampleFormat {
    Shape shape; /* of one sample: [height, width, channels] or [features]; u8, u16 or f32 */
    /* The model sees stored * scale + shift; each has one number per channel or feature. */
    const float *scale;
    const float *shift;
    int64_t values; /* of a target in regression; 0 for classes */
    bool mixes;     /* training mixes the images of a shard */
} SampleFormat;

BatchLayout batch_layout(const SampleFormat *format, int64_t samples);
