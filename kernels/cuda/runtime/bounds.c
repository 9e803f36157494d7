#include "kernels/cuda/runtime/bounds.h"

#include "kernels/cuda/runtime/probe.h"
#include "kernels/cuda/vendor/library.h"

static void (*declare)(const void *data, size_t bytes);

void bounds_load(void)
{
    static const Symbol symbol = {"sim_declare_tensor", &declare};
    static Library library = {
        .file = DRIVER_FILE, .remedy = "", .symbols = &symbol, .symbol_count = 1};
    Error ignored;
    library_load(&library, &ignored);
}

void bounds_add(const void *data, size_t bytes)
{
    if (declare && data)
        declare(data, bytes);
}

static void add_tensors(const Tensor *tensors, int count)
{
    for (int i = 0; declare && i < count; i++)
        if (tensors[i].data)
            declare(tensors[i].data, shape_bytes(tensors[i].shape));
}

void bounds_begin(const Call *call)
{
    add_tensors(call->in, MAX_INPUTS);
    add_tensors(call->out, MAX_OUTPUTS);
}

void bounds_end(void)
{
    if (declare)
        declare(NULL, 0);
}
