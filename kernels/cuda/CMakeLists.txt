# Building needs nvcc and NVIDIA's headers. Their libraries are opened at run time, never linked.
set(LOCKSTEP_CUDA_ARCHITECTURES "" CACHE STRING
    "GPU architectures in rising order, such as 80;90. By default, all that the toolkit serves")

# Sets `lack` to what keeps the back end from being built, or else describes the toolkit.
function(find_cuda)
  if(LOCKSTEP_CUDA STREQUAL OFF)
    set(lack "LOCKSTEP_CUDA was OFF" PARENT_SCOPE)
    return()
  endif()
  find_program(LOCKSTEP_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
               PATH_SUFFIXES bin)
  if(NOT LOCKSTEP_NVCC)
    set(lack "nvcc was not found" PARENT_SCOPE)
    return()
  endif()
  execute_process(COMMAND ${LOCKSTEP_NVCC} --version OUTPUT_VARIABLE version)
  if(NOT version MATCHES "release ([0-9]+)" OR CMAKE_MATCH_1 LESS 12)
    set(lack "nvcc was older than CUDA 12" PARENT_SCOPE)
    return()
  endif()
  set(major ${CMAKE_MATCH_1} PARENT_SCOPE)

  file(REAL_PATH ${LOCKSTEP_NVCC} nvcc)
  get_filename_component(bin ${nvcc} DIRECTORY)
  get_filename_component(root ${bin} DIRECTORY)
  foreach(header cuda cublasLt cudnn_graph nccl) # cudnn_graph.h came with cuDNN 9
    string(TOUPPER LOCKSTEP_${header}_HEADER_DIR folder)
    find_path(${folder} ${header}.h
              HINTS ${root}/include ${root}/targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include)
    if(${folder})
      list(APPEND folders ${${folder}})
    elseif(NOT header STREQUAL nccl) # only its transport needs it
      set(lack "${header}.h was not found" PARENT_SCOPE)
      return()
    endif()
  endforeach()
  list(REMOVE_DUPLICATES folders)
  set(folders ${folders} PARENT_SCOPE)
endfunction()

find_cuda()
set(LOCKSTEP_CUDA_INCLUDE_DIRS "${folders}" CACHE INTERNAL "")
set(LOCKSTEP_CUDA_MAJOR "${major}" CACHE INTERNAL "")

if(lack)
  if(LOCKSTEP_CUDA STREQUAL ON)
    message(FATAL_ERROR "LOCKSTEP_CUDA is ON, but ${lack}")
  endif()
  message(STATUS "CUDA back end: not built, because ${lack}")
  set(LOCKSTEP_HAS_CUDA OFF CACHE INTERNAL "")
  add_library(lockstep_cuda STATIC runtime/absent.c runtime/probe.c)
  target_compile_definitions(lockstep_cuda PRIVATE LOCKSTEP_CUDA_LACK="${lack}")
  target_link_libraries(lockstep_cuda PUBLIC lockstep_base ${CMAKE_DL_LIBS})
  return()
endif()
set(LOCKSTEP_HAS_CUDA ON CACHE INTERNAL "")

set(architectures ${LOCKSTEP_CUDA_ARCHITECTURES})
if(NOT architectures)
  execute_process(COMMAND ${LOCKSTEP_NVCC} --list-gpu-code OUTPUT_VARIABLE served)
  foreach(architecture 60 70 75 80 90 100 120)
    if(served MATCHES "sm_${architecture}\n")
      list(APPEND architectures ${architecture})
    endif()
  endforeach()
endif()
message(STATUS "CUDA back end: CUDA ${major}, architectures ${architectures}, "
               "headers in ${folders}")
foreach(architecture ${architectures})
  list(APPEND codes -gencode arch=compute_${architecture},code=sm_${architecture})
endforeach()
# A driver can compile the oldest architecture's PTX for any GPU that has no code of its own.
list(GET architectures 0 oldest)
list(APPEND codes -gencode arch=compute_${oldest},code=compute_${oldest})

# All kernels make one module. Random123 gets a folder of its own, because nvcc's host compiler
# breaks when /usr/include is named as a system folder.
file(GLOB kernel_sources CONFIGURE_DEPENDS */*.cu)
list(TRANSFORM kernel_sources REPLACE "(.+)" "#include \"\\1\"\n")
string(JOIN "" module ${kernel_sources})
file(CONFIGURE OUTPUT module.cu CONTENT "${module}")
set(outside ${CMAKE_CURRENT_BINARY_DIR}/outside)
file(MAKE_DIRECTORY ${outside})
file(CREATE_LINK ${RANDOM123_INCLUDE_DIR}/Random123 ${outside}/Random123 SYMBOLIC)

set(fatbin ${CMAKE_CURRENT_BINARY_DIR}/module.fatbin)
add_custom_command(
  OUTPUT ${fatbin}
  COMMAND ${LOCKSTEP_NVCC} --fatbin ${codes} -std=c++17 --fmad=false -Wno-deprecated-gpu-targets
          -Xptxas --warn-on-spills $<$<BOOL:${LOCKSTEP_WERROR}>:--Werror=all-warnings>
          -I ${PROJECT_SOURCE_DIR} -isystem ${outside} -MD -MF ${fatbin}.d -o ${fatbin}
          ${CMAKE_CURRENT_BINARY_DIR}/module.cu
  DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/module.cu
  DEPFILE ${fatbin}.d
  COMMENT "Compiling the CUDA kernels"
  COMMAND_EXPAND_LISTS VERBATIM)
if(LOCKSTEP_SIMULATOR_ONLY) # which reads no more of a module than its magic number
  set(fatbin ${CMAKE_CURRENT_BINARY_DIR}/empty.fatbin)
  string(ASCII 80 237 85 186 magic)
  file(CONFIGURE OUTPUT ${fatbin} CONTENT ${magic})
endif()

file(GLOB sources CONFIGURE_DEPENDS */*.c)
list(FILTER sources EXCLUDE REGEX "/absent\\.c$")
add_library(lockstep_cuda STATIC ${sources} ${fatbin})
set_source_files_properties(runtime/module.c PROPERTIES OBJECT_DEPENDS ${fatbin}
                            COMPILE_DEFINITIONS LOCKSTEP_FATBIN="${fatbin}")
target_compile_definitions(lockstep_cuda PRIVATE LOCKSTEP_CUDA_OLDEST=${oldest})
list(JOIN architectures " " listed)
set_source_files_properties(runtime/describe.c PROPERTIES
                            COMPILE_DEFINITIONS LOCKSTEP_CUDA_ARCHITECTURES="${listed}")
target_include_directories(lockstep_cuda SYSTEM PRIVATE ${LOCKSTEP_CUDA_INCLUDE_DIRS})
target_link_libraries(lockstep_cuda PUBLIC lockstep_base lockstep_kernels ${CMAKE_DL_LIBS})
