# The style sheet becomes a list of bytes, which report.c includes.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS style.css)
file(READ style.css bytes HEX)
string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
file(CONFIGURE OUTPUT style.css.inc CONTENT "${bytes}\n")
target_include_directories(lockstep PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
