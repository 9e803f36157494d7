/* A GPU's UUID, which is the same under any CUDA_VISIBLE_DEVICES. */
#include "tests/simulator/driver/driver.h"

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device)
{
    ENTER(NEEDS_INIT);
    int gpu;
    TRY(device_find(&gpu, device));
    *uuid = (CUuuid){.bytes[3] = (char)gpu};
    return CUDA_SUCCESS;
}
