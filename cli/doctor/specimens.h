/* The models of the self-test: tiny, on synthetic data, and between them in need of
 * every kernel. */
#pragma once

#include "kernels/audit.h"
#include "model/model.h"

typedef struct Specimen {
    const char *name;
    const char *recipe;
    bool is_large;       /* it brings new shapes, but no new kernel */
    bool takes_examples; /* its model is made of each LayerKind.example */
} Specimen;

enum { SPECIMEN_COUNT = 9 };
extern const Specimen specimens[SPECIMEN_COUNT];

typedef struct SpecimenRun {
    const Specimen *specimen;
    Precision precision;
    const Backend *backend;
    Audit *audit; /* NULL for a run like any other */

    uint64_t fingerprint; /* of every step's loss, the last score, and the weights */
    char detour[sizeof((Device *)0)->detour];
} SpecimenRun;

/* Trains and scores on the back end's first device. */
bool specimen_run(SpecimenRun *run, Error *err);
