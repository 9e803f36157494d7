#pragma once

/* The fatbin of all kernels, for cuModuleLoadData. */
extern const unsigned char module_image[];
