/* Builds a cuDNN graph by hand, and runs it. A tensor is known by its index, and 0 is none. */
#pragma once

#include "tests/simulator/faults/rig.h"

#include <cudnn.h>

enum { SKETCH_ROOM = 64 };

typedef struct Tensor {
    cudnnDataType_t type;
    int64_t sizes[4], strides[4];
    void *data; /* NULL for a virtual one */
    bool by_value;
    int64_t uid; /* the index, unless it is given */
} Tensor;

typedef struct Sketch {
    int tensor_count, operation_count, bound_count;
    Tensor tensors[SKETCH_ROOM];
    float values[SKETCH_ROOM];
    cudnnBackendDescriptor_t descriptors[SKETCH_ROOM], operations[SKETCH_ROOM];
    int64_t uids[SKETCH_ROOM];
    void *pointers[SKETCH_ROOM];
    int64_t workspace_shortage; /* bytes */
} Sketch;

Tensor tensor_dense(cudnnDataType_t type, const int64_t sizes[4], void *data);
Tensor tensor_transposed(Tensor tensor);

int sketch_tensor(Sketch *sketch, Tensor tensor);
int sketch_scalar(Sketch *sketch, float value);
/* A virtual tensor with the sizes of another. */
int sketch_like(Sketch *sketch, int model, cudnnDataType_t type);

/* Each returns the tensor that it writes. */
int sketch_pointwise(Sketch *sketch, int y, cudnnPointwiseMode_t mode, int x, int b, int t);
int sketch_map(Sketch *sketch, cudnnPointwiseMode_t mode, int x, int b);
int sketch_index(Sketch *sketch, int x, int64_t axis);
int sketch_product(Sketch *sketch, int c, int a, int b, int m, int n, int k);
int sketch_reduce(Sketch *sketch, int y, cudnnReduceTensorOp_t mode, int x);
int sketch_transpose(Sketch *sketch, int x);
int sketch_bernoulli(Sketch *sketch, int y, double probability, int seed, int offset);

/* Hands the operations over last first, and queues them with the last engine offered. */
void sketch_run(Sketch *sketch, CUstream stream);
