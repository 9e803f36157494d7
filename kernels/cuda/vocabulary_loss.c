#include "kernels/cuda/pass.h"

bool cuda_vocabulary_loss_kernel(Pass *pass, const Call *call, Error *err)
{
    (void)pass, (void)call;
    return fail(err, "not written");
}
