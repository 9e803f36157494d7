file(STRINGS ${LOCKSTEP_CUDNN_GRAPH_HEADER_DIR}/cudnn_graph.h plans_without_gpu
     REGEX CUDNN_ATTR_ENGINEHEUR_DEVICEPROP)
if(NOT plans_without_gpu)
  message(STATUS "cuDNN checks: not built, because they need the headers of cuDNN 9.8")
  return()
endif()

list(TRANSFORM LOCKSTEP_CUDA_INCLUDE_DIRS APPEND /../lib OUTPUT_VARIABLE library_folders)
find_library(LOCKSTEP_NVRTC NAMES libnvrtc.so.${LOCKSTEP_CUDA_MAJOR} HINTS ${library_folders})
if(NOT LOCKSTEP_NVRTC)
  message(STATUS "cuDNN checks: not built, because they need NVRTC")
  return()
endif()

# The real NVRTC has the same soname as ours, so ours must depend on it by path. It does so through
# an empty library that has that path for a soname.
file(CONFIGURE OUTPUT empty.c CONTENT "")
add_library(cudnn_real_compiler SHARED ${CMAKE_CURRENT_BINARY_DIR}/empty.c)
set_target_properties(cudnn_real_compiler PROPERTIES NO_SONAME ON)
target_link_options(cudnn_real_compiler PRIVATE LINKER:-soname,${LOCKSTEP_NVRTC})
add_library(cudnn_compiler SHARED compiler.c)
set_target_properties(cudnn_compiler PROPERTIES OUTPUT_NAME nvrtc SOVERSION ${LOCKSTEP_CUDA_MAJOR})
target_include_directories(cudnn_compiler SYSTEM PRIVATE ${LOCKSTEP_CUDA_INCLUDE_DIRS})
target_link_options(cudnn_compiler PRIVATE LINKER:--no-as-needed)
target_link_libraries(cudnn_compiler PRIVATE cudnn_real_compiler ${CMAKE_DL_LIBS})

add_library(cudnn_loader SHARED loader.c)
set_target_properties(cudnn_loader PROPERTIES OUTPUT_NAME cuda SOVERSION 1)

add_library(cudnn_rig STATIC rig.c)
add_dependencies(cudnn_rig cudnn_loader cudnn_compiler)
target_compile_definitions(cudnn_rig PRIVATE LOADER="$<TARGET_FILE:cudnn_loader>"
                           COMPILER="$<TARGET_FILE:cudnn_compiler>")
target_include_directories(cudnn_rig SYSTEM PUBLIC ${LOCKSTEP_CUDA_INCLUDE_DIRS})
target_link_libraries(cudnn_rig PUBLIC lockstep_cuda)

add_executable(test_cudnn_edges edges.c)
target_link_libraries(test_cudnn_edges PRIVATE cudnn_rig PkgConfig::CMOCKA)
add_test(NAME cudnn_edges COMMAND test_cudnn_edges)
set_tests_properties(cudnn_edges PROPERTIES SKIP_RETURN_CODE 77)

# tests/end_to_end/devices/test_cudnn.py runs this one, for the recipes' data needs stand-ins.
add_executable(check_cudnn recipes.c gather.c ../../cli/recipe/recipe.c ../../cli/recipe/merge.c
               ../../cli/run/location.c)
target_link_libraries(check_cudnn PRIVATE cudnn_rig lockstep_train)
