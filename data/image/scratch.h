/* Memory that grows to fit and is then reused. */
#pragma once

#include "base/error.h"

/* A zeroed one is empty. Its owner frees `data`. */
typedef struct Scratch {
    void *data;
    int64_t capacity;
} Scratch;

/* Growing loses the contents. */
bool scratch_reserve(Scratch *scratch, int64_t bytes, Error *err);
