/* The self-test's check of a matmul whose inner dimension is long enough for a library to split. */
#pragma once

#include "kernels/check/backend_check.h"
#include "model/model.h"

/* Runs on the back end's first device. A wrong result is a finding, not a failure. */
bool split_k_check(Finding *finding, const Backend *backend, Precision precision, Error *err);
