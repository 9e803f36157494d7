# Cross-compiling with mingw. scripts/build-windows provides the libraries; see docs/install.md.
enable_language(RC)
set(here ${CMAKE_CURRENT_LIST_DIR})
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${here}/*.c)
# As objects, so that they come before the C library's functions of the same names.
add_library(lockstep_windows OBJECT ${sources} ${here}/lockstep.rc)
set_property(SOURCE ${here}/lockstep.rc PROPERTY OBJECT_DEPENDS ${here}/lockstep.manifest)
target_link_libraries(lockstep_windows PRIVATE PkgConfig::XXHASH)
target_link_libraries(lockstep_base INTERFACE $<TARGET_OBJECTS:lockstep_windows> iconv synchronization)

include_directories(BEFORE SYSTEM ${here}/posix/include)
# gcc takes the stack to be aligned for AVX, and Windows aligns it to 16 bytes.
string(APPEND CMAKE_C_FLAGS " -include ${here}/posix/posix.h -Wa,-muse-unaligned-vector-move")
# Every thread gets a stack of this size, as on Linux.
add_link_options(LINKER:--stack,8388608 LINKER:--no-insert-timestamp)
