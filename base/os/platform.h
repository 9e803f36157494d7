/* What the two systems call things. No other file asks which system it is compiled for. */
#pragma once

#ifdef _WIN32

#define PATH_SEPARATORS "/\\"
#define LIBRARY_PATH "PATH"
#define DRIVER_FILE "nvcuda.dll"
#define NVIDIA_LIBRARY(name, major) name "64_" major ".dll"
#define NVRTC_FILE_FORMAT "nvrtc64_%d0_0.dll"
#define NVRTC_BUILTINS_FILE_FORMAT "nvrtc-builtins64_%d%d.dll"
#define CURL_FILE "libcurl.dll"
#define DUCKDB_LIBRARY_FILE "duckdb.dll"
#define MODULE_SUFFIX ".dll"
/* What to do about a part that is missing, and that only Linux can have. */
#define LINUX_ONLY_REMEDY(part, remedy) "Lockstep has no " part " on Windows; use Linux or WSL"
#define NCCL_REMEDY "Windows has no NCCL, and its GPUs use parallel.transport=host"
#define MEMORY_LIMIT_REMEDY "enlarge the paging file"
#define READ_ONLY_SECTION ".rdata,\"dr\""

#else

#define PATH_SEPARATORS "/"
#define LIBRARY_PATH "LD_LIBRARY_PATH"
#define DRIVER_FILE "libcuda.so.1"
#define NVIDIA_LIBRARY(name, major) "lib" name ".so." major
#define NVRTC_FILE_FORMAT "libnvrtc.so.%d"
#define NVRTC_BUILTINS_FILE_FORMAT "libnvrtc-builtins.so.%d.%d"
#define CURL_FILE "libcurl.so.4"
#define DUCKDB_LIBRARY_FILE "libduckdb.so"
#define MODULE_SUFFIX ".so"
#define LINUX_ONLY_REMEDY(part, remedy) remedy
#define NCCL_REMEDY "install the CUDA toolkit, cuDNN and NCCL with their headers, and build again"
#define MEMORY_LIMIT_REMEDY "raise the job's limit or `ulimit -v`"
#define READ_ONLY_SECTION ".rodata"

#endif
