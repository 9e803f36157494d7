/* What cuDNN has compiled with NVRTC since this was last cleared. */
#pragma once

typedef struct Compiled {
    int programs;
    char float_atomic[64]; /* an instruction that adds floats in no fixed order; or empty */
} Compiled;
