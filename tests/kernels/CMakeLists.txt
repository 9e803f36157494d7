file(GLOB sources CONFIGURE_DEPENDS *.c references/*.c)
add_executable(test_kernels ${sources})
target_link_libraries(test_kernels PRIVATE lockstep_kernels PkgConfig::CMOCKA)

add_test(NAME kernels_cpu COMMAND test_kernels cpu)
foreach(isa avx512 avx2 portable sse2)
  add_test(NAME kernels_cpu_${isa} COMMAND test_kernels cpu)
  set_tests_properties(kernels_cpu_${isa} PROPERTIES ENVIRONMENT LOCKSTEP_CPU_ISA=${isa})
endforeach()
# The program exits with 77 when the hardware is absent. Only four tests have that excuse.
set_tests_properties(kernels_cpu_avx512 kernels_cpu_avx2 kernels_cpu_sse2
  PROPERTIES SKIP_RETURN_CODE 77)

if(LOCKSTEP_HAS_CUDA)
  add_dependencies(test_kernels simulator)
  target_link_libraries(test_kernels PRIVATE declare_tensors)
  foreach(seed 1 2)
    add_test(NAME kernels_simulated_gpu_${seed} COMMAND test_kernels cuda)
    set_tests_properties(kernels_simulated_gpu_${seed} PROPERTIES ENVIRONMENT
      "LOCKSTEP_SIM_SEED=${seed};LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/simulator")
    # The search for an engine would pass over a descriptor that cuDNN finds wrong.
    set_tests_properties(kernels_simulated_gpu_${seed} PROPERTIES
      FAIL_REGULAR_EXPRESSION "CUDA simulator: cudnn")
  endforeach()
  add_test(NAME kernels_gpu COMMAND test_kernels cuda)
  set_tests_properties(kernels_gpu PROPERTIES SKIP_RETURN_CODE 77)
endif()
