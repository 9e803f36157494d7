/* Every difference between oneDNN 2 and 3. The rest of the back end is written for version 3, and
 * this file supplies its functions where version 2 is installed. */
#pragma once

#include <oneapi/dnnl/dnnl.h>

#if DNNL_VERSION_MAJOR >= 3

typedef dnnl_memory_desc_t MemoryDesc;

#else

#include <stdlib.h>

typedef dnnl_memory_desc_t *MemoryDesc;

static inline dnnl_status_t dnnl_memory_desc_create_with_tag(MemoryDesc *layout, int rank,
                                                             const dnnl_dims_t dims,
                                                             dnnl_data_type_t type,
                                                             dnnl_format_tag_t tag)
{
    *layout = malloc(sizeof **layout);
    return *layout ? dnnl_memory_desc_init_by_tag(*layout, rank, dims, type, tag)
                   : dnnl_out_of_memory;
}

static inline void dnnl_memory_desc_destroy(MemoryDesc layout)
{
    free(layout);
}

#define dnnl_post_ops_append_sum dnnl_post_ops_append_sum_v3

static inline dnnl_status_t
dnnl_matmul_primitive_desc_create(dnnl_primitive_desc_t *plan, dnnl_engine_t engine, MemoryDesc a,
                                  MemoryDesc b, MemoryDesc bias, MemoryDesc y,
                                  const_dnnl_primitive_attr_t attributes)
{
    dnnl_matmul_desc_t matmul;
    dnnl_status_t status = dnnl_matmul_desc_init(&matmul, a, b, bias, y);
    return status ? status : dnnl_primitive_desc_create(plan, &matmul, attributes, engine, NULL);
}

static inline dnnl_status_t dnnl_convolution_forward_primitive_desc_create(
    dnnl_primitive_desc_t *plan, dnnl_engine_t engine, dnnl_prop_kind_t kind,
    dnnl_alg_kind_t algorithm, MemoryDesc x, MemoryDesc w, MemoryDesc bias, MemoryDesc y,
    const dnnl_dims_t stride, const dnnl_dims_t dilation, const dnnl_dims_t before,
    const dnnl_dims_t after, const_dnnl_primitive_attr_t attributes)
{
    dnnl_convolution_desc_t conv;
    dnnl_status_t status = dnnl_dilated_convolution_forward_desc_init(
        &conv, kind, algorithm, x, w, bias, y, stride, dilation, before, after);
    return status ? status : dnnl_primitive_desc_create(plan, &conv, attributes, engine, NULL);
}

static inline dnnl_status_t dnnl_convolution_backward_data_primitive_desc_create(
    dnnl_primitive_desc_t *plan, dnnl_engine_t engine, dnnl_alg_kind_t algorithm, MemoryDesc dx,
    MemoryDesc w, MemoryDesc dy, const dnnl_dims_t stride, const dnnl_dims_t dilation,
    const dnnl_dims_t before, const dnnl_dims_t after, const_dnnl_primitive_desc_t forward,
    const_dnnl_primitive_attr_t attributes)
{
    dnnl_convolution_desc_t conv;
    dnnl_status_t status = dnnl_dilated_convolution_backward_data_desc_init(
        &conv, algorithm, dx, w, dy, stride, dilation, before, after);
    return status ? status : dnnl_primitive_desc_create(plan, &conv, attributes, engine, forward);
}

static inline dnnl_status_t dnnl_convolution_backward_weights_primitive_desc_create(
    dnnl_primitive_desc_t *plan, dnnl_engine_t engine, dnnl_alg_kind_t algorithm, MemoryDesc x,
    MemoryDesc dw, MemoryDesc dbias, MemoryDesc dy, const dnnl_dims_t stride,
    const dnnl_dims_t dilation, const dnnl_dims_t before, const dnnl_dims_t after,
    const_dnnl_primitive_desc_t forward, const_dnnl_primitive_attr_t attributes)
{
    dnnl_convolution_desc_t conv;
    dnnl_status_t status = dnnl_dilated_convolution_backward_weights_desc_init(
        &conv, algorithm, x, dw, dbias, dy, stride, dilation, before, after);
    return status ? status : dnnl_primitive_desc_create(plan, &conv, attributes, engine, forward);
}

#endif
