add_library(lockstep_mpi STATIC gpu_identity.c host.c load.c group.c transport.c watchdog.c)
# The process group's interface belongs to the layer that holds this one.
target_link_libraries(lockstep_mpi PUBLIC lockstep_parallel ${CMAKE_DL_LIBS})

# MPI's ABI varies, so only this module links to it. It lies beside the binary.
if(LOCKSTEP_MPI STREQUAL OFF)
  message(STATUS "MPI module: not built, because LOCKSTEP_MPI was OFF")
  return()
endif()
find_package(MPI 3.0 QUIET COMPONENTS C)
if(NOT MPI_C_FOUND)
  if(LOCKSTEP_MPI STREQUAL ON)
    message(FATAL_ERROR "LOCKSTEP_MPI is ON, but MPI 3 was not found; install libopenmpi-dev")
  endif()
  message(STATUS "MPI module: not built, because MPI 3 was not found")
  return()
endif()
add_library(lockstep_mpi_module MODULE module.c)
set_target_properties(lockstep_mpi_module PROPERTIES PREFIX "" OUTPUT_NAME lockstep-mpi
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(lockstep_mpi_module PRIVATE MPI::MPI_C Threads::Threads)
add_dependencies(lockstep lockstep_mpi_module)
