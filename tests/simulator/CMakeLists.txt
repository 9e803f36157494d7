# Stand-ins for NVIDIA's libraries, found through LD_LIBRARY_PATH. See docs/simulator.md.
enable_language(CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_FLAGS_RELEASE "${CMAKE_C_FLAGS_RELEASE}")
include_directories(SYSTEM ${LOCKSTEP_CUDA_INCLUDE_DIRS})
# ThreadSanitizer cannot follow fibers. It still sees the simulator's locks and copies.
add_compile_options(-fno-sanitize=thread -fno-semantic-interposition)
# LeakSanitizer can crash on thread-local storage that is allocated after dlopen.
add_compile_options($<$<COMPILE_LANGUAGE:C>:-ftls-model=initial-exec>)

add_custom_target(simulator ALL)

# A device's thread outlives dlclose, so the libraries are never unloaded.
function(stand_in name version)
  add_library(simulated_${name} SHARED ${ARGN})
  set_target_properties(simulated_${name} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version}
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/simulator)
  target_link_libraries(simulated_${name} PRIVATE Threads::Threads m)
  target_link_options(simulated_${name} PRIVATE LINKER:-z,nodelete LINKER:-Bsymbolic-functions)
  if(NOT name STREQUAL cuda)
    target_link_libraries(simulated_${name} PRIVATE simulated_cuda)
  endif()
  add_dependencies(simulator simulated_${name})
endfunction()

# Compiles .cu files into a target as host C++.
function(add_kernels target)
  target_sources(${target} PRIVATE ${ARGN})
  set(options -include ${CMAKE_CURRENT_SOURCE_DIR}/prelude.cuh -fno-strict-aliasing
              -fno-math-errno -Wno-unknown-pragmas)
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "${options}")
  target_link_options(${target} PRIVATE LINKER:-T,${CMAKE_CURRENT_SOURCE_DIR}/shared.ld)
endfunction()

file(GLOB driver_sources CONFIGURE_DEPENDS driver/*.c)
file(GLOB kernel_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/cuda/*/*.cu)
stand_in(cuda 1 ${driver_sources})
add_kernels(simulated_cuda ${kernel_sources})

# gemm.c touches only the stand-ins' own copies, and sanitizers would slow it tenfold.
set_source_files_properties(libraries/gemm.c PROPERTIES COMPILE_OPTIONS "-O3;-fno-sanitize=all")
set_source_files_properties(libraries/convolution.c libraries/fusion.c libraries/view.c
                            PROPERTIES COMPILE_OPTIONS -O3)
stand_in(cublasLt ${LOCKSTEP_CUDA_MAJOR}
         libraries/matmul.c libraries/matmul_descriptors.c libraries/gemm.c)
file(GLOB dnn_sources CONFIGURE_DEPENDS libraries/dnn_*.c libraries/fusion*.c)
stand_in(cudnn 9 ${dnn_sources} libraries/convolution.c libraries/view.c libraries/gemm.c)
if(LOCKSTEP_NCCL_HEADER_DIR)
  stand_in(nccl 2 libraries/communicator.c libraries/collectives.c)

  add_executable(test_simulator faults/main.c faults/rig.c faults/driver.c faults/nccl.c
                 faults/capture.c faults/blas.c faults/dnn.c faults/sketch.c faults/attention.c)
  add_kernels(test_simulator faults/kernels.cu)
  target_link_libraries(test_simulator PRIVATE simulated_cudnn simulated_nccl simulated_cuda m
                        simulated_cublasLt Threads::Threads PkgConfig::CMOCKA)
  if(LOCKSTEP_SANITIZE MATCHES address)
    target_compile_definitions(test_simulator PRIVATE SANITIZED_ADDRESSES)
  endif()
  add_dependencies(test_simulator simulator)
  foreach(seed 0 1)
    add_test(NAME simulator_${seed} COMMAND test_simulator)
    set_tests_properties(simulator_${seed} PROPERTIES ENVIRONMENT
      "LOCKSTEP_SIM_SEED=${seed};LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/simulator")
  endforeach()
endif()

# Whatever links to this declares each call's tensors to the simulator.
add_library(declare_tensors OBJECT declare_tensors.c)
foreach(function launch_call launch_scratch launch_transient_scratch)
  target_link_options(declare_tensors INTERFACE LINKER:--wrap=${function})
endforeach()

# The binary's own objects with that, for the tests on simulated GPUs. It lies beside the binary,
# to find the same recipes and MPI module.
add_executable(lockstep-fenced $<TARGET_OBJECTS:lockstep>)
target_link_libraries(lockstep-fenced PRIVATE declare_tensors
                      $<TARGET_PROPERTY:lockstep,LINK_LIBRARIES>)
target_link_options(lockstep-fenced PRIVATE $<TARGET_PROPERTY:lockstep,LINK_OPTIONS>)
set_target_properties(lockstep-fenced PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                      BUILD_RPATH $ORIGIN LINKER_LANGUAGE C)
add_dependencies(lockstep-fenced lockstep)
add_dependencies(simulator lockstep-fenced)

include(instruments.cmake)
add_test(NAME simulator_faults_still_apply
         COMMAND /usr/bin/python3 ${CMAKE_CURRENT_SOURCE_DIR}/checks/faults.py)
