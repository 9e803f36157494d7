/* The handles, descriptors and engines of the stand-in for cuDNN. */
#pragma once

#include "tests/simulator/libraries/convolution.h"
#include "tests/simulator/libraries/fusion.h"

struct cudnnContext {
    int gpu;
    cudaStream_t stream;
};

/* A finalized descriptor's meaning. One that is set as an attribute is copied there. */
typedef struct Meaning {
    View view;
    Convolution convolution;
    Settings settings;
    View operands[SLOTS];
    const char *unsupported; /* why no engine runs it, though it is valid; or NULL */
    cudnnHandle_t handle;
    int gpu;
    int engine;
} Meaning;

enum { MAX_ELEMENTS = 32, MAX_ATTRIBUTES = 8 };

typedef struct Attribute {
    cudnnBackendAttributeName_t name;
    int64_t count; /* 0 until it is set */
    int64_t numbers[MAX_ELEMENTS];
    float real;
    Meaning meaning;
} Attribute;

typedef struct Descriptor {
    cudnnBackendDescriptorType_t type;
    bool finalized;
    Attribute attributes[MAX_ATTRIBUTES];
    Meaning meaning;
    Fusion *fusion; /* its own copy of the graph, unless that is a convolution */
} Descriptor;

/* An attribute that has not been set is all zeros. */
const Attribute *descriptor_attribute(const Descriptor *descriptor,
                                      cudnnBackendAttributeName_t name);
cudnnStatus_t descriptor_check(const Descriptor *descriptor, cudnnBackendDescriptorType_t type);
/* Works out the meaning, once all required attributes are there. */
cudnnStatus_t descriptor_interpret(Descriptor *descriptor);
/* The same for the operations of a fused graph, and for their settings. */
cudnnStatus_t operation_interpret(Descriptor *descriptor);
void descriptor_copy_fusion(Descriptor *descriptor, const Descriptor *source);

#define NOTE(name) (1U << CUDNN_NUMERICAL_NOTE_##name)

typedef struct Engine {
    int number;     /* its global index */
    unsigned notes; /* 1 << cudnnBackendNumericalNote_t */
    bool broken;    /* no plan can be built */
    bool fuses;     /* it is offered for fused graphs too */
    bool rounds_dw; /* it is offered for wgrad alone, and rounds partial sums with no note */
    int only_on;    /* the one compute capability that has it, or 0 */
    int64_t workspace;
} Engine;

extern const Engine dnn_engines[];
/* Whether it fails to repeat here although its notes are sound, as in the real library's errata. */
bool engine_misbehaves(const Engine *engine, const Convolution *convolution, int gpu);
int64_t plan_workspace(const Descriptor *plan);
cudnnStatus_t dnn_check_current(cudnnHandle_t handle);
