/* The arguments of inline_upload.cu: a tiny upload, whose bytes travel as kernel arguments. */
#pragma once

#include "base/common.h"

enum { INLINE_UPLOAD_BYTES = 64 };

typedef struct InlineUploadArguments {
    uint8_t *to;
    uint32_t count;
    uint8_t bytes[INLINE_UPLOAD_BYTES];
} InlineUploadArguments;
