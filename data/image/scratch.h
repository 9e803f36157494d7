/* Memory that grows to fit and is then reused. */
#pragma once

#include "base/error.h"

/* A zeroed one is empty. Its owner frees `data`. */
typedef struct ImageScratch {
    void *data;
    int64_t capacity;
} ImageScratch;

/* Growing loses the contents. */
bool scratch_reserve(ImageScratch *scratch, int64_t bytes, Error *err);
