add_executable(test_cuda_programs programs.c)
add_test(NAME cuda_programs COMMAND test_cuda_programs)

add_executable(test_cuda_graph_memory graph_memory.c ../../cli/recipe/recipe.c ../../cli/recipe/merge.c
               ../../cli/run/location.c)
add_test(NAME cuda_graph_memory
         COMMAND test_cuda_graph_memory ${PROJECT_SOURCE_DIR}/recipes/check/language.yaml)

add_executable(test_cuda_staging staging.c)
add_test(NAME cuda_staging COMMAND test_cuda_staging)

foreach(name cuda_programs cuda_graph_memory cuda_staging)
  target_include_directories(test_${name} SYSTEM PRIVATE ${LOCKSTEP_CUDA_INCLUDE_DIRS})
  target_link_libraries(test_${name} PRIVATE declare_tensors lockstep_train PkgConfig::CMOCKA)
  add_dependencies(test_${name} simulator)
  set_tests_properties(${name} PROPERTIES
                       ENVIRONMENT LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/simulator)
endforeach()
set_property(TEST cuda_staging APPEND PROPERTY ENVIRONMENT LOCKSTEP_SIM_DEVICES=3)
