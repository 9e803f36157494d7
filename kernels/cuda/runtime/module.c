#include "kernels/cuda/runtime/gpu.h"

__asm__(".pushsection .rodata\n"
        ".balign 16\n"
        ".global module_image\n"
        ".hidden module_image\n"
        "module_image:\n"
        ".incbin \"" LOCKSTEP_FATBIN "\"\n"
        ".popsection\n");
