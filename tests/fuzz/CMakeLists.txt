# Every build of the tests compiles the targets. Only the `fuzz` preset can link them.
file(GLOB targets CONFIGURE_DEPENDS *.c)
add_library(fuzz_targets OBJECT ${targets})
target_compile_definitions(fuzz_targets PRIVATE SOURCE_FOLDER="${PROJECT_SOURCE_DIR}")
if(NOT LOCKSTEP_FUZZ)
  return()
endif()

# The product without its back ends and commands. The linker drops what nothing calls.
set(top ${PROJECT_SOURCE_DIR})
file(GLOB_RECURSE product RELATIVE ${top} CONFIGURE_DEPENDS ${top}/base/*.c ${top}/data/*.c
     ${top}/model/*.c ${top}/parallel/*.c ${top}/cli/*.c)
list(FILTER product EXCLUDE REGEX
     "^parallel/(nccl/|mpi/module)|^cli/(main|command_|doctor/|probe/|report/|scale/|tune/)")
list(APPEND product parallel/nccl/absent.c kernels/kernels.c)

# Instrumenting takes most of the build's time, so it is for the files that an input reaches.
set(in_parallel "job|batching|blocks|advice|language|placement|fit")
set(in_cli "recipe|merge|restore|difference|noise|timing|plan_text|sweep/(settings|search|draw)")
set(reached ${product})
list(FILTER reached INCLUDE REGEX "^(base|data|model)/|^(parallel/(${in_parallel})|cli/(${in_cli}))\\.c")
list(FILTER reached EXCLUDE REGEX "^data/image")
list(TRANSFORM product PREPEND ${top}/)
list(TRANSFORM reached PREPEND ${top}/)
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
