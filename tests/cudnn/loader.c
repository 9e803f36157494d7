/* A libcuda.so.1 that has no GPU, but accepts the kernels that cuDNN compiles as it plans. With the
 * toolkit's stub, each engine in turn would be compiled and then fail to load. */
enum { SUCCESS = 0, NO_DEVICE = 100 };

#define ANSWER(function, status) \
    int function(void);          \
    int function(void)           \
    {                            \
        return status;           \
    }

int cuLibraryLoadData(const void **library, const void *code);
int cuLibraryLoadData(const void **library, const void *code)
{
    *library = code;
    return SUCCESS;
}

int cuLibraryGetKernel(const void **kernel, const void *library);
int cuLibraryGetKernel(const void **kernel, const void *library)
{
    *kernel = library;
    return SUCCESS;
}

ANSWER(cuLibraryUnload, SUCCESS)
ANSWER(cuKernelSetAttribute, SUCCESS)

/* cuDNN wants these to exist. */
ANSWER(cuCtxGetCurrent, NO_DEVICE)
ANSWER(cuCtxGetLimit, NO_DEVICE)
ANSWER(cuCtxPopCurrent, NO_DEVICE)
ANSWER(cuCtxPushCurrent, NO_DEVICE)
ANSWER(cuDeviceGet, NO_DEVICE)
ANSWER(cuDeviceGetCount, NO_DEVICE)
ANSWER(cuDriverGetVersion, NO_DEVICE)
ANSWER(cuGetErrorName, NO_DEVICE)
ANSWER(cuGetErrorString, NO_DEVICE)
ANSWER(cuKernelGetAttribute, NO_DEVICE)
ANSWER(cuLaunchCooperativeKernel, NO_DEVICE)
ANSWER(cuLaunchKernel, NO_DEVICE)
ANSWER(cuLaunchKernelEx, NO_DEVICE)
ANSWER(cuLibraryLoadFromFile, NO_DEVICE)
ANSWER(cuLinkAddData, NO_DEVICE)
ANSWER(cuLinkComplete, NO_DEVICE)
ANSWER(cuLinkCreate, NO_DEVICE)
ANSWER(cuLinkDestroy, NO_DEVICE)
ANSWER(cuOccupancyMaxPotentialClusterSize, NO_DEVICE)
ANSWER(cuStreamGetCtx, NO_DEVICE)
