#include "kernels/cuda/pass.h"

bool cuda_residual_norm_kernel(Pass *pass, const Call *call, Error *err)
{
    (void)pass, (void)call;
    return fail(err, "not written");
}

bool cuda_residual_norm_gradient_kernel(Pass *pass, const Call *call, Error *err)
{
    (void)pass, (void)call;
    return fail(err, "not written");
}
