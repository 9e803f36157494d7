# What scripts/check-simulator instruments. Its builds run only the CUDA back end.
option(LOCKSTEP_SIMULATOR_COVERAGE "Count the lines run in the CUDA back end, with gcov" OFF)

if(LOCKSTEP_SIMULATOR_COVERAGE)
  foreach(target lockstep_cuda lockstep_nccl)
    target_compile_options(${target} PRIVATE --coverage -fprofile-update=atomic -O0)
    target_link_options(${target} INTERFACE --coverage)
  endforeach()
  target_sources(lockstep PRIVATE checks/counted_exit.c)
  target_link_options(lockstep PRIVATE LINKER:--wrap=_exit)
  # One kernel runs at a time. shared.ld needs the counters in sections of their own.
  set_property(SOURCE ${kernel_sources} APPEND PROPERTY COMPILE_OPTIONS
               --coverage -fprofile-update=single -fdata-sections -O1)
  target_link_options(simulated_cuda PRIVATE --coverage)
endif()

# Sanitizers would spend most of their time on what is not being checked: on compiling code that is
# the same without a GPU, and on running the references, the scheduler and cuDNN's arithmetic.
function(leave_unsanitized)
  foreach(target lockstep_cpu_portable lockstep_cpu_avx2 lockstep_cpu_avx512
          lockstep_cpu_avx512_bf16 lockstep_cpu lockstep_data lockstep_model lockstep
          test_kernels)
    if(TARGET ${target})
      foreach(property COMPILE_OPTIONS COMPILE_DEFINITIONS)
        get_property(words TARGET ${target} PROPERTY ${property})
        list(FILTER words EXCLUDE REGEX "sanitize|SANITIZED|frame-pointer|^-g$")
        set_property(TARGET ${target} PROPERTY ${property} ${words})
      endforeach()
    endif()
  endforeach()
endfunction()

if(LOCKSTEP_SIMULATOR_ONLY AND LOCKSTEP_SANITIZE)
  cmake_language(DEFER DIRECTORY ${PROJECT_SOURCE_DIR} CALL leave_unsanitized)
  set_property(SOURCE driver/blocks.c driver/fiber.c libraries/fusion.c APPEND PROPERTY
               COMPILE_OPTIONS -fno-sanitize=all)
  set_property(SOURCE ${kernel_sources} APPEND PROPERTY COMPILE_OPTIONS -O1 -g1)
endif()
