#include "kernels/cuda/runtime/inline_upload.h"

#include "kernels/cuda/common/device.cuh"

/* A thread per byte. Indexing the arguments by thread would make each copy them to its stack. */
CUDA_KERNEL(inline_upload_kernel, InlineUploadArguments)
{
    for (uint32_t i = 0; i < INLINE_UPLOAD_BYTES; i++)
        if (i == threadIdx.x && i < a.count)
            a.to[i] = a.bytes[i];
}
