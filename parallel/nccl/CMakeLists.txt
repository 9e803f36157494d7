if(LOCKSTEP_HAS_CUDA AND LOCKSTEP_NCCL_HEADER_DIR AND NOT WIN32)
  add_library(lockstep_nccl STATIC functions.c transport.c)
  target_include_directories(lockstep_nccl SYSTEM PRIVATE ${LOCKSTEP_CUDA_INCLUDE_DIRS})
else()
  message(STATUS "NCCL transport: not built, because it needs Linux, the CUDA back end and nccl.h")
  add_library(lockstep_nccl STATIC absent.c)
endif()
# The process group belongs to the layer that holds this transport.
target_link_libraries(lockstep_nccl PUBLIC lockstep_parallel)
