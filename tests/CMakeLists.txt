set_directory_properties(PROPERTIES COMPILE_DEFINITIONS _GNU_SOURCE)
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

if(LOCKSTEP_HAS_CUDA)
  add_subdirectory(simulator)
  add_subdirectory(cuda)
  add_subdirectory(cudnn)
endif()
add_subdirectory(fuzz)
add_subdirectory(kernels)

add_executable(render_image images/render.c)
target_link_libraries(render_image PRIVATE lockstep_data)
# It looks for the DICOM module beside itself.
file(CREATE_LINK ../lockstep-dicom.so ${CMAKE_CURRENT_BINARY_DIR}/lockstep-dicom.so SYMBOLIC)
add_executable(dump_table tables/dump.c)
target_link_libraries(dump_table PRIVATE lockstep_data)
add_executable(dump_micro_batches text/micro_batches.c ../cli/recipe/recipe.c ../cli/recipe/merge.c
               ../cli/run/location.c)
target_link_libraries(dump_micro_batches PRIVATE lockstep_train)
add_executable(test_diagnosis scale/diagnosis.c ../cli/measure/diagnosis.c ../cli/measure/projection.c
               ../cli/show/output.c)
target_link_libraries(test_diagnosis PRIVATE lockstep_train PkgConfig::CMOCKA)
add_test(NAME diagnosis COMMAND test_diagnosis)
file(GLOB onnx_sources CONFIGURE_DEPENDS ../cli/export/onnx/*.c)
list(FILTER onnx_sources EXCLUDE REGEX "/export\\.c$")
add_executable(test_onnx export/onnx.c ${onnx_sources})
target_link_libraries(test_onnx PRIVATE lockstep_model PkgConfig::CMOCKA)
add_test(NAME onnx COMMAND test_onnx)

# tests/unit/LAYER_TOPIC.c is one program, linked to that layer.
file(GLOB unit_tests CONFIGURE_DEPENDS unit/*.c)
foreach(source ${unit_tests})
  get_filename_component(name ${source} NAME_WE)
  string(REGEX MATCH "^[a-z]+" layer ${name})
  add_executable(test_${name} ${source})
  target_link_libraries(test_${name} PRIVATE lockstep_${layer} PkgConfig::CMOCKA)
  add_test(NAME ${name} COMMAND test_${name})
endforeach()
