/* The angles of rotary positions (Su et al., 2021). */
#pragma once

#include "model/builder.h"

/* transformers' rope_scaling of the type llama3. Pairs that turn fewer than low_freq_factor times
 * over the original length turn `factor` times as slowly, and those that turn more than
 * high_freq_factor times stay as they are. */
typedef struct Llama3Scaling {
    double factor; /* 0 for no scaling */
    double low_freq_factor;
    double high_freq_factor;
    int64_t original_max_position_embeddings;
} Llama3Scaling;

typedef struct Rotary {
    int64_t head_size; /* even */
    double theta;
    Llama3Scaling scaling;
} Rotary;

/* Fills [positions, head_size], as the rotary kernel reads it. */
void rotary_table_fill(float *table, const Rotary *rotary, int64_t positions);

/* The model's one table, for the length of its samples (TextFormat.length). */
Value *builder_rotary_table(Builder *builder, const Rotary *rotary);
