#include "kernels/cuda/dnn.h"

#define MAJOR QUOTE_EXPANDED(CUDNN_MAJOR)

struct Dnn dnn;

static bool check_version(Error *err)
{
    size_t version = dnn.cudnnGetVersion();
    if (version / 10000 != CUDNN_MAJOR)
        return fail(err, "cuDNN's version number is %zu, but this build is for " MAJOR, version);
    return true;
}

bool dnn_load(Error *err)
{
#define SYMBOL(function) LIBRARY_SYMBOL(dnn, function)
    static const Symbol symbols[] = {DNN_FUNCTIONS(SYMBOL)};
    static Library library = {
        .file = "libcudnn.so." MAJOR,
        .remedy = "install cuDNN " MAJOR ", or add its folder to LD_LIBRARY_PATH",
        .symbols = symbols,
        .symbol_count = COUNT_OF(symbols),
        .check_version = check_version,
    };
    return library_load(&library, err);
}

bool dnn_check(cudnnStatus_t status, const char *function, Error *err)
{
    if (status == CUDNN_STATUS_SUCCESS)
        return true;
    char detail[512] = "";
    dnn.cudnnGetLastErrorString(detail, sizeof detail);
    bool memory = status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
                  status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
    error_set(err, memory ? ERROR_MEMORY : ERROR_RUN, "%s: %s%s%s", function,
              dnn.cudnnGetErrorString(status), *detail ? ": " : "", detail);
    return false;
}

bool descriptor_new(Descriptor *descriptor, Descriptors *owner, cudnnBackendDescriptorType_t type,
                    Error *err)
{
    if (!DNN(err, cudnnBackendCreateDescriptor, type, descriptor))
        return false;
    ARENA_APPEND(&owner->arena, owner->items, owner->count, *descriptor);
    return true;
}

bool descriptor_build(Descriptor *descriptor, Descriptors *owner, cudnnBackendDescriptorType_t type,
                      const Attribute *attributes, int count, Error *err)
{
    if (!descriptor_new(descriptor, owner, type, err))
        return false;
    for (const Attribute *a = attributes; a < attributes + count; a++)
        if (a->count &&
            !DNN(err, cudnnBackendSetAttribute, *descriptor, a->name, a->type, a->count, a->values))
            return fail_within(err, "attribute %d", a->name);
    return DNN(err, cudnnBackendFinalize, *descriptor);
}

void descriptors_free(Descriptors *descriptors)
{
    while (descriptors->count)
        dnn.cudnnBackendDestroyDescriptor(descriptors->items[--descriptors->count]);
    arena_free(&descriptors->arena);
    descriptors->items = NULL;
}
