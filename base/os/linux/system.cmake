# The product is C17 and POSIX. Only these files see the C library's extensions.
file(GLOB sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.c)
target_sources(lockstep_base PRIVATE ${sources})
set_property(SOURCE ${sources} PROPERTY COMPILE_DEFINITIONS _GNU_SOURCE)
