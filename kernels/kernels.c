#include "kernels/backend.h"

const char *kernel_name(KernelId kernel)
{
#define NAME(UPPER, lower) #lower,
    static const char *const names[] = {KERNELS(NAME)};
#undef NAME
    return names[kernel];
}
