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
} ShardPlace;

typedef enum BatchPart { BATCH_PLACE, BATCH_TARGETS, BATCH_INPUTS, BATCH_PARTS } BatchPart;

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
} SampleFormat;

/* A ShardPlace as i32[2], labels as i32[samples], then the inputs as [samples, ...sample]. */
BatchLayout batch_layout(Shape sample, int64_t samples);
