#include "base/os/platform.h"

__asm__(".section " READ_ONLY_SECTION "\n"
        ".balign 16\n"
        ".global module_image\n"
        "module_image:\n"
        ".incbin \"" LOCKSTEP_FATBIN "\"\n"
        ".text\n");
