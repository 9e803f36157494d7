add_library(cudnn_loader SHARED loader.c)
set_target_properties(cudnn_loader PROPERTIES OUTPUT_NAME cuda SOVERSION 1)

foreach(subject conv attention)
  add_executable(test_cudnn_${subject} ${subject}.c rig.c)
  target_include_directories(test_cudnn_${subject} SYSTEM PRIVATE ${LOCKSTEP_CUDA_INCLUDE_DIRS})
  target_link_libraries(test_cudnn_${subject} PRIVATE lockstep_cuda PkgConfig::CMOCKA)
endforeach()
add_dependencies(test_cudnn_attention cudnn_loader)
target_compile_definitions(test_cudnn_attention PRIVATE LOADER="$<TARGET_FILE:cudnn_loader>")

add_test(NAME cudnn_plans COMMAND test_cudnn_conv)
add_test(NAME cudnn_attention COMMAND test_cudnn_attention)
set_tests_properties(cudnn_plans cudnn_attention PROPERTIES SKIP_RETURN_CODE 77)
