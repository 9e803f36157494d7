/* A back end that runs another one call at a time, and checks each against the CPU's portable
 * kernels. It mirrors the device's memory on the host, and after each call makes the two equal
 * again. So rounding never builds up, and a wrong kernel does not make those after it
 * look wrong. */
#pragma once

#include "kernels/discrepancy.h"

#include <stdatomic.h>

typedef enum Outcome {
    OUTCOME_UNTESTED,
    OUTCOME_RIGHT,
    OUTCOME_SKIPPED, /* of a model that needs a kernel which failed */
    OUTCOME_WRONG,
    OUTCOME_VARIES,
    OUTCOME_ERROR,
    OUTCOME_CRASHED,
    OUTCOME_HUNG,
} Outcome;

typedef struct Finding {
    Outcome outcome;
    int calls;
    Discrepancy worst;
    char detail[768]; /* of a failure */
} Finding;

/* It holds no pointer, so that it can outlive a process that crashes. */
typedef struct Audit {
    /* The CPU stands in for these kernels, and for those that have failed. */
    bool leaves_out[KERNEL_COUNT];
    char occasion[32]; /* what details start with */

    Finding findings[KERNEL_COUNT];
    bool was_needed[KERNEL_COUNT];
    atomic_uint progress;
    bool is_in_call; /* the device has been given this call, and has not finished it */
    KernelId kernel;
    ShortText shapes;
} Audit;

/* A process has one at a time, for one device. A call that returns an error may have left the
 * device useless, so it fails the program that it is in. */
const Backend *audit_backend(Audit *audit, const Backend *subject);

/* Puts a failure down to the call that the device is in. Returns false if there is none. */
bool audit_blame(Audit *audit, Outcome outcome, const char *cause);
