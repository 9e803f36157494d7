# What `cmake --install` puts under a prefix, and CPack into Debian packages. scripts/package adds
# the libraries of a bare machine. See docs/install.md.
include(GNUInstallDirs)
set(private_folder ${CMAKE_INSTALL_LIBDIR}/lockstep)
set(data_folder ${CMAKE_INSTALL_DATADIR}/lockstep)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME main)

# install_link(PATH TARGET), both under the prefix. It is relative, so the prefix can be moved.
function(install_link path target)
  cmake_path(GET path PARENT_PATH folder)
  cmake_path(GET path FILENAME name)
  cmake_path(ABSOLUTE_PATH folder BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX} OUTPUT_VARIABLE from)
  cmake_path(ABSOLUTE_PATH target BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX})
  cmake_path(RELATIVE_PATH target BASE_DIRECTORY ${from})
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/link)
  file(CREATE_LINK ${target} ${PROJECT_BINARY_DIR}/link/${name} SYMBOLIC)
  install(FILES ${PROJECT_BINARY_DIR}/link/${name} DESTINATION ${folder})
endfunction()

# The binary finds its modules, its recipes and any bundled library beside itself.
set(programs lockstep)
install(TARGETS lockstep DESTINATION ${private_folder})
if(TARGET lockstep_mpi_module)
  list(APPEND programs lockstep_mpi_module)
  install(TARGETS lockstep_mpi_module DESTINATION ${private_folder} COMPONENT mpi)
endif()
if(TARGET lockstep_dicom_module)
  list(APPEND programs lockstep_dicom_module)
  install(TARGETS lockstep_dicom_module DESTINATION ${private_folder} COMPONENT dicom)
endif()
set_target_properties(${programs} PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN
                      INSTALL_RPATH_USE_LINK_PATH ON)
# Unlike the newer DT_RUNPATH, DT_RPATH also serves the libraries that ours need in turn.
target_link_options(lockstep PRIVATE LINKER:--disable-new-dtags)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/recipes ${PROJECT_BINARY_DIR}/lockstep-recipes SYMBOLIC)
install_link(${private_folder}/lockstep-recipes ${data_folder}/recipes)
install_link(${CMAKE_INSTALL_BINDIR}/lockstep ${private_folder}/lockstep)

# In the source tree, recipes/recipe.schema.json is a link to this one.
add_custom_command(TARGET lockstep POST_BUILD BYPRODUCTS recipe.schema.json lockstep.1
                   COMMAND lockstep schema >recipe.schema.json
                   COMMAND lockstep help --man >lockstep.1)
install(DIRECTORY recipes DESTINATION ${data_folder} PATTERN recipe.schema.json EXCLUDE)
install(FILES ${PROJECT_BINARY_DIR}/recipe.schema.json DESTINATION ${data_folder}/recipes)
install(FILES ${PROJECT_BINARY_DIR}/lockstep.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES cli/help/lockstep.bash RENAME lockstep
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install(FILES README.md CHANGELOG.md DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DOCDIR})

install(PROGRAMS scripts/gpu-check DESTINATION ${data_folder}/scripts)
set(benchmark __init__.py gpu.py gpu_comparison.py gpu_peer.py gpu_report.py gpu_workloads.py
              measure.py peer.py peer_causal.py peer_roberta.py report.py stand_ins.py turns.py)
list(TRANSFORM benchmark PREPEND benchmarks/)
install(FILES ${benchmark} DESTINATION ${data_folder}/benchmarks)
install(FILES tests/peers/sequential.py DESTINATION ${data_folder}/tests/peers)

# Each module is a package of its own, so that only those who want it need its library.
set(CPACK_PACKAGE_CONTACT "The Lockstep project" CACHE STRING "The packages' maintainer")
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_ENABLE_COMPONENT_DEPENDS ON)
set(CPACK_DEBIAN_MAIN_PACKAGE_NAME lockstep)
set(CPACK_DEBIAN_MAIN_DESCRIPTION "The program, its recipes and its manual.")
set(CPACK_DEBIAN_MAIN_PACKAGE_RECOMMENDS "libcurl4 | libcurl4t64, ca-certificates")
set(CPACK_DEBIAN_MAIN_PACKAGE_SUGGESTS "lockstep-mpi, lockstep-dicom, dataset-fashion-mnist, fortunes")
set(CPACK_DEBIAN_MPI_DESCRIPTION "The module with which it runs under mpirun or srun.")
set(CPACK_COMPONENT_MPI_DEPENDS main)
set(CPACK_DEBIAN_DICOM_DESCRIPTION "The module with which it reads DICOM files.")
set(CPACK_COMPONENT_DICOM_DEPENDS main)
include(CPack)
