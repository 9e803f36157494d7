# Every build of the tests compiles the targets. Only the `fuzz` preset can link them.
file(GLOB targets CONFIGURE_DEPENDS *.c)
add_library(fuzz_targets OBJECT ${targets})
target_compile_definitions(fuzz_targets PRIVATE SOURCE_FOLDER="${PROJECT_SOURCE_DIR}")
if(NOT LOCKSTEP_FUZZ)
  return()
endif()

# Instrumenting takes most of the build's time, so it is for the files that an input reaches. The
# linker drops what nothing calls; if it misses a function, add its file to the second list.
set(top ${PROJECT_SOURCE_DIR})
file(GLOB_RECURSE reached CONFIGURE_DEPENDS ${top}/base/*.c ${top}/data/*.c ${top}/model/*.c)
set(product ${reached})
list(FILTER reached EXCLUDE REGEX "/data/image(/|_)[a-z_0-9]+\\.c$|_linux\\.c$")
foreach(name parallel/advice parallel/batching parallel/blocks parallel/fit parallel/job
             parallel/language parallel/placement cli/difference cli/merge cli/noise cli/plan_text
             cli/recipe cli/restore cli/sweep/draw cli/sweep/search cli/sweep/settings)
  list(APPEND reached ${top}/${name}.c)
  list(APPEND product ${top}/${name}.c)
endforeach()
foreach(name parallel/accord parallel/stopwatch parallel/team parallel/transport_host
             parallel/mpi/gpu_identity parallel/mpi/host_linux parallel/mpi/load parallel/mpi/team
             parallel/mpi/transport parallel/mpi/watch parallel/nccl/absent cli/checkpoints
             cli/folder cli/output cli/recorder cli/session cli/timing)
  list(APPEND product ${top}/${name}.c)
endforeach()
set(sanitize -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
set_property(SOURCE ${reached} PROPERTY COMPILE_OPTIONS ${sanitize} -fsanitize=fuzzer-no-link)
target_compile_options(fuzz_targets PRIVATE ${sanitize})

add_library(fuzz_product STATIC ${product})
target_compile_options(fuzz_product PRIVATE -ffunction-sections -fno-openmp-simd)
target_compile_definitions(fuzz_product PRIVATE LOCKSTEP_VERSION="${PROJECT_VERSION}")
add_executable(fuzzer)
target_link_libraries(fuzzer PRIVATE fuzz_targets fuzz_product PkgConfig::YAML PkgConfig::JANSSON
                      PkgConfig::XXHASH PkgConfig::CODECS PkgConfig::PCRE2 ZLIB::ZLIB)
set(wrapped field_path getpwnam file_map file_unmap system_memory_bytes system_cores)
list(TRANSFORM wrapped PREPEND LINKER:--wrap=)
target_link_options(fuzzer PRIVATE ${sanitize} -fsanitize=fuzzer LINKER:--gc-sections ${wrapped})
