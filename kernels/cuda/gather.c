#include "kernels/cuda/pass.h"

bool cuda_gather_kernel(Pass *pass, const Call *call, Error *err)
{
    (void)pass, (void)call;
    return fail(err, "not written");
}

bool cuda_scatter_kernel(Pass *pass, const Call *call, Error *err)
{
    (void)pass, (void)call;
    return fail(err, "not written");
}
