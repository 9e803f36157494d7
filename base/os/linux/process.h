#pragma once

#include "base/os/process.h"

/* fork(): `process` is 0 in the child, which is otherwise like one from process_start. */
bool process_fork(int *process, int output, Error *err);
