add_executable(test_cuda_programs programs.c)
target_include_directories(test_cuda_programs SYSTEM PRIVATE ${LOCKSTEP_CUDA_INCLUDE_DIRS})
target_link_libraries(test_cuda_programs PRIVATE lockstep_kernels PkgConfig::CMOCKA)
add_dependencies(test_cuda_programs simulator)
add_test(NAME cuda_programs COMMAND test_cuda_programs)
set_tests_properties(cuda_programs PROPERTIES
                     ENVIRONMENT LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/simulator)
