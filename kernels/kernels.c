#include "kernels/backend.h"

const char *kernel_name(KernelId kernel)
{
#define NAME(UPPER, lower) #lower,
    static const char *const names[] = {KERNELS(NAME)};
#undef NAME
    return names[kernel];
}

bool backend_has_kernel(const Backend *backend, KernelId kernel)
{
    return backend->fuses_norms ||
           (kernel != KERNEL_NORM_CONV && kernel != KERNEL_NORM_CONV_GRADIENT);
}
