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
    bool keeps_average;  /* it trains with train.ema */
} TestModel;

enum { EXTRA_TEST_MODELS = 3, TEST_MODEL_COUNT = FAMILY_COUNT + EXTRA_TEST_MODELS };
TestModel test_model_at(int index);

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
