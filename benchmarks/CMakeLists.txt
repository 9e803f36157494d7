set_directory_properties(PROPERTIES COMPILE_DEFINITIONS _GNU_SOURCE)
# The binary, with pieces.c between the CPU's kernels and their threads.
add_executable(lockstep_pieces pieces.c $<TARGET_OBJECTS:lockstep>)
target_link_libraries(lockstep_pieces PRIVATE $<TARGET_PROPERTY:lockstep,LINK_LIBRARIES>)
target_link_options(lockstep_pieces PRIVATE LINKER:--wrap=thread_pool_new,--wrap=thread_pool_run)
add_dependencies(lockstep_pieces lockstep)

add_executable(augment_images augment.c)
target_link_libraries(augment_images PRIVATE lockstep_data)

add_executable(attention_speed attention.c)
target_link_libraries(attention_speed PRIVATE lockstep_kernels)

if(NOT LOCKSTEP_HAS_CUDA)
  return()
endif()
# The binary, with ledger.c between it and the CUDA libraries. See docs/cuda.md.
add_executable(lockstep_ledger ledger.c $<TARGET_OBJECTS:lockstep>)
target_include_directories(lockstep_ledger SYSTEM PRIVATE ${LOCKSTEP_CUDA_INCLUDE_DIRS})
target_link_libraries(lockstep_ledger PRIVATE $<TARGET_PROPERTY:lockstep,LINK_LIBRARIES>)
foreach(function gpu_start gpu_compile gpu_run gpu_begin_readback launch_call gemm_queue
                 rank_open)
  target_link_options(lockstep_ledger PRIVATE LINKER:--wrap=${function})
endforeach()
add_dependencies(lockstep_ledger lockstep simulator)
