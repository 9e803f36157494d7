# Not find_package: Debian's configuration file for oneDNN demands the OpenCL headers.
find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.h REQUIRED)
find_library(DNNL_LIBRARY dnnl REQUIRED)

add_library(lockstep_cpu STATIC backend.c isa.c onednn.c widen.c)
target_compile_definitions(lockstep_cpu PRIVATE PROCESSOR_NAME="${CMAKE_SYSTEM_PROCESSOR}")
target_include_directories(lockstep_cpu SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})
target_link_libraries(lockstep_cpu PUBLIC lockstep_base PRIVATE ${DNNL_LIBRARY} ${CMAKE_DL_LIBS})

# vector/ is compiled once for each instruction set, with the flags that follow its name.
file(GLOB vector_sources CONFIGURE_DEPENDS vector/*.c)
function(lockstep_cpu_variant isa)
  add_library(lockstep_cpu_${isa} OBJECT ${vector_sources})
  target_compile_definitions(lockstep_cpu_${isa} PRIVATE ISA_IS_${isa})
  if(LOCKSTEP_SANITIZE)
    target_compile_definitions(lockstep_cpu_${isa} PRIVATE SANITIZED)
  endif()
  target_compile_options(lockstep_cpu_${isa} PRIVATE -fno-math-errno ${ARGN})
  target_sources(lockstep_cpu PRIVATE $<TARGET_OBJECTS:lockstep_cpu_${isa}>)
endfunction()

lockstep_cpu_variant(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  lockstep_cpu_variant(avx2 -mavx2 -mfma)
  set(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma)
  lockstep_cpu_variant(avx512 ${avx512})
  lockstep_cpu_variant(avx512_bf16 ${avx512} -mavx512bf16)
endif()
