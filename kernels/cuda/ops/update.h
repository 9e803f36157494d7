/* The arguments of update.cu. */
#pragma once

#include "kernels/update.h"

/* The micro-batches' gradients, which accumulate and dequantize add up. */
typedef struct MicroBatchTensors {
    StepStats *step_stats;
    const float *gradients;
    const uint16_t *lengths;
    const StepState *state;
    int64_t count;
    int64_t stride;
} MicroBatchTensors;

typedef struct AccumulateArguments {
    int64_t *sum;
    MicroBatchTensors micro_batches;
    AccumulateParameters parameters;
} AccumulateArguments;

typedef struct AddStatsArguments {
    StepStats *step_stats;
    const float *stats;
    uint32_t count;
} AddStatsArguments;

typedef struct OverflowCheckArguments {
    StepState *state;
    const StepStats *step_stats;
    OverflowCheckParameters parameters;
} OverflowCheckArguments;

typedef struct DequantizeArguments {
    float *gradient;
    double *squared_norms;
    double *scale; /* worked out once, as AdamWFactors are */
    const int64_t *sum;
    MicroBatchTensors micro_batches;
    OverflowCheckParameters parameters;
} DequantizeArguments;

typedef struct ClipArguments {
    StepState *state;
    const double *squared_norms;
    int64_t chunks;
    ClipParameters parameters;
} ClipArguments;

/* What every optimizer has. */
typedef struct OptimizerTensors {
    float *weights;
    void *low_precision;
    DataType low_precision_type;
    int64_t fp32_chunks; /* the chunks before the first that has such a copy */
    float *gradient;
    const ChunkRates *rates;
    const StepState *state;
} OptimizerTensors;

typedef struct SgdArguments {
    OptimizerTensors tensors;
    float *velocity;
    const float *trust;
    SgdParameters parameters;
} SgdArguments;

/* One step's constants. Most GPUs are too slow at doubles for every thread to work them out. */
typedef struct AdamWFactors {
    float mean_rate;
    float square_keep;
    float square_rate;
    float root_correction;
    float epsilon;
    float mean_correction;
    float step_size;
} AdamWFactors;

typedef struct AdamWArguments {
    OptimizerTensors tensors;
    float *mean;
    float *square;
    AdamWFactors *factors;
    AdamWParameters parameters;
    double *squared_norms; /* for direction_kernel */
} AdamWArguments;

typedef struct TrustArguments {
    float *trust;
    const double *squared_norms;
    const int32_t *spans;
    const ChunkRates *rates;
    TrustParameters parameters;
} TrustArguments;

typedef struct EmaArguments {
    float *average;
    const float *values;
    const StepState *state;
    int64_t count;
} EmaArguments;

typedef struct RunningStatisticsArguments {
    float *running;
    const StepStats *step_stats;
    const float *momentum;
    const StepState *state;
    RunningStatisticsParameters parameters;
    uint32_t count;
} RunningStatisticsArguments;
