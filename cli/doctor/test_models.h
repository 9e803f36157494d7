/* The models of the self-test: tiny, on synthetic data, and between them in need of
 * every kernel. */
#pragma once

#include "kernels/check/backend_check.h"
#include "model/model.h"

typedef struct TestModel {
    const char *name;
    const char *recipe;
    bool is_large;       /* it brings new shapes, but no new kernel */
    bool takes_examples; /* its model is made of each LayerKind.example */
} TestModel;

enum { TEST_MODEL_COUNT = 9 };
extern const TestModel test_models[TEST_MODEL_COUNT];

typedef struct TestModelRun {
    const TestModel *test_model;
    Precision precision;
    const Backend *backend;
    BackendCheck *backend_check; /* NULL for a run like any other */

    uint64_t fingerprint; /* of every step's loss, the last score, and the weights */
    char fallback_reason[sizeof((Device *)0)->fallback_reason];
} TestModelRun;

/* Trains and scores on the back end's first device. */
bool test_model_run(TestModelRun *run, Error *err);
