/* A tensor as cuDNN's descriptor states it. */
#pragma once

#include "tests/simulator/libraries/elements.h"
#include "tests/simulator/simulator.h"

#include <cudnn.h>

enum { AXES = 4 };

typedef enum Place { NOWHERE, ON_DEVICE, BY_VALUE, VIRTUAL } Place;

typedef struct View {
    Place place; /* NOWHERE for an operand that was not given */
    cudnnDataType_t type;
    int64_t uid, alignment;
    int64_t sizes[AXES], strides[AXES];
} View;

/* FP32 for a tensor of any other type. */
static inline Element view_element(const View *view)
{
    return view->type == CUDNN_DATA_BFLOAT16 ? BF16 : view->type == CUDNN_DATA_HALF ? FP16 : FP32;
}

/* 0 for a type that is not simulated. */
size_t view_element_bytes(const View *view);
int64_t view_elements(const View *view);
/* Elements from the first to the last, with the gaps between them. */
int64_t view_extent(const View *view);
/* Whether two of its elements may have the same address. */
bool view_folds(const View *view);
/* Whether they share a byte. Tensors that are only interleaved do not. */
bool views_collide(const View *a, Span a_span, const View *b, Span b_span);

/* To and from a row-major copy in fp32, which holds the integers that graphs count with exactly. */
void view_gather(float *dense, const View *view, const void *tensor);
void view_scatter(void *tensor, const View *view, const float *dense);

/* The value or a neighbour, differently on every call. */
float view_jitter(const View *view, float value);
