# Every build of the tests compiles the targets. Only the `fuzz` preset can link them.
file(GLOB targets CONFIGURE_DEPENDS *.c)
add_library(fuzz_targets OBJECT ${targets})
target_compile_definitions(fuzz_targets PRIVATE SOURCE_FOLDER="${PROJECT_SOURCE_DIR}")
if(NOT LOCKSTEP_FUZZ)
  return()
endif()

# The linker drops what nothing calls. If it misses a function of cli/, add that file here.
set(top ${PROJECT_SOURCE_DIR})
file(GLOB_RECURSE product RELATIVE ${top} CONFIGURE_DEPENDS ${top}/base/*.c ${top}/data/*.c
     ${top}/model/*.c ${top}/parallel/*.c ${top}/train/*.c)
list(FILTER product EXCLUDE REGEX "^(base/os/windows/|parallel/(nccl/|mpi/module))")
list(APPEND product parallel/nccl/absent.c kernels/kernels.c kernels/traffic.c
     cli/run/checkpoints.c cli/recipe/difference.c cli/run/folder.c
     cli/recipe/merge.c cli/recipe/pretrained.c cli/run/noise.c cli/show/output.c cli/show/plan_text.c cli/recipe/recipe.c cli/run/recorder.c cli/run/restore.c
     cli/run/session.c cli/sweep/draw.c cli/sweep/search.c cli/sweep/settings.c cli/show/timing.c
     cli/run/base_weights.c cli/run/saved.c cli/run/continuation.c cli/run/folder_state.c cli/run/location.c cli/run/step_hashes.c)

# Instrumenting is slow, and keeps functions that nothing calls. It is for what an input reaches.
set(reached ${product})
list(FILTER reached INCLUDE REGEX
     "^(base|data|model|cli)/|^train/(buffers|job/(advice|batching|cores|input|job|memory|placement))")
list(FILTER reached EXCLUDE REGEX
     "^base/os/linux/|^data/image/(jpeg|png|resample)|memory_device|^cli/run/(base_weights|saved|folder|recorder|session|step_hashes)|^cli/show/(output|timing)")
list(TRANSFORM product PREPEND ${top}/)
list(TRANSFORM reached PREPEND ${top}/)
set(sanitize -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
set_property(SOURCE ${reached} PROPERTY COMPILE_OPTIONS ${sanitize} -fsanitize=fuzzer-no-link)
target_compile_options(fuzz_targets PRIVATE ${sanitize})

add_library(fuzz_product STATIC ${product})
target_compile_options(fuzz_product PRIVATE -ffunction-sections -fno-openmp-simd)
target_compile_definitions(fuzz_product PRIVATE LOCKSTEP_VERSION="${PROJECT_VERSION}")
add_executable(fuzzer)
# It looks for the DICOM module beside itself.
add_dependencies(fuzzer lockstep_dicom_module)
file(CREATE_LINK ${PROJECT_BINARY_DIR}/lockstep-dicom.so
     ${CMAKE_CURRENT_BINARY_DIR}/lockstep-dicom.so SYMBOLIC)
target_link_libraries(fuzzer PRIVATE fuzz_targets fuzz_product PkgConfig::YAML PkgConfig::JANSSON
                      PkgConfig::JSONC PkgConfig::XXHASH PkgConfig::CODECS PkgConfig::PCRE2
                      PkgConfig::UTF8PROC ${table_libraries})
set(wrapped field_path field_path_or_hub getpwnam file_map file_unmap system_memory_bytes
            system_cores)
list(TRANSFORM wrapped PREPEND LINKER:--wrap=)
target_link_options(fuzzer PRIVATE ${sanitize} -fsanitize=fuzzer LINKER:--gc-sections ${wrapped})
