cmake_minimum_required(VERSION 3.22)
project(lockstep VERSION 0.1.0 LANGUAGES C DESCRIPTION
        "trains a model from a YAML recipe, with the same result on any number of devices")

set(LOCKSTEP_CUDA AUTO CACHE STRING "Build the CUDA back end: AUTO, ON or OFF")
set(LOCKSTEP_MPI AUTO CACHE STRING "Build the MPI module: AUTO, ON or OFF")
set(LOCKSTEP_DICOM AUTO CACHE STRING "Build the DICOM module: AUTO, ON or OFF")
set(LOCKSTEP_SANITIZE "" CACHE STRING "Sanitizers, as -fsanitize takes them")
option(LOCKSTEP_WERROR "Treat warnings as errors" OFF)
option(LOCKSTEP_TESTS "Build the tests" OFF)
option(LOCKSTEP_SIMULATOR_ONLY "Build quickly, for the CUDA simulator and for no real GPU" OFF)

foreach(switch LOCKSTEP_CUDA LOCKSTEP_MPI LOCKSTEP_DICOM)
  if(NOT ${switch} MATCHES "^(AUTO|ON|OFF)$")
    message(FATAL_ERROR "${switch} is '${${switch}}'; it must be AUTO, ON or OFF")
  endif()
endforeach()

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 17)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
# Assertions stay on: none is in an inner loop.
set(CMAKE_C_FLAGS_RELEASE "-O2 -g1")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include_directories(${PROJECT_SOURCE_DIR})
add_compile_definitions(_XOPEN_SOURCE=700)
# A compiler that contracts a * b + c at will rounds differently for each processor, and for a vector
# body and its scalar tail. `omp simd` is a hint, which clang need not warn of passing over.
add_compile_options(-Wall -Wextra -Wshadow -ffp-contract=off -fopenmp-simd
                    $<$<COMPILE_LANGUAGE:C>:-Werror=implicit-function-declaration>
                    $<$<C_COMPILER_ID:Clang>:-Wno-pass-failed>
                    $<$<BOOL:${LOCKSTEP_WERROR}>:-Werror>)
if(LOCKSTEP_SANITIZE)
  add_compile_options(-fsanitize=${LOCKSTEP_SANITIZE} -fno-sanitize-recover=all -g
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${LOCKSTEP_SANITIZE})
endif()

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(YAML REQUIRED IMPORTED_TARGET yaml-0.1)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(JSONC REQUIRED IMPORTED_TARGET json-c>=0.15)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(CODECS REQUIRED IMPORTED_TARGET libjpeg>=2.1 libpng>=1.6.32 libexif
                  libtiff-4>=4.1 libwebp)
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
# Debian's shared libarchive needs libxml2, and so ICU's 33 MB, for a format that we never read.
find_library(ARCHIVE_LIBRARY NAMES libarchive.a archive REQUIRED)
if(ARCHIVE_LIBRARY MATCHES "\\.a$")
  pkg_check_modules(UNPACKERS REQUIRED IMPORTED_TARGET libzstd liblzma)
  find_package(BZip2 REQUIRED)
  set(unpackers PkgConfig::UNPACKERS BZip2::BZip2)
endif()
pkg_check_modules(NETTLE REQUIRED IMPORTED_TARGET nettle)
pkg_check_modules(CURL REQUIRED libcurl)
find_library(CSV_LIBRARY csv REQUIRED)
set(table_libraries ${CSV_LIBRARY} ${ARCHIVE_LIBRARY} ${unpackers} PkgConfig::NETTLE ZLIB::ZLIB)
find_path(RANDOM123_INCLUDE_DIR Random123/philox.h REQUIRED)

# One static library per layer, linked to the layers below it. It has the C files of its folder, and
# of those subfolders that have no CMakeLists.txt of their own.
function(lockstep_layer name)
  file(GLOB_RECURSE sources RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS ${name}/*.c)
  list(FILTER sources EXCLUDE REGEX "^(base/os/.*|kernels/(cpu|cuda)|parallel/(mpi|nccl))/")
  add_library(lockstep_${name} STATIC ${sources})
  target_link_libraries(lockstep_${name} PUBLIC ${ARGN})
endfunction()

# Both JSON libraries define json_object_get and json_object_iter_next. We call Jansson's, so it
# must come first.
lockstep_layer(base PkgConfig::YAML PkgConfig::JANSSON $<LINK_ONLY:PkgConfig::JSONC>
               PkgConfig::XXHASH PkgConfig::NETTLE Threads::Threads ${CMAKE_DL_LIBS} m)
string(TOLOWER ${CMAKE_SYSTEM_NAME} system)
include(base/os/${system}/system.cmake)
# libcurl is opened only for a download, since loading it takes longer than the rest of a start.
set_property(SOURCE base/hub/http.c PROPERTY INCLUDE_DIRECTORIES ${CURL_INCLUDE_DIRS})
set_property(SOURCE data/text/records.c data/table/json_record.c
             PROPERTY INCLUDE_DIRECTORIES ${JSONC_INCLUDEDIR})
lockstep_layer(kernels lockstep_cpu lockstep_cuda)
add_subdirectory(kernels/cpu)
add_subdirectory(kernels/cuda)
lockstep_layer(data lockstep_base ZLIB::ZLIB PkgConfig::PCRE2 PkgConfig::CODECS)
target_link_libraries(lockstep_data PRIVATE PkgConfig::UTF8PROC ${table_libraries})
lockstep_layer(model lockstep_kernels)
lockstep_layer(parallel lockstep_kernels lockstep_nccl lockstep_mpi)
lockstep_layer(train lockstep_parallel lockstep_model lockstep_data)
add_subdirectory(parallel/nccl)

# Builds of one source give the same portable results, so runs record which source it was.
foreach(layer base kernels data model parallel train cli)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${layer}/*.[ch] ${layer}/*.cu ${layer}/*.cuh
       ${layer}/*.cpp)
  list(APPEND product_sources ${sources})
endforeach()
string(JOIN "\n" listed ${product_sources})
file(CONFIGURE OUTPUT sources.txt CONTENT "${listed}\n" @ONLY)
add_custom_command(
  OUTPUT source_fingerprint.c
  COMMAND ${CMAKE_COMMAND} -DLIST=sources.txt -DOUTPUT=source_fingerprint.c
          -P ${PROJECT_SOURCE_DIR}/source_fingerprint.cmake
  DEPENDS ${product_sources} ${PROJECT_BINARY_DIR}/sources.txt source_fingerprint.cmake
  VERBATIM)

file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS cli/*.c)
add_executable(lockstep ${cli_sources} source_fingerprint.c)
target_compile_definitions(lockstep PRIVATE LOCKSTEP_VERSION="${PROJECT_VERSION}")
set_source_files_properties(cli/commands/help.c cli/help/manual.c PROPERTIES
                            COMPILE_DEFINITIONS "LOCKSTEP_SUMMARY=\"${PROJECT_DESCRIPTION}\"")
target_link_libraries(lockstep PRIVATE lockstep_train)
add_subdirectory(cli/report)
add_subdirectory(parallel/mpi)
include(data/image/dicom/module.cmake)
if(WIN32) # scripts/build-windows packs the program, and scripts/check-windows tests it
  include(tests/tools.cmake)
else()
  include(install.cmake)
endif()

if(LOCKSTEP_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(benchmarks)
endif()
