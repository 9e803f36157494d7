/* A back end that runs another one call at a time, and checks each against the CPU's portable
 * kernels. It mirrors the device's memory on the host, and after each call makes the two equal
 * again. So rounding never builds up, and a wrong kernel does not make those after it
 * look wrong. */
#pragma once

#include "kernels/check/tolerance.h"

#include <stdatomic.h>

typedef enum CheckOutcome {
    OUTCOME_UNTESTED,
    OUTCOME_RIGHT,
    OUTCOME_SKIPPED, /* of a model that needs a kernel which failed */
    OUTCOME_WRONG,
    OUTCOME_VARIES,
    OUTCOME_ERROR,
    OUTCOME_CRASHED,
    OUTCOME_HUNG,
} CheckOutcome;

typedef struct Finding {
    CheckOutcome outcome;
    int calls;
    Mismatch worst;
    char detail[768]; /* of a failure */
} Finding;

/* The results. They hold no pointer, so that they can outlive a process that crashes. */
typedef struct BackendCheck {
    /* The CPU stands in for these kernels, and for those that have failed. */
    bool leaves_out[KERNEL_COUNT];
    char occasion[32]; /* the model's name, which details start with */

    Finding findings[KERNEL_COUNT];
    bool was_needed[KERNEL_COUNT];
    atomic_uint progress;
    bool is_in_call; /* the device has been given this call, and has not finished it */
    KernelId kernel;
    ShortText shapes;
} BackendCheck;

/* A process has one at a time, for one device. A call that returns an error may have left the
 * device useless, so it fails the program that it is in. */
const Backend *backend_check_backend(BackendCheck *check, const Backend *subject);

/* Attributes a failure to the call that the device is in. Returns false if there is none. */
bool backend_check_blame(BackendCheck *check, CheckOutcome outcome, const char *cause);
