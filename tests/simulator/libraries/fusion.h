/* A graph of cuDNN's operations, such as attention, and its arithmetic. */
#pragma once

#include "tests/simulator/libraries/view.h"

enum { MAX_OPERATIONS = 96, MAX_TENSORS = 128 };

typedef enum Kind { CONVOLVE, MATMUL, POINTWISE, REDUCTION, RESHAPE, RNG } Kind;

/* An operation's tensors. Those of RNG are its result, seed and offset. */
typedef enum Slot { RESULT, FIRST, SECOND, PREDICATE, ROWS, COLUMNS, DEPTH, SLOTS } Slot;

typedef struct Settings {
    Kind kind;
    int mode; /* cudnnPointwiseMode_t or cudnnReduceTensorOp_t */
    cudnnDataType_t precision;
    int axis;
    float number; /* a product's padding value, or the probability of a one */
} Settings;

typedef struct Operation {
    Settings settings;
    int tensors[SLOTS]; /* indices; 0 for none */
} Operation;

typedef struct Fusion {
    int operation_count, tensor_count;
    Operation operations[MAX_OPERATIONS];
    View tensors[MAX_TENSORS]; /* from 1 to tensor_count */
} Fusion;

cudnnStatus_t fusion_add(Fusion *fusion, Settings settings, const View views[SLOTS]);
/* Checks how the operations are joined, and puts each after those that it reads. */
cudnnStatus_t fusion_sort(Fusion *fusion);
/* The operation that writes the tensor, or NULL. */
const Operation *fusion_producer(const Fusion *fusion, int tensor);
/* The index of the last operation that reads the tensor, or -1. */
int fusion_last_reader(const Fusion *fusion, int tensor);

/* Why no engine runs the graph on such a GPU, or NULL. */
const char *fusion_refusal(const Fusion *fusion, int capability);
/* Whether results repeat on such a GPU. No numerical note tells. */
bool fusion_repeats(const Fusion *fusion, int capability);
int64_t fusion_workspace(const Fusion *fusion);

/* The inputs that a pointwise mode takes, or 0 if it is not simulated. */
int pointwise_inputs(cudnnPointwiseMode_t mode);

typedef struct FusionTask {
    Fusion fusion;
    Span spans[MAX_TENSORS];
    float values[MAX_TENSORS]; /* of those that are passed by value */
    Span workspace;
    bool jitters; /* the last bit of a product differs from run to run */
} FusionTask;

bool fusion_run(void *task);
